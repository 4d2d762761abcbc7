"""Word vectors from GloVe or word2vec files, and starting embeddings from them."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vhred_jax.corpus.documents import documents_in
from vhred_jax.corpus.tokenizers import END, Tokenizer
from vhred_jax.errors import UserError

log = logging.getLogger(__name__)

_HEADER = re.compile(rb"\s*\d+ \d+\s*")
_TEXT_ROW = re.compile(rb".*?( [-+.\deE]+)+\s*")


class WordVectors(NamedTuple):
    rows: dict[str, int]
    table: np.ndarray  # [words, dimensions]
    origin: str  # for the user
    sha256: str

    def row_of(self, word: str) -> int | None:
        """As written or, failing that, in lower case."""
        return self.rows[word] if word in self.rows else self.rows.get(word.lower())


def with_vectors(embedding: np.ndarray, path: str, tokenizer: Tokenizer, token_counts: np.ndarray) -> np.ndarray:
    """`embedding`, with the file's vector for each token that begins a word found in it.

    One factor brings the vectors to the scale of the other rows, which the learning rate is set for.
    """
    vectors = load_vectors(path)
    if (size := vectors.table.shape[1]) != embedding.shape[1]:
        raise UserError(f"--vectors={path} has {size} dimensions: add --embedding_size={size}.")
    rows = {}
    for token in range(END + 1, tokenizer.size):
        if (word := tokenizer.word_of(token)) and (row := vectors.row_of(word)) is not None:
            rows[token] = vectors.table[row]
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
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"--vectors={name} is not a file.")
    try:
        from gensim.models import KeyedVectors
    except ImportError:
        raise UserError(
            "--vectors needs gensim: pip install '.[vectors]' in the checkout, or pip install gensim."
        ) from None
    documents = documents_in(path, "")
    if len(documents) != 1 or documents[0].name != str(path):
        raise UserError(f"--vectors={name} is a zip: unpack it and name one file.")
    with documents[0].open() as file:
        first, second = file.readline(2**16), file.readline(2**16)
    has_header = bool(_HEADER.fullmatch(first))
    is_binary = has_header and not (len(second.split()) > int(first.split()[1]) and _TEXT_ROW.fullmatch(second))
    try:
        # Never KeyedVectors.load, which unpickles.
        loaded = KeyedVectors.load_word2vec_format(
            path, binary=is_binary, no_header=not has_header, unicode_errors="replace"
        )
    except (ValueError, EOFError, IndexError, TypeError, MemoryError) as error:
        raise UserError(
            f"--vectors={name} is not GloVe or word2vec text, or word2vec binary: {str(error)[:200]!r}"
        ) from None
    if not np.isfinite(loaded.vectors.sum()):
        raise UserError(f"--vectors={name} holds vectors that are not finite.")
    return WordVectors(loaded.key_to_index, loaded.vectors, f"from {path.name}", documents[0].sha256)
