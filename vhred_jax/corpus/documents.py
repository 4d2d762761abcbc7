"""Files as streams of bytes or lines, whether they lie on disk, in an archive or in a pipe."""

import bz2
import codecs
import functools
import gzip
import hashlib
import io
import lzma
import re
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from vhred_jax.corpus.encodings import encoding_of
from vhred_jax.corpus.spool import Spool
from vhred_jax.errors import UserError

LONGEST_LINE = 2**24  # characters; also the limit on one dialogue of a JSON array and on one CSV field
DEEPEST_ARCHIVE = 3
UNPACKED_RATIO, UNPACKED_ALLOWANCE = 200, 2**28  # an archive may unpack to the larger of the two
_BLOCK, _HEAD = 2**20, 2**16
_CLOCK_STEP_NS = 2 * 10**9  # two writes this close may leave a file with the same times
_UNPACKING_ERRORS = (zipfile.BadZipFile, tarfile.TarError, OSError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_pipes: dict[tuple[int, int, int], Spool] = {}  # what each held, since it cannot be read again

Opener = Callable[[], IO[bytes]]


class _Survey(NamedTuple):
    sha256: str
    start: bytes
    size: int
    is_ascii: bool
    stamp: tuple[int, ...]  # of the file on disk, from before it was hashed
    is_stamp_sure: bool


class Document:
    """One file's contents. `path` is relative to the source, and `name` is what messages call it."""

    def __init__(
        self, name: str, path: PurePosixPath, opener: Opener, encoding: str, limit: float, file: Path | None = None
    ) -> None:
        self.name, self.path, self.open = name, path, opener
        self.file = file  # on disk: itself or its archive
        self._named_encoding, self._limit = encoding, limit

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.name}:{line}: {problem}")

    @property
    def sha256(self) -> str:
        return self._survey.sha256

    @property
    def size(self) -> int:
        return self._survey.size

    def starts_with(self, magic: bytes) -> bool:
        return self._survey.start.startswith(magic)

    def require_unchanged(self) -> None:
        """After reading it. Whatever is cached under its hash must have come from the bytes that were hashed."""
        survey = self._survey
        if self._stamp() != survey.stamp or not (survey.is_stamp_sure or self._surveyed().sha256 == survey.sha256):
            raise changed_while_read(self.name)

    @functools.cached_property
    def encoding(self) -> str:
        if not self._named_encoding:
            return "utf-8" if self._survey.is_ascii else encoding_of(self._blocks())
        try:
            "".encode(self._named_encoding)
        except LookupError:
            raise UserError(f"--encoding={self._named_encoding} is not a text encoding that Python knows.") from None
        return codecs.lookup(self._named_encoding).name

    @property
    def head(self) -> list[str]:
        """The first lines, without their ends, from which a format is recognised."""
        return _head_of(self)

    def read_start(self) -> str:
        with self._text("replace") as file:
            return self._guarded(file.read, _HEAD)

    def lines(self, whole: bool = True) -> Iterator[str]:
        """Each line with its end. Unless `whole`, a long one comes in pieces instead of being refused."""
        number = 1
        with self._text("surrogateescape") as file:
            while line := self._guarded(file.readline, LONGEST_LINE + 1 if whole else _BLOCK, number):
                if len(line) > LONGEST_LINE:
                    raise self.error(number, f"this line is longer than the limit of {LONGEST_LINE:,} characters.")
                if not line.isascii():
                    line = line.lstrip("\ufeff")  # files joined with `cat` have byte-order marks in the middle too
                    self._guarded(line.encode, "utf_8", number)
                yield line
                number += line.endswith("\n")

    def _text(self, errors: str) -> IO[str]:
        return io.TextIOWrapper(self.open(), self.encoding, errors)

    def _guarded(self, function: Callable, argument: object, line: int = 1) -> str:
        try:
            return function(argument)
        except UnicodeError as error:
            what = "this"
            if isinstance(error, UnicodeEncodeError):
                what = f"byte 0x{ord(error.object[error.start]) & 0xFF:02X}"
            if self.encoding.startswith("utf") and not self._named_encoding:
                raise self.error(line, f"{what} is not {self.encoding}, as the rest is. Mend this line.") from None
            raise self.error(line, f"{what} is not {self.encoding} text. Name the encoding with --encoding.") from None

    def _blocks(self) -> Iterator[bytes]:
        return _blocks(self.name, self.open, self._limit)

    def _stamp(self) -> tuple[int, ...]:
        if not (self.file and self.file.exists()):
            return ()
        status = self.file.stat()
        return status.st_ctime_ns, status.st_size, status.st_ino

    @functools.cached_property
    def _survey(self) -> _Survey:
        return self._surveyed()

    def _surveyed(self) -> _Survey:
        """One pass over the bytes, which also meets any damage or excess size before a reader starts."""
        sha256, start, size, is_ascii, stamp = hashlib.sha256(), b"", 0, True, self._stamp()
        is_stamp_sure = not stamp or time.time_ns() - stamp[0] > _CLOCK_STEP_NS
        for block in self._blocks():
            sha256.update(block)
            start, size = start or block[:8], size + len(block)
            is_ascii = is_ascii and block.isascii() and b"\0" not in block
        return _Survey(sha256.hexdigest(), start, size, is_ascii, stamp, is_stamp_sure)


