"""Writing any source in our own format, or as a TensorFlow dataset."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from vhred_jax.corpus.prepared import Prepared
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.sources import TFDS_PREFIX
from vhred_jax.errors import UserError


def write_lines(prepared: Prepared, file: TextIO, with_speakers: bool) -> None:
    file.writelines(record.to_line(with_speakers) for _, record in prepared.original_records())


def check_free(out: str) -> None:
    path = Path(out).expanduser()
    if not out.startswith(TFDS_PREFIX) and path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"--out={out} already exists. Choose another path, or delete it.")


def write(prepared: Prepared, out: str, with_speakers: bool) -> Path:
    """One file where `out` has an extension; otherwise the splits that training would use. All or nothing."""
    check_free(out)
    if out.startswith(TFDS_PREFIX):
        return _write_tfds(prepared, out.removeprefix(TFDS_PREFIX), with_speakers)
    path = Path(out).expanduser().absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        if path.suffix and not path.is_dir() and not out.endswith("/"):
            with draft.open("w", encoding="utf-8") as file:
                write_lines(prepared, file, with_speakers)
        else:
            _write_splits(prepared, draft, with_speakers)
        draft.rename(path)
    return path


def _write_splits(prepared: Prepared, folder: Path, with_speakers: bool) -> None:
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        file_of = functools.cache(
            lambda split: stack.enter_context((folder / f"{split}.jsonl").open("w", encoding="utf-8"))
        )
        for split, record in prepared.original_records():
            file_of(split).write(record.to_line(with_speakers))


def _write_tfds(prepared: Prepared, name: str, with_speakers: bool) -> Path:
    from vhred_jax.corpus import tfds  # only here: reading and writing files works without it

    def records(wanted: str) -> Iterator[Record]:
        return (record for split, record in prepared.original_records() if split == wanted)

    return tfds.write_dataset(name, {split: records(split) for split in prepared.splits_in_use()}, with_speakers)
