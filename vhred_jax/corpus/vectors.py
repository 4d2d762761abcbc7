"""Word vectors from GloVe or word2vec files, and starting embeddings from them."""

import codecs
import functools
import itertools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from vhred_jax.corpus.documents import Document, documents_in
from vhred_jax.corpus.tokenizers import END, Tokenizer
from vhred_jax.corpus.words import composed
from vhred_jax.errors import UserError

log = logging.getLogger(__name__)

_HEADER = re.compile(rb"\s*(\d{1,12})\s+(\d{1,12})\s*")  # word2vec's: the numbers of words and of dimensions
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_LONGEST_ROW = 2**20  # bytes
_ROWS_CHECKED_FIRST = 1000


class WordVectors(NamedTuple):
    origin: str  # for the user
    sha256: str
    dimensions: int
    read: Callable[[set[str]], Mapping[str, np.ndarray]]  # gives at least those of the words that have a vector

    def lookup(self, words: Iterable[str]) -> dict[str, np.ndarray]:
        """The vector of each word that has one, as written or else in lower case. Each call reads a file through."""
        spellings = {word: (composed(word), composed(word).lower()) for word in words}
        known = self.read(set(itertools.chain.from_iterable(spellings.values())))
        found = {}
        for word, (as_written, lowered) in spellings.items():
            if (vector := known.get(as_written, known.get(lowered))) is not None:
                found[word] = vector
        return found


def with_vectors(embedding: np.ndarray, path: str, tokenizer: Tokenizer, token_counts: np.ndarray) -> np.ndarray:
    """`embedding`, with the file's vector for each token that begins a word found in it.

    One factor brings the vectors to the scale of the other rows, which the learning rate is set for.
    """
    vectors = load_vectors(path)
    if (size := vectors.dimensions) != embedding.shape[1]:
        raise UserError(f"--vectors={path} has {size} dimensions: add --embedding_size={size}.")
    words = {token: word for token in range(END + 1, tokenizer.size) if (word := tokenizer.word_of(token))}
    by_word = vectors.lookup(words.values())
    rows = {token: by_word[word] for token, word in words.items() if word in by_word}
    if not rows:
        raise UserError(f"--vectors={path} has no vector for any of this corpus's tokens.")
    tokens, found = list(rows), np.stack(list(rows.values()))
    if not found.any():
        raise UserError(f"--vectors={path} has only zeros for this corpus's tokens.")
    log.info(
        "Vectors cover %s of %s token types, and %.1f%% of the training text.",
        f"{len(rows):,}",
        f"{tokenizer.size - END - 1:,}",
        100 * token_counts[tokens].sum() / (token_counts.sum() - token_counts[END]),
    )
    started = embedding.copy()
    started[tokens] = found * np.sqrt(np.mean(embedding**2) / np.mean(found**2))
    return started


def load_vectors(name: str) -> WordVectors:
    """Checks the start of the file. Vectors are read when they are looked up, so memory holds only those in use."""
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"--vectors={name} is not a file.")
    documents = documents_in(path, "")
    if len(documents) != 1 or documents[0].name != str(path):
        raise UserError(f"--vectors={name} is a zip: unpack it and name one file.")
    sha256 = documents[0].sha256  # also meets a damaged gzip
    file = _VectorFile(documents[0])
    return WordVectors(f"from {path.name}", sha256, file.dimensions, file.read)


class _Row(NamedTuple):
    number: int  # its line, or in a binary file its place
    word: bytes
    values: bytes


class _VectorFile:
    def __init__(self, document: Document) -> None:
        self._document = document
        with document.open() as file:
            lines = (line for _, line in _lines(file))
            first, second = next(lines, b""), next(lines, b"")
        if b"\r" in first and not second:
            raise self._error(1, "lines end in CR alone, and need LF or CRLF")
        header = _HEADER.fullmatch(first)
        self._promised_rows = int(header[1]) if header else None
        self.dimensions = int(header[2]) if header else _numbers_at_end(first)
        # Binary values can pass for one number by chance, but hardly for two.
        self._is_binary = bool(header) and _numbers_at_end(second) < min(self.dimensions, 2)
        if not 0 < self.dimensions < _LONGEST_ROW // 8:
            raise self._error(1, "this is neither a word with its numbers nor a count of words and dimensions")
        for row in itertools.islice(self._rows(), _ROWS_CHECKED_FIRST):
            self._vector(row)

    def read(self, words: set[str]) -> dict[str, np.ndarray]:
        """Where the file has a word twice, the first counts."""
        wanted = {unicodedata.normalize(form, word).encode(): word for word in words for form in ("NFC", "NFD")}
        found: dict[str, np.ndarray] = {}
        for row in self._rows():
            if row.word in wanted and (vector := self._vector(row)) is not None:
                found.setdefault(wanted[row.word], vector)
        return found

    def _rows(self) -> Iterator[_Row]:
        count = 0
        with self._document.open() as file:
            lines = _lines(file)
            if self._promised_rows is not None:
                next(lines)
            for row in self._binary_rows(file) if self._is_binary else itertools.starmap(_text_row, lines):
                count += 1
                yield row
        if self._promised_rows is not None and count < self._promised_rows:
            raise self._error(1, f"this line promises {self._promised_rows:,} words, but the file has {count:,}")

    def _binary_rows(self, file: IO[bytes]) -> Iterator[_Row]:
        """Each is a word, a space and the float32 values. Some writers add a line break."""
        size, pending, numbers = 4 * self.dimensions, b"", itertools.count(2)
        while len(pending) < _LONGEST_ROW and (block := file.read(_LONGEST_ROW)):
            pending, start = pending + block, 0
            while 0 <= (space := pending.find(b" ", start)) < len(pending) - size:
                word, start = pending[start:space].lstrip(b"\n"), space + 1 + size
                yield _Row(next(numbers), word, pending[space + 1 : start])
            pending = pending[start:]

    def _vector(self, row: _Row) -> np.ndarray | None:
        """None for an entry of several words, such as GloVe's `. . .`, which is never looked up."""
        if self._is_binary:
            vector = np.frombuffer(row.values, "<f4")
        else:
            fields = row.values.split()
            if len(fields) > self.dimensions and not all(map(_NUMBER.fullmatch, fields)):
                return None
            try:
                with np.errstate(over="ignore"):
                    vector = np.array(fields, np.float32).reshape(self.dimensions)
            except ValueError:
                raise self._error(row.number, f"expected a word and {self.dimensions} numbers") from None
        if not np.isfinite(vector).all():
            raise self._error(row.number, "this vector is not finite")
        return vector

    def _error(self, line: int, problem: str) -> UserError:
        return self._document.error(line, f"{problem}. It is damaged, or is not GloVe or word2vec text or binary.")


def _lines(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Numbered, without the empty ones. They stay bytes, as published files hold words that are not valid text."""
    for number, line in enumerate(iter(functools.partial(file.readline, _LONGEST_ROW), b""), 1):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, line


def _text_row(number: int, line: bytes) -> _Row:
    word, *values = line.split(maxsplit=1)
    return _Row(number, word, b"".join(values))


def _numbers_at_end(line: bytes) -> int:
    """The first field is the word, even if it reads as a number."""
    return len(list(itertools.takewhile(_NUMBER.fullmatch, reversed(line.split()[1:]))))
