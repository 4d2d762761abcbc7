"""The files that describe a run. docs/run-folder.md gives the format."""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vhred_jax.config import SPLITS, Config
from vhred_jax.corpus.lexicon import Lexicon
from vhred_jax.corpus.prepared import Prepared
from vhred_jax.corpus.speakers import Cast
from vhred_jax.corpus.tokenizers import TOKENIZERS, Tokenizer
from vhred_jax.errors import UserError
from vhred_jax.runs.lock import TrainingLock

FORMAT_VERSION = 2  # format 1 lacks some settings, and had their defaults
SPEAKERS = "speakers.json"
TOKENIZER, TRAINING_PRINTS, LEXICON = "tokenizer.model", "training_prints.npz", "lexicon.npz"


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What a run began with: the contents of run.json."""

    config: Config
    data_sha256: dict[str, str]  # by split
    files_sha256: dict[str, str]  # of each file that never changes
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
        return [
            f"the {split} data has changed"
            for split, sha in self.data_sha256.items()
            if fingerprints.get(split, sha) != sha
        ]


class RunFolder:
    """Nothing in it refers to its own location, so it can be moved."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.trace = self.path / "trace.csv"
        self.tensorboard = self.path / "tensorboard"
        self._record = self.path / "run.json"
        self._tokenizer = self.path / TOKENIZER
        self._prints = self.path / TRAINING_PRINTS
        self._lexicon = self.path / LEXICON
        self._speakers = self.path / SPEAKERS
        self._held_out = self.path / "held_out"
        self._lock = self.path / "vhred.lock"

    def __str__(self) -> str:
        return str(self.path)

    def holds_run(self) -> bool:
        return self._record.exists()

    def held_out(self, record: RunRecord, split: str) -> Path:
        if (name := f"{self._held_out.name}/{split}.jsonl") not in record.files_sha256:
            raise UserError(f"The data of {self} has no {split} split. Choose another with --split, or give --data.")
        return self._verified(record, name)

    def training_prints(self, record: RunRecord) -> Path:
        return self._verified(record, TRAINING_PRINTS)

    def read_lexicon(self, record: RunRecord) -> Lexicon:
        return Lexicon.load(self._verified(record, LEXICON))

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
        return TOKENIZERS[record.config.tokenizer](self._verified(record, TOKENIZER).read_bytes())

    def read_cast(self, record: RunRecord) -> Cast:
        return Cast.from_bytes(self._verified(record, SPEAKERS).read_bytes()) if record.config.has_speakers else Cast()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for training. The system drops the lock when its holder dies."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--workdir={self} is a file, not a folder.")
        if not self.holds_run():
            self._refuse_to_overwrite()
        self.path.mkdir(parents=True, exist_ok=True)
        with TrainingLock(self.path).held(0o666):
            yield

    def is_being_trained(self) -> bool:
        """Whether a process, on any host, holds the folder for training."""
        return TrainingLock(self.path).is_held()

    @property
    def file_mode(self) -> int:
        """The most permissive mode for a file that is made from this run."""
        return self._record.stat().st_mode & 0o666 | 0o600

    def write_inputs(self, tokenizer: Tokenizer, cast: Cast, data: Prepared) -> dict[str, str]:
        """The first part of making a run, which replaces what a failed start left. Gives the files' hashes."""
        for leftover in (self.checkpoints, self._held_out):
            shutil.rmtree(leftover, ignore_errors=True)
            leftover.mkdir()
        contents: dict[Path, Iterable[bytes]] = {
            self._tokenizer: [tokenizer.to_bytes()],
            self._prints: [data.training_prints.read_bytes()],
            self._lexicon: [data.lexicon_file().read_bytes()],
        }
        if with_speakers := bool(cast.names):
            contents[self._speakers] = [cast.to_bytes()]
        for split in filter(data.size, SPLITS[1:]):
            lines = (record.to_line(with_speakers).encode() for record in data.records(split, with_speakers))
            contents[self._held_out / f"{split}.jsonl"] = lines
        for path, content in contents.items():
            write_atomically(path, content)
        return {path.relative_to(self.path).as_posix(): _sha256(path) for path in contents}

    def write_record(self, record: RunRecord) -> None:
        """The last part: the folder is a run once this file is there."""
        stored = {"format_version": FORMAT_VERSION} | dataclasses.asdict(record)
        write_atomically(self._record, [json.dumps(stored, indent=2).encode(), b"\n"])

    def _verified(self, record: RunRecord, name: str) -> Path:
        path = self.path / name
        if not path.is_file() or _sha256(path) != record.files_sha256.get(name):
            raise UserError(f"{path} is missing, or is not the file that this run began with.")
        return path

    def _refuse_to_overwrite(self) -> None:
        ours = [self.metrics, self.trace, self.tensorboard]
        if not self._lock.exists() or any(path.name != "0" for path in self.checkpoints.glob("*[0-9]")):
            ours += [self.checkpoints, self._held_out, self._tokenizer, self._prints, self._lexicon, self._speakers]
        for path in ours:
            # A rival that has just finished making the run is met at the lock.
            if path.exists() and not self.holds_run():
                raise UserError(
                    f"{self} is not a run folder, yet training would overwrite {path}. Choose another --workdir."
                )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_atomically(path: Path, content: Iterable[bytes], mode: int = 0o666) -> None:
    partial = path.with_name(path.name + ".partial")
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.writelines(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
