"""Keeping what can be read only once, such as a pipe or a generator, so that it can be read again."""

import io
import os
import tempfile
import weakref
from collections.abc import Iterable
from typing import IO, Any


class Spool:
    """The bytes lie in a file without a name, which the system removes when the process ends."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - open for as long as the spool lives
        weakref.finalize(self, self.file.close)
        self.file.writelines(blocks)
        self.file.flush()
        self.size = self.file.tell()

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Reader(self), 2**16)


class _Reader(io.RawIOBase):
    """It has a position of its own, so that several can read at once."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._position = spool, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._spool.size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        block = os.pread(self._spool.file.fileno(), len(buffer), self._position)
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)
