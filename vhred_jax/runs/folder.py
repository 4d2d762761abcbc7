"""The files that describe a run. docs/run-folder.md gives the format."""

import contextlib
import dataclasses
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from vhred_jax.config import SPLITS, Config
from vhred_jax.corpus.duplicates import DialogueHashes
from vhred_jax.corpus.label_classifier import LabelClassifier
from vhred_jax.corpus.lexicon import Lexicon
from vhred_jax.corpus.permissions import PUBLIC, folder_mode_for, mode_allowed_by
from vhred_jax.corpus.prepared import Prepared
from vhred_jax.corpus.tokenizers import TOKENIZERS, Tokenizer
from vhred_jax.corpus.turn_fields import TurnFields, as_stored
from vhred_jax.errors import UserError
from vhred_jax.runs import step_folders
from vhred_jax.runs.files import restrict, write_atomically
from vhred_jax.runs.lock import TrainingLock
from vhred_jax.runs.record import RunRecord

RECORD, TOKENIZER, SPEAKERS, LEXICON = "run.json", "tokenizer.model", "speakers.json", "lexicon.npz"
TRAINING_HASHES, DONOR_HASHES, HELD_OUT = "training_prints.npz", "donor_prints.npz", "held_out"
LABELS, LABEL_CLASSIFIER = "labels.json", "label_classifier.npz"

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+:/")  # `Path` keeps one of the two slashes


class RunFolder:
    """Nothing in it refers to its own location, so it can be moved."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.trace = self.path / "trace.csv"
        self.tensorboard = self.path / "tensorboard"
        self._record = self.path / RECORD
        self._staging = self.path / ".vhred-starting"

    def __str__(self) -> str:
        return str(self.path)

    def holds_run(self) -> bool:
        return self._record.exists()

    def is_being_trained(self) -> bool:
        """Whether a process, on any host, holds the folder for training."""
        return TrainingLock(self.path).is_held()

    @property
    def file_mode(self) -> int:
        """The widest mode for a file that is made from this run. The umask still applies."""
        return mode_allowed_by([self._record])

    @property
    def inner_file_mode(self) -> int:
        """The same for a file inside the folder, which the folders around it already guard."""
        return self._record.stat().st_mode & PUBLIC | 0o600

    def read_record(self) -> RunRecord:
        if not self.holds_run():
            problem = "has no run.json, so it is not a run folder" if self.path.exists() else "does not exist"
            raise UserError(f"{self} {problem}. Give the --workdir of a `vhred train`.")
        return RunRecord.from_json(self._record.read_bytes(), str(self._record))

    def read_tokenizer(self, record: RunRecord) -> Tokenizer:
        return TOKENIZERS[record.config.tokenizer](self._read(record, TOKENIZER))

    def read_fields(self, record: RunRecord) -> TurnFields:
        speakers = json.loads(self._read(record, SPEAKERS)) if record.config.has_speakers else []
        return TurnFields.of(speakers, json.loads(self._read(record, LABELS)) if record.config.has_labels else {})

    def read_label_classifier(self, record: RunRecord) -> LabelClassifier | None:
        """None for a run without labels, or if it was left out when the run was shared."""
        if LABEL_CLASSIFIER not in record.files_sha256 or not (self.path / LABEL_CLASSIFIER).exists():
            return None
        return LabelClassifier.from_bytes(self._read(record, LABEL_CLASSIFIER))

    def read_lexicon(self, record: RunRecord) -> Lexicon | None:
        """None if it was left out when the run was shared."""
        return Lexicon.load(self._verified(record, LEXICON)) if (self.path / LEXICON).exists() else None

    def read_hashes(self, record: RunRecord, name: str) -> DialogueHashes | None:
        """TRAINING_HASHES or DONOR_HASHES. None if the run does not have them."""
        return DialogueHashes.load(self._verified(record, name)) if (self.path / name).exists() else None

    def read_seen_hashes(self, record: RunRecord) -> DialogueHashes | None:
        """Of all that the weights were trained on, here or before a warm start. None if not all is known."""
        own = self.read_hashes(record, TRAINING_HASHES)
        if own is None or not record.config.init_from:
            return own
        donors = self.read_hashes(record, DONOR_HASHES)
        return None if donors is None else DialogueHashes.joined([own, donors])

    def held_out(self, record: RunRecord, split: str) -> Path:
        if (name := f"{HELD_OUT}/{split}.jsonl") not in record.files_sha256:
            raise UserError(f"The data of {self} has no {split} split. Choose another with --split, or give --data.")
        return self._verified(record, name)

    def check_usable(self) -> None:
        """Refuse a place in which training would lose its own files, or the user's."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--workdir={self} is a file, not a folder. To train on from an export, give --init_from.")
        if "\\" in str(self.path.absolute()):  # TensorStore takes it for a slash
            raise UserError(f"Checkpoints cannot be stored in {self.path.absolute()}, as the path has a backslash.")
        if _URL.match(str(self.path)) and not self.holds_run():
            raise UserError("--workdir must be a folder, not a URL. Mount the bucket, and give the path to it.")
        taken = [self.checkpoints] if self.checkpoints.is_file() else step_folders.in_the_way(self.checkpoints)
        taken += [path for path in self._own_paths() if path != self.checkpoints and _holds_something(path)]
        # Looked at last, so that a rival who is just making the run is met at the lock.
        if taken and not (self._staging / RECORD).exists() and not self.holds_run():
            raise UserError(
                f"{self} is not a run folder, yet training would overwrite {taken[0]}. Choose another --workdir."
            )

    @contextlib.contextmanager
    def locked(self, mode: int = PUBLIC) -> Iterator[None]:
        """Hold the folder for training."""
        self.check_usable()
        self.path.mkdir(folder_mode_for(mode), parents=True, exist_ok=True)
        with TrainingLock(self.path).held(mode):
            self._settle_staged()
            yield

    def create(self, record: RunRecord, files: dict[str, Iterable[bytes]], mode: int) -> None:
        """Make the run, with these files and their hashes.

        All is written aside first. So a start that dies leaves nothing under a name that a user's file could have,
        unless the whole run is there to be moved into place.
        """
        self._staging.mkdir(0o700)
        (self._staging / HELD_OUT).mkdir(folder_mode_for(mode))
        for name, content in files.items():
            write_atomically(self._staging / name, content, mode)
        record = dataclasses.replace(record, files_sha256={name: _sha256(self._staging / name) for name in files})
        self.check_usable()
        write_atomically(self._staging / RECORD, [record.to_json().encode()], mode)
        self._settle_staged()

    def write_record(self, record: RunRecord) -> None:
        write_atomically(self._record, [record.to_json().encode()], self.inner_file_mode)

    def restrict(self, mode: int) -> None:
        """Narrow the modes of the run's files: it may have begun when its corpus was open to more readers."""
        for path in (*self._own_paths(), self._record):
            restrict(path, mode)

    def _own_paths(self) -> list[Path]:
        names = (HELD_OUT, TOKENIZER, TRAINING_HASHES, DONOR_HASHES, LEXICON, SPEAKERS, LABELS, LABEL_CLASSIFIER)
        return [self.checkpoints, self.metrics, self.trace, self.tensorboard, *(self.path / name for name in names)]

    def _settle_staged(self) -> None:
        """Move a whole run into place, run.json last, or drop part of one."""
        if (self._staging / RECORD).exists():
            for staged in sorted(self._staging.iterdir(), key=lambda path: path.name == RECORD):
                if _holds_something(target := self.path / staged.name):
                    raise UserError(f"Training would overwrite {target}. Move it, or choose another --workdir.")
                staged.replace(target)
        shutil.rmtree(self._staging, ignore_errors=True)

    def _read(self, record: RunRecord, name: str) -> bytes:
        return self._verified(record, name).read_bytes()

    def _verified(self, record: RunRecord, name: str) -> Path:
        path = self.path / name
        if not path.is_file() or _sha256(path) != record.files_sha256.get(name):
            raise UserError(f"{path} is missing, or is not the file that this run began with.")
        return path


