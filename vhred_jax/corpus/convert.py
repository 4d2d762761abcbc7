"""Writing any source in our own format, or as a TensorFlow dataset."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from vhred_jax.corpus.permissions import folder_mode_for
from vhred_jax.corpus.prepared import Prepared
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.sources import TFDS_PREFIX
from vhred_jax.errors import UserError

_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".jl", ".txt")


def write_lines(prepared: Prepared, file: TextIO, with_speakers: bool) -> None:
    file.writelines(_line(record, with_speakers) for _, record in prepared.original_records())


def check_free(out: str) -> None:
    if out.startswith(TFDS_PREFIX):
        return
    path = Path(out).expanduser()
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"--out={out} already exists. Choose another path, or delete it.")
    if _is_one_file(out) and path.suffix.lower() not in _JSON_SUFFIXES:
        raise UserError(
            f"--out={out}: convert writes JSON Lines, and not {path.suffix} files. "
            f"Give --out={path.with_suffix('.jsonl')}, or end a folder's name with /."
        )


def write(prepared: Prepared, out: str, with_speakers: bool) -> Path:
    """One file where `out` has an extension; otherwise the splits that training would use. All or nothing."""
    check_free(out)
    if out.startswith(TFDS_PREFIX):
        return _write_tfds(prepared, out.removeprefix(TFDS_PREFIX), with_speakers)
    path = Path(out).expanduser().absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    beside = path if path.is_dir() else path.parent
    with _no_wider_than(prepared.file_mode), tempfile.TemporaryDirectory(prefix=".converting-", dir=beside) as scratch:
        draft = Path(scratch, "draft")
        if _is_one_file(out):
            with draft.open("w", encoding="utf-8") as file:
                write_lines(prepared, file, with_speakers)
        else:
            _write_splits(prepared, draft, with_speakers)
        moves = {each: path / each.name for each in draft.iterdir()} if beside == path else {draft: path}
        if any(map(os.path.lexists, moves.values())):
            raise UserError(f"--out={out} was made by something else in the meantime. Choose another path.")
        for written, place in moves.items():
            written.rename(place)
    return path


def _is_one_file(out: str) -> bool:
    path = Path(out).expanduser()
    return bool(path.suffix) and not path.is_dir() and not out.endswith("/")


def _line(record: Record, with_speakers: bool) -> str:
    return record.to_line(with_speakers, with_labels=True, with_background=True, with_thread=True)


@contextlib.contextmanager
def _no_wider_than(file_mode: int) -> Iterator[None]:
    """Through the umask, which also holds for the files that TFDS makes."""
    usual = os.umask(0o077)
    os.umask(usual | (0o777 & ~folder_mode_for(file_mode)))
    try:
        yield
    finally:
        os.umask(usual)


def _write_splits(prepared: Prepared, folder: Path, with_speakers: bool) -> None:
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        file_of = functools.cache(
            lambda split: stack.enter_context((folder / f"{split}.jsonl").open("w", encoding="utf-8"))
        )
        for split, record in prepared.original_records():
            file_of(split).write(_line(record, with_speakers))


def _write_tfds(prepared: Prepared, name: str, with_speakers: bool) -> Path:
    from vhred_jax.corpus import tfds  # only here: reading and writing files works without it

    def records(wanted: str) -> Iterator[Record]:
        return (record for split, record in prepared.original_records() if split == wanted)

    splits = {split: records(split) for split in prepared.splits_in_use()}
    with _no_wider_than(prepared.file_mode):
        return tfds.write_dataset(name, splits, with_speakers, prepared.label_names, prepared.has_background)
