"""A run as one zip to share: weights, settings and tokeniser. docs/run-folder.md gives the format."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vhred_jax.config import Reading
from vhred_jax.corpus.duplicates import DialogueHashes, mixed
from vhred_jax.corpus.permissions import mode_allowed_by
from vhred_jax.errors import UserError
from vhred_jax.runs.files import write_atomically
from vhred_jax.runs.folder import RECORD, TOKENIZER, TRAINING_HASHES, RunFolder, files_of_fields
from vhred_jax.runs.record import RunRecord

EXPORT_FORMAT = 1
_MANIFEST, _WEIGHTS = "export.json", "params/"
_SMALL_ZIP, _MOST_EXPANSION = 2**26, 20  # weights hardly compress, so a large export that does is not one
_SKETCH_SIZE = 64


class Manifest(NamedTuple):
    step: int
    sha256: dict[str, str]  # of every other member
    training_sketch: list[int]  # see `sketch_of`; empty if not known


def open_run(path: str | Path) -> RunFolder:
    """A run to read: its folder, or its export."""
    return Export(path) if Path(path).expanduser().is_file() else RunFolder(path)


def sketch_of(hashes: DialogueHashes) -> list[int]:
    """One byte of each of 64 MinHashes. Corpora that mostly overlap share most of them, and no dialogue shows in it."""
    salts = mixed(np.arange(1, _SKETCH_SIZE + 1, dtype=np.uint64))
    return [int(mixed(hashes.whole ^ salt).min()) % 256 for salt in salts] if len(hashes.whole) else []


class Export(RunFolder):
    """Read like a folder that lacks logs, dialogues, lexicon and hashes. Nothing is unpacked to disk."""

    def holds_run(self) -> bool:
        return True

    @property
    def file_mode(self) -> int:
        return mode_allowed_by([self.path])

    @functools.cached_property
    def manifest(self) -> Manifest:
        with self._opened() as archive:
            if _MANIFEST not in archive.namelist():
                raise UserError(
                    f"{self} is a zip, but not one from `vhred export`. If it holds a run folder, unpack it."
                )
            stored = json.loads(_unpacked(archive, _MANIFEST))
            if (version := stored["export_format"]) > EXPORT_FORMAT:
                raise UserError(
                    f"{self} has export format {version}, and this release reads up to format {EXPORT_FORMAT}. "
                    "Upgrade vhred-jax to open it."
                )
            return Manifest(int(stored["step"]), dict(stored["sha256"]), list(map(int, stored["training_sketch"])))

    def read_record(self) -> RunRecord:
        with self._opened() as archive:
            return RunRecord.from_json(self._member(archive, RECORD), f"{RECORD} in {self}")

    def read_weights(self) -> dict[str, np.ndarray]:
        """By their names, such as `decoder/rnn/recurrent`."""
        weights = {}
        with self._opened() as archive:
            for member in self.manifest.sha256:
                if member.startswith(_WEIGHTS):
                    array = np.lib.format.read_array(io.BytesIO(self._member(archive, member)), allow_pickle=False)
                    if array.dtype != np.float32:
                        raise ValueError(f"{member} is not float32")
                    weights[member.removeprefix(_WEIGHTS).removesuffix(".npy")] = array
        return weights

    def held_out(self, record: RunRecord, split: str) -> Path:
        raise UserError(f"{self} is an export, which holds no dialogues. Name some with --data.")

    def is_as_written(self) -> bool:
        """Whether it is an export to which nothing was added."""
        try:
            with self._opened() as archive:
                return set(archive.namelist()) == {_MANIFEST, *self.manifest.sha256}
        except UserError:
            return False

    def _read(self, record: RunRecord, name: str) -> bytes:
        with self._opened() as archive:
            return self._member(archive, name)

    def _member(self, archive: zipfile.ZipFile, name: str) -> bytes:
        content = _unpacked(archive, name)
        if hashlib.sha256(content).hexdigest() != self.manifest.sha256[name]:
            raise ValueError(f"{name} does not match its hash")
        return content

    @contextlib.contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        size = self.path.stat().st_size
        try:
            with zipfile.ZipFile(self.path) as archive:
                members = archive.infolist()
                if (unpacked := sum(each.file_size for each in members)) > max(_SMALL_ZIP, _MOST_EXPANSION * size):
                    raise ValueError(f"its {size:,} bytes would unpack to {unpacked:,}")
                if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
                    raise ValueError("it is compressed by a method other than deflate")
                yield archive
        except (UserError, PermissionError):
            raise
        except _DAMAGE as error:
            raise UserError(f"{self} is neither a run folder nor a sound export ({error}).") from None


_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    KeyError,
    TypeError,
    MemoryError,
)


def check_target(out: Path) -> None:
    if out.suffix.lower() != ".zip":
        raise UserError(f"--out={out} must end in .zip.")
    if out.exists() and not (out.is_file() and Export(out).is_as_written()):
        raise UserError(f"--out={out} already exists, and is not an export. Choose another path, or delete it.")


def write_export(run: RunFolder, weights: dict[str, np.ndarray], step: int, out: Path) -> None:
    record = run.read_record()
    members = {TOKENIZER: run.read_tokenizer(record).to_bytes()} | files_of_fields(run.read_fields(record))
    reading = Reading(labels=record.config.labels)
    without_paths = dataclasses.replace(
        record,
        config=dataclasses.replace(record.config, data="", init_from="", vectors="", **vars(reading)),
        files_sha256={name: record.files_sha256[name] for name in members},
    )
    members[RECORD] = without_paths.to_json().encode()
    for name, array in weights.items():
        np.save(stored := io.BytesIO(), array, allow_pickle=False)
        members[f"{_WEIGHTS}{name}.npy"] = stored.getvalue()
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    manifest = {"export_format": EXPORT_FORMAT} | Manifest(step, hashes, _training_sketch(run, record))._asdict()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in ({_MANIFEST: json.dumps(manifest).encode()} | members).items():
            archive.writestr(zipfile.ZipInfo(name), content)  # with no date, so one run gives one file
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, [packed.getvalue()], run.file_mode)


def describe_export(export: Export) -> str:
    config = export.read_record().config
    if config.tokenizer == "subword":
        tokenizer = "the tokeniser, whose subwords include whole words that are common in the training text"
    else:
        tokenizer = "the tokeniser, which is a list of the training text's words, rare ones among them"
    held = [f"the weights of step {export.manifest.step}", "the settings, library versions and hardware", tokenizer]
    if config.has_speakers:
        held.append("the speakers' names")
    if config.has_labels:
        held.append("the names and values of the labels")
    lines = "".join(f"  {each}\n" for each in held)
    return (
        f"Wrote {export} ({export.path.stat().st_size / 1e6:.1f} MB). It holds:\n{lines}"
        "It holds no dialogues, lexicon, optimiser state or paths. A model can still repeat text that it has learned."
    )


def _training_sketch(run: RunFolder, record: RunRecord) -> list[int]:
    if isinstance(run, Export):
        return run.manifest.training_sketch
    hashes = run.read_hashes(record, TRAINING_HASHES)
    return [] if hashes is None else sketch_of(hashes)


def _unpacked(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than the size that the zip declares."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)
