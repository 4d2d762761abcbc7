"""Files as streams of bytes or lines, whether they lie in a folder, a zip or a gzip."""

import codecs
import functools
import gzip
import hashlib
import io
import lzma
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import charset_normalizer

from vhred_jax.errors import UserError

LONGEST_LINE = 2**24  # characters; also the limit on one dialogue of a JSON array and on one CSV field
DEEPEST_ARCHIVE = 3
UNPACKED_RATIO, UNPACKED_ALLOWANCE = 200, 2**28  # an archive may unpack to the larger of the two
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # the hardest to match by chance first
_BLOCK, _HEAD = 2**20, 2**16
_UNPACKING_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class _Survey(NamedTuple):
    sha256: str
    start: bytes
    sample: bytes  # the first block that is not plain ASCII, since only that says anything of the encoding


class Document:
    """One file's contents. `path` is relative to the source, and `name` is what messages call it."""

    def __init__(self, name: str, path: PurePosixPath, opener: Callable[[], IO[bytes]], encoding: str, limit: float):
        self.name, self.path, self.open = name, path, opener
        self._named_encoding, self._limit = encoding, limit

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.name}:{line}: {problem}")

    @property
    def sha256(self) -> str:
        return self._survey.sha256

    def starts_with(self, magic: bytes) -> bool:
        return self._survey.start.startswith(magic)

    @functools.cached_property
    def encoding(self) -> str:
        if not self._named_encoding:
            # The library's score for how messy a text looks is left out of it: chat and field separators are messy.
            possible = charset_normalizer.from_bytes(self._survey.sample, cp_isolation=_ENCODINGS, threshold=math.inf)
            return min((each.encoding for each in possible), key=_ENCODINGS.index, default="utf_8")
        try:
            "".encode(self._named_encoding)
        except LookupError:
            raise UserError(f"--encoding={self._named_encoding} is not a text encoding that Python knows.") from None
        return codecs.lookup(self._named_encoding).name

    @functools.cached_property
    def head(self) -> list[str]:
        """The first lines, without their ends, from which a format is recognised."""
        text = self.read_start()
        lines = text.replace("\ufeff", "").split("\n")
        return lines[:-1] if len(text) == _HEAD and "\n" in text.strip() else lines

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
            byte = (
                f"byte 0x{ord(error.object[error.start]) & 0xFF:02X}"
                if isinstance(error, UnicodeEncodeError)
                else "this"
            )
            raise self.error(line, f"{byte} is not {self.encoding} text. Name the encoding with --encoding.") from None

    @functools.cached_property
    def _survey(self) -> _Survey:
        """One pass over the bytes, which also meets any damage or excess size before a reader starts."""
        sha256, start, sample, size = hashlib.sha256(), b"", b"", 0
        try:
            with self.open() as file:
                while block := file.read(_BLOCK):
                    sha256.update(block)
                    start, size = start or block[:8], size + len(block)
                    if not sample and not block.isascii():
                        sample = block if len(block) < _BLOCK else _whole_characters(block + file.peek(4)[:4])  # type: ignore[attr-defined]
                    if size > self._limit:
                        raise _too_large(self.name, self._limit)
        except _UNPACKING_ERRORS as error:
            raise UserError(f"{self.name} cannot be unpacked: {error}") from None
        return _Survey(sha256.hexdigest(), start, sample)


def documents_in(path: Path, encoding: str) -> list[Document]:
    """The file itself, or every visible file of a folder or zip, in the order of their paths."""
    if not path.is_dir():
        if path.is_file():
            return _unpacked(
                str(path), PurePosixPath(path.name), functools.partial(_binary, path), path.stat().st_size, encoding
            )
        piped = path.read_bytes()  # a pipe can be read only once
        return _unpacked(
            str(path), PurePosixPath(path.name), lambda: io.BufferedReader(io.BytesIO(piped)), len(piped), encoding
        )
    return [
        document
        for file in sorted(path.rglob("*"))
        if file.is_file() and _is_visible(relative := PurePosixPath(file.relative_to(path)))
        for document in _unpacked(str(file), relative, functools.partial(_binary, file), file.stat().st_size, encoding)
    ]


def _unpacked(
    name: str, path: PurePosixPath, opener: Callable[[], IO[bytes]], disk_size: int, encoding: str, depth: int = 0
) -> list[Document]:
    limit = max(UNPACKED_ALLOWANCE, UNPACKED_RATIO * disk_size)
    try:
        with opener() as file:
            magic = file.read(4)
        is_gzip, is_zip = magic.startswith(b"\x1f\x8b"), magic == b"PK\3\4"
        if not (is_gzip or is_zip):
            return [Document(name, path, opener, encoding, limit)]
        if depth == DEEPEST_ARCHIVE:
            raise UserError(f"{name} is nested in more than {DEEPEST_ARCHIVE} archives.")
        if is_gzip:
            return _unpacked(name, path, lambda: gzip.open(opener()), disk_size, encoding, depth + 1)  # type: ignore[arg-type, return-value]
        archive = zipfile.ZipFile(opener())
    except _UNPACKING_ERRORS as error:
        raise UserError(f"{name} cannot be unpacked: {error}") from None
    members = sorted(archive.infolist(), key=lambda member: member.filename)
    if sum(member.file_size for member in members) > limit:
        raise _too_large(name, limit)
    return [
        document
        for member in members
        if not member.is_dir() and _is_visible(inner := PurePosixPath(member.filename))
        for document in _unpacked(
            f"{name}/{inner}", path / inner, functools.partial(archive.open, member), disk_size, encoding, depth + 1
        )
    ]


def _binary(path: Path) -> IO[bytes]:
    return path.open("rb")


def _too_large(name: str, limit: float) -> UserError:
    return UserError(f"{name} unpacks to more than {limit / 1e6:,.0f} MB, the limit for its size. Unpack it yourself.")


def _is_visible(path: PurePosixPath) -> bool:
    return not any(part.startswith((".", "__MACOSX")) for part in path.parts)


def _whole_characters(block: bytes) -> bytes:
    """Cut after an ASCII pair, which is never inside a character of UTF-8 or UTF-16."""
    end = len(block) // 2 * 2
    while end and not block[end - 2 : end].isascii():
        end -= 2
    return block[:end]