def first_files(
    config: Config, tokenizer: Tokenizer, fields: TurnFields, data: Prepared, donor_hashes: DialogueHashes | None
) -> dict[str, Iterable[bytes]]:
    """The contents of a new run's files that never change."""
    files: dict[str, Iterable[bytes]] = {
        TOKENIZER: [tokenizer.to_bytes()],
        TRAINING_HASHES: [data.training_hashes.read_bytes()],
        LEXICON: [data.lexicon_file().read_bytes()],
    }
    if donor_hashes is not None:
        np.savez(stored := io.BytesIO(), **donor_hashes._asdict())
        files[DONOR_HASHES] = [stored.getvalue()]
    files |= {name: [content] for name, content in files_of_fields(fields).items()}
    if fields.labels:
        turns = data.summary["splits"]["train"]["turns"]
        files[LABEL_CLASSIFIER] = [
            LabelClassifier.fit(data.records("train", with_labels=True), turns, fields).to_bytes()
        ]
    for split in filter(data.size, SPLITS[1:]):
        records = data.records(split, *config.extras_read)
        files[f"{HELD_OUT}/{split}.jsonl"] = (each.to_line(*config.extras_read).encode() for each in records)
    return files


def files_of_fields(fields: TurnFields) -> dict[str, bytes]:
    names = {SPEAKERS: fields.speakers.names, LABELS: fields.label_values}
    return {file: as_stored(content) for file, content in names.items() if content}


def _holds_something(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
