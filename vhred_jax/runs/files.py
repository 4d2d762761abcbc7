"""Writing files so that a kill leaves no half of one, and nobody reads them who should not."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from vhred_jax.corpus.permissions import PUBLIC, folder_mode_for


def open_to_append(path: Path, mode: int) -> BinaryIO:
    """A file that is new gets this mode, less the umask."""
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, mode), "ab")


def write_atomically(path: Path, content: Iterable[bytes], mode: int = PUBLIC) -> None:
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")  # a name that no file of the user's has
    try:
        with open_to_append(partial, mode) as file:
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def restrict(path: Path, file_mode: int) -> None:
    """Take every permission beyond `file_mode` from a file, or from a folder and all in it."""
    if path.is_symlink() or not path.exists():
        return
    allowed, current = folder_mode_for(file_mode) if path.is_dir() else file_mode, path.stat().st_mode
    if excess := current & 0o077 & ~allowed:
        try:
            path.chmod(current & ~excess)
        except OSError:  # a mounted bucket has one mode for all its files
            return
    if path.is_dir():
        for each in path.iterdir():
            restrict(each, file_mode)
