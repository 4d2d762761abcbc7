"""A source that has been read once: its splits as text, or as memory-mapped tokens. All of it is cached."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import sentencepiece

from vhred_jax.config import SPLITS, Reading
from vhred_jax.corpus import scan
from vhred_jax.corpus.cache import cached
from vhred_jax.corpus.chunks import Spelling, WordChunk
from vhred_jax.corpus.in_memory import Dialogues, source_in_memory
from vhred_jax.corpus.lexicon import Lexicon
from vhred_jax.corpus.records import Record, Skipped, as_bytes, json_line
from vhred_jax.corpus.sources import Source, open_source
from vhred_jax.corpus.split_names import UNSPLIT
from vhred_jax.corpus.splits import splits_to_make
from vhred_jax.corpus.tokenizers import END, TOKENIZERS, Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Splits hold only dialogues of two turns or more, and may be empty."""

    source: Source
    folder: Path

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        return json.loads((self.folder / scan.SUMMARY).read_text())

    @functools.cached_property
    def _assignment(self) -> dict[str, np.ndarray]:
        with np.load(self.folder / scan.ASSIGNMENT, allow_pickle=False) as stored:
            return dict(stored)

    @property
    def training_hashes(self) -> Path:
        return self.folder / scan.TRAINING_HASHES

    @property
    def file_mode(self) -> int:
        """The widest mode for a file made from this corpus. The umask still applies."""
        return self.source.file_mode

    @property
    def made_splits(self) -> list[str]:
        """The splits that were held out by hash, since the source does not give them."""
        return self.summary["made"]

    @property
    def was_split_here(self) -> bool:
        """Whether the source is in one piece, so that its training, validation and test splits are all ours."""
        return "test" in self.made_splits

    @property
    def label_names(self) -> list[str]:
        """Those that the reading names or, if it names none, all that our own format gives."""
        return self.summary["label_names"]

    @property
    def has_background(self) -> bool:
        return self.summary["with_background"] > 0

    def size(self, split: str) -> int:
        return self.summary["splits"][split]["dialogues"]

    def fingerprints(
        self, with_speakers: bool = False, with_labels: bool = False, with_background: bool = False
    ) -> dict[str, str]:
        """A hash of each split's text and order, whatever files it came from; and one of each thing asked for."""
        found = {split: self.summary["splits"][split]["sha256"] for split in SPLITS}
        if with_speakers:
            found["speaker"] = _sha256_of(as_bytes(names) for split in SPLITS for names in self.speakers(split))
        if with_labels:
            labels = (each for split in SPLITS for each in self.labels(split))
            found["label"] = _sha256_of(json.dumps(each, sort_keys=True).encode() for each in labels)
        if with_background:
            found["background"] = _sha256_of(as_bytes(texts) for split in SPLITS for texts in self.background(split))
        return found

    def seen(self, split: str) -> np.ndarray:
        """[the split's dialogues] whether each has a duplicate or near-duplicate in the training split."""
        return self._assignment["seen"][self._members(split)]

    def require_replies(self, split: str | None = None) -> None:
        if not any(map(self.size, SPLITS)):
            raise UserError(f"{self.source.name} has no dialogue of two turns or more, so no reply to learn or score.")
        if split and not self.size(split):
            raise UserError(f"{self.source.name} has no {split} split with a dialogue of two turns or more.")

    def records(
        self, split: str, with_speakers: bool = False, with_labels: bool = False, with_background: bool = False
    ) -> Iterator[Record]:
        """The split's dialogues from the cache, with each run of white space as one space."""
        records = (record for chunk in self._chunks(split) for record in chunk.records())
        if with_speakers:
            records = (each._replace(speakers=names) for each, names in zip(records, self.speakers(split), strict=True))
        if with_labels:
            records = (each._replace(labels=labels) for each, labels in zip(records, self.labels(split), strict=True))
        if with_background:
            pairs = zip(records, self.background(split), strict=True)
            records = (each._replace(background=texts) for each, texts in pairs)
        return records

    def original_records(self) -> Iterator[tuple[str, Record]]:
        """Every dialogue from the source again, text unchanged, with the split that it falls in."""
        labels = iter(self._assignment["label"].tolist())
        for _, record in self.source.records(Skipped()):  # which ends in an error if the source has grown
            yield SPLITS[next(labels, 0)], record

    def splits_in_use(self) -> list[str]:
        """Those that `original_records` gives."""
        return [SPLITS[label] for label in np.unique(self._assignment["label"])]

    def fit_tokenizer(self, kind: str, size: int) -> Tokenizer:
        """Fitted on the training split alone."""

        def build(folder: Path) -> None:
            (folder / "tokenizer").write_bytes(TOKENIZERS[kind].fit(self._word_counts(), size).to_bytes())

        key = [self.fingerprints()["train"], kind, size, sentencepiece.__version__]
        return TOKENIZERS[kind]((cached("tokenizer", key, build) / "tokenizer").read_bytes())

    def lexicon_file(self) -> Path:
        """The stored `Lexicon` of the training split."""

        def build(folder: Path) -> None:
            Lexicon.fit(self._word_counts(), self._chunks("train")).save(folder / "lexicon.npz")

        return cached("lexicon", self.fingerprints()["train"], build) / "lexicon.npz"

    def tokenized(self, tokenizer: Tokenizer) -> dict[str, TokenCorpus]:
        dtype = np.min_scalar_type(max(tokenizer.size, 256))
        key = [self.fingerprints(), type(tokenizer).__name__, hashlib.sha256(tokenizer.to_bytes()).hexdigest()]
        folder = cached("tokens", key, functools.partial(self._write_tokens, tokenizer, dtype))
        return {
            split: TokenCorpus.from_lengths(
                np.asarray(np.memmap(folder / f"{split}.tokens", dtype, "r")),
                *(np.fromfile(folder / f"{split}.{name}", np.int32) for name in ("turns", "dialogues")),
            )
            for split in SPLITS
        }

    def speakers(self, split: str) -> Iterator[list[str]]:
        """For each of the split's dialogues, who speaks each turn."""
        return self._read_apart("speakers", split, lambda record: record.speaker_names[: len(record.turns)])

    def labels(self, split: str) -> Iterator[dict[str, list[str]]]:
        """For each of the split's dialogues, each of `label_names` for each turn; "" where a turn has none."""

        def labels_of(record: Record) -> dict[str, list[str]]:
            count = len(record.turns)
            return {name: list(record.labels.get(name, [""] * count)[:count]) for name in self.label_names}

        return self._read_apart("labels", split, labels_of)

    def background(self, split: str) -> Iterator[list[str]]:
        """For each of the split's dialogues, the texts to read before it."""
        return self._read_apart("background", split, lambda record: list(record.background))

    def _read_apart(self, kind: str, split: str, value_of: Callable[[Record], T]) -> Iterator[T]:
        """What few runs ask for is cached by a pass of its own."""

        def build(folder: Path) -> None:
            with (folder / "values.jsonl").open("w", encoding="utf-8") as file:
                file.writelines(json_line(value_of(record)) for _, record in self.source.records(Skipped()))

        with (cached(kind, self.folder.name, build) / "values.jsonl").open(encoding="utf-8") as file:
            yield from map(json.loads, itertools.compress(file, self._members(split)))

    def _word_counts(self) -> dict[str, int]:
        return json.loads((self.folder / scan.WORD_COUNTS).read_text())

    def _chunks(self, split: str) -> Iterator[WordChunk]:
        members = self._members(split)
        return (chunk.chosen(members[places]) for chunk, places in scan.chunks_in(self.folder))

    def _members(self, split: str) -> np.ndarray:
        return self._assignment["has_reply"] & (split == UNSPLIT or self._assignment["label"] == SPLITS.index(split))

    def _write_tokens(self, tokenizer: Tokenizer, dtype: np.dtype, folder: Path) -> None:
        members = {split: self._members(split) for split in SPLITS}
        with contextlib.ExitStack() as stack:
            files = {
                split: [
                    stack.enter_context((folder / f"{split}.{name}").open("wb"))
                    for name in ("tokens", "turns", "dialogues")
                ]
                for split in SPLITS
            }
            for chunk, places in scan.chunks_in(self.folder):
                spelling = Spelling(tokenizer.encode(chunk.words))
                for split in SPLITS:
                    part = chunk.chosen(members[split][places])
                    tokens, turn_lengths = spelling.tokens_of(part)
                    for file, array in zip(
                        files[split], (tokens.astype(dtype), turn_lengths, part.dialogue_lengths), strict=True
                    ):
                        file.write(array.data)
            for tokens_file, *_ in files.values():
                tokens_file.write(np.array([END], dtype).data)


