"""Telling one state of this package's code from another, since users edit it."""

import hashlib
import time
from pathlib import Path

_PACKAGE = Path(__file__).parent
_IMPORTED_AT = time.time()


def source_sha256() -> str | None:
    """None if a file has changed since the package was imported, when either version of it may be running."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        if path.is_file():  # editors leave dangling links
            digest.update(bytes(path.relative_to(_PACKAGE)) + hashlib.sha256(path.read_bytes()).digest())
            if path.stat().st_mtime > _IMPORTED_AT:
                return None
    return digest.hexdigest()