@functools.lru_cache(4)  # not kept with each document, of which there may be a million
def _head_of(document: Document) -> list[str]:
    text = document.read_start()
    lines = text.replace("\ufeff", "").split("\n")
    return lines[:-1] if len(text) == _HEAD and "\n" in text.strip() else lines


def changed_while_read(name: str) -> UserError:
    return UserError(f"{name} changed while it was being read. Try again once it is complete, or give a copy of it.")


def documents_in(path: Path, encoding: str) -> list[Document]:
    """The file or pipe itself, or every visible file of an archive, in the order of their paths."""
    if path.is_file() and not str(path).startswith(("/dev/stdin", "/dev/fd/")):
        return documents_of(path, PurePosixPath(path.name), encoding)
    if _pipe_key(path) not in _pipes:
        spool = Spool(_blocks(str(path), functools.partial(_binary, path), float("inf")))
        _pipes[_pipe_key(path)] = spool  # writing has changed its time
    spool = _pipes[_pipe_key(path)]
    return _Unpacker(encoding, spool.size, None).documents(str(path), PurePosixPath(path.name), spool.open)


def documents_of(file: Path, relative: PurePosixPath, encoding: str) -> list[Document]:
    if not file.is_file():
        if file.exists():  # a socket, or the like
            return []
        raise UserError(f"{file} is a link to a file that does not exist.")
    unpacker = _Unpacker(encoding, file.stat().st_size, file)
    return unpacker.documents(str(file), relative, functools.partial(_binary, file))


def is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


class _Unpacker:
    """For one file on disk, and the archives within it."""

    def __init__(self, encoding: str, disk_size: int, file: Path | None) -> None:
        self._encoding, self._file = encoding, file
        self._limit = max(UNPACKED_ALLOWANCE, UNPACKED_RATIO * disk_size)

    def documents(self, name: str, path: PurePosixPath, opener: Opener, depth: int = 0) -> list[Document]:
        try:
            with opener() as file:
                start = file.read(tarfile.BLOCKSIZE)
            decompress = next((each for magic, each in _COMPRESSIONS.items() if re.match(magic, start)), None)
            is_zip, is_tar = start.startswith(b"PK\3\4"), start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start
            if not (decompress or is_zip or is_tar):
                return [Document(name, path, opener, self._encoding, self._limit, self._file)]
            if depth == DEEPEST_ARCHIVE:
                raise UserError(f"{name} is nested in more than {DEEPEST_ARCHIVE} archives.")
            if decompress:
                return self.documents(name, path, lambda: decompress(opener()), depth + 1)
            members = _zip_members(name, opener) if is_zip else _tar_members(name, opener, self._limit)
        except _UNPACKING_ERRORS as error:
            raise _unreadable(name, error) from None
        if sum(size for _, size, _ in members) > self._limit:
            raise _too_large(name, self._limit)
        return [
            document
            for inner, _, open_member in sorted(members, key=lambda member: member[0])
            if all(map(is_visible, PurePosixPath(inner).parts))
            for document in self.documents(f"{name}/{inner}", path / inner.lstrip("/"), open_member, depth + 1)
        ]


def _zip_members(name: str, opener: Opener) -> list[tuple[str, int, Opener]]:
    archive = zipfile.ZipFile(opener())
    if {"[Content_Types].xml", "content.xml"}.intersection(archive.namelist()):
        raise UserError(f"{name} is a spreadsheet or a document. Save it as CSV or as text.")
    files = [member for member in archive.infolist() if not member.is_dir()]
    return [(member.filename, member.file_size, functools.partial(archive.open, member)) for member in files]


def _tar_members(name: str, opener: Opener, limit: float) -> list[tuple[str, int, Any]]:
    """From an unpacked copy, since a compressed tar can be read only from its start."""
    archive = tarfile.open(fileobj=Spool(_blocks(name, opener, limit)).open())  # noqa: SIM115 - its members need it
    files = [member for member in archive if member.isfile()]
    return [(member.name, member.size, functools.partial(archive.extractfile, member)) for member in files]


def _blocks(name: str, opener: Opener, limit: float) -> Iterator[bytes]:
    size = 0
    try:
        with opener() as file:
            while block := file.read(_BLOCK):
                if (size := size + len(block)) > limit:
                    raise _too_large(name, limit)
                yield block
    except _UNPACKING_ERRORS as error:
        raise _unreadable(name, error) from None


def _pipe_key(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_mtime_ns


def _binary(path: Path) -> IO[bytes]:
    return path.open("rb")


def _unreadable(name: str, error: Exception) -> UserError:
    if isinstance(error, OSError) and error.strerror:
        return UserError(f"{name} cannot be read: {error.strerror}.")
    return UserError(f"{name} cannot be unpacked: {error}")


def _too_large(name: str, limit: float) -> UserError:
    return UserError(f"{name} unpacks to more than {limit / 1e6:,.0f} MB, the limit for its size. Unpack it yourself.")