def _sha256_of(lines: Iterable[bytes]) -> str:
    sha256 = hashlib.sha256()
    for line in lines:
        sha256.update(line + b"\n")
    return sha256.hexdigest()


def prepare(name: str, reading: Reading, labels_if_any: str = "") -> Prepared:
    """`labels_if_any` are read where `reading` names no labels and the source has these."""
    return _with_labels_if_any(functools.partial(open_source, name), reading, labels_if_any)


def prepare_dialogues(dialogues: Dialogues, reading: Reading = Reading(), labels_if_any: str = "") -> Prepared:
    """From a program: lists of turns or records as JSON would have them, or a mapping of split names to those."""
    return _with_labels_if_any(functools.partial(source_in_memory, dialogues), reading, labels_if_any)


def _with_labels_if_any(open_with: Callable[[Reading], Source], reading: Reading, labels: str) -> Prepared:
    if reading.labels or not labels:
        return prepare_source(open_with(reading))
    source = None
    try:
        return prepare_source(source := open_with(dataclasses.replace(reading, labels=labels)))
    except UserError as error:  # what has been opened is not opened again, as it may be a pipe
        prepared = prepare_source(dataclasses.replace(source, reading=reading) if source else open_with(reading))
        log.warning("The data is read without the model's labels: %s", error)
        return prepared


def prepare_source(source: Source) -> Prepared:
    reading = source.reading
    parts = [(part.format, part.split, part.sha256) for part in source.parts]
    key = [parts, splits_to_make(source), {setting: getattr(reading, setting) for setting in Reading.declarations()}]
    return Prepared(source, cached("corpus", key, functools.partial(scan.scan, source)))
