"""The files that describe a run. docs/run-folder.md gives the format."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vhred_jax.config import SPLITS, Config
from vhred_jax.corpus.jsonl import to_jsonl
from vhred_jax.corpus.splits import Splits
from vhred_jax.corpus.tokenizers import TOKENIZERS, Tokenizer
from vhred_jax.errors import UserError

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What a run began with: the contents of run.json."""

    config: Config
    data_sha256: dict[str, str]  # by split
    tokenizer_sha256: str
    initial_parameters_sha256: str
    environment: dict[str, Any]

    def changed_settings(self, config: Config) -> list[str]:
        """The settings in `config` that would make it another run."""
        return [
            f"--{name} was {getattr(self.config, name)!r} and is now {getattr(config, name)!r}"
            for name, declared in Config.declarations().items()
            if declared.defines_run and getattr(self.config, name) != getattr(config, name)
        ]

    def changed_data(self, fingerprints: dict[str, str]) -> list[str]:
        return [f"the {split} data has changed" for split in SPLITS if fingerprints[split] != self.data_sha256[split]]


class RunFolder:
    """Nothing in it refers to its own location, so it can be moved."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.trace = self.path / "trace.csv"
        self.tensorboard = self.path / "tensorboard"
        self._record = self.path / "run.json"
        self._tokenizer = self.path / "tokenizer.model"
        self._held_out = self.path / "held_out"
        self._lock = self.path / "vhred.lock"

    def __str__(self) -> str:
        return str(self.path)

    def holds_run(self) -> bool:
        return self._record.exists()

    def held_out(self, split: str) -> Path:
        return self._held_out / f"{split}.jsonl"

    def read_record(self) -> RunRecord:
        if not self.holds_run():
            problem = "has no run.json, so it is not a run folder" if self.path.exists() else "does not exist"
            raise UserError(f"{self} {problem}. Give the --workdir of a `vhred train`.")
        try:
            stored = json.loads(self._record.read_bytes())
            version = stored.pop("format_version")
            if version <= FORMAT_VERSION:
                return RunRecord(**stored | {"config": Config(**stored["config"])})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self._record} is damaged ({error!r}).") from None
        raise UserError(
            f"{self} has run-folder format {version}, and this release reads up to format {FORMAT_VERSION}. "
            "Upgrade vhred-jax to open it."
        )

    def read_tokenizer(self, record: RunRecord) -> Tokenizer:
        stored = self._tokenizer.read_bytes() if self._tokenizer.exists() else b""
        if hashlib.sha256(stored).hexdigest() != record.tokenizer_sha256:
            raise UserError(f"{self._tokenizer} is missing, or is not the tokeniser that this run was trained with.")
        return TOKENIZERS[record.config.tokenizer](stored)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for training. The system drops the lock when its holder dies."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--workdir={self} is a file, not a folder.")
        if not self.holds_run():
            self._refuse_to_overwrite()
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(
                    f"Another process is training in {self}. Stop it, or choose another --workdir."
                ) from None
            yield

    def write_inputs(self, tokenizer: Tokenizer, splits: Splits) -> None:
        """The first part of making a run. It replaces what a start that died before `write_record` left."""
        for leftover in (self.checkpoints, self._held_out):
            shutil.rmtree(leftover, ignore_errors=True)
            leftover.mkdir()
        _write_atomically(self._tokenizer, tokenizer.to_bytes())
        for split in SPLITS[1:]:
            if splits[split]:
                _write_atomically(self.held_out(split), to_jsonl(splits[split]))

    def write_record(self, record: RunRecord) -> None:
        """The last part: the folder is a run once this file is there."""
        stored = {"format_version": FORMAT_VERSION} | dataclasses.asdict(record)
        _write_atomically(self._record, (json.dumps(stored, indent=2) + "\n").encode())

    def _refuse_to_overwrite(self) -> None:
        ours = [self.metrics, self.trace, self.tensorboard]
        if not self._lock.exists() or any(path.name != "0" for path in self.checkpoints.glob("*[0-9]")):
            ours += [self.checkpoints, self._held_out, self._tokenizer]
        for path in ours:
            # A rival that has just finished making the run is met at the lock.
            if path.exists() and not self.holds_run():
                raise UserError(
                    f"{self} is not a run folder, yet training would overwrite {path}. Choose another --workdir."
                )


def _write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
