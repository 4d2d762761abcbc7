"""Each file of a report holds a checksum of itself, which shows later that nobody has edited it."""

import hashlib
import re
from pathlib import Path

MARK = "Written by vhred report (checksum 0000000000000000)"  # `signed` fills in the digits
_FILLED_MARK = re.compile(rb"Written by vhred report \(checksum [0-9a-f]{16}\)")
_START = 2**16  # bytes, within which every format has its mark


def signed(text: str) -> bytes:
    return _with_checksum(text.encode())


def is_unchanged_report(path: Path) -> bool:
    with path.open("rb") as file:
        if not _FILLED_MARK.search(start := file.read(_START)):
            return False
        content = start + file.read()
    return content == _with_checksum(_FILLED_MARK.sub(MARK.encode(), content, count=1))


def _with_checksum(content: bytes) -> bytes:
    filled = MARK.replace("0" * 16, hashlib.sha256(content).hexdigest()[:16])
    return content.replace(MARK.encode(), filled.encode(), 1)
