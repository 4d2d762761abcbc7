"""Folders of derived data, found again by a hash of what they were made from."""

import contextlib
import gc
import hashlib
import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from vhred_jax.errors import UserError

FORMAT_VERSION = 3  # raise it when readers, splitting, tokenisers or the stored arrays change
_MANIFEST = "manifest.json"
_SCRATCH_MARK = "made-by-vhred-jax"  # the cache may share a folder with the user's own things
_ABANDONED_SECONDS = 24 * 3600


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "vhred-jax"
    return Path(os.environ.get("VHRED_CACHE") or default).expanduser()


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """The folder for this key. It is built, atomically, if it is missing or damaged."""
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    folder = cache_folder() / f"{kind}-v{FORMAT_VERSION}-{digest[:32]}"
    if _is_sound(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder.parent)
        # Private to the user, as it holds their text.
        with tempfile.TemporaryDirectory(prefix="building-", dir=folder.parent) as scratch:
            Path(scratch, _SCRATCH_MARK).touch()
            building = Path(scratch, "new")
            building.mkdir(0o700)
            with _collector_paused():
                build(building)
            (building / _MANIFEST).write_text(json.dumps(_checksums(building)))
            for file in building.iterdir():
                file.chmod(0o600)
            if folder.exists() and not _is_sound(folder):
                shutil.rmtree(folder, ignore_errors=True)
            _publish(building, folder)
    except OSError as error:
        raise UserError(
            f"Could not prepare the data in {folder.parent}: {error}. VHRED_CACHE names another place."
        ) from None
    return folder


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Preparing a corpus makes millions of lists and no cycles, which Python would search for again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _publish(building: Path, folder: Path) -> None:
    try:
        building.rename(folder)
    except OSError:
        if not folder.exists():  # otherwise another process was first, with the same contents
            raise


def _is_sound(folder: Path) -> bool:
    try:
        return json.loads((folder / _MANIFEST).read_text()) == _checksums(folder)
    except (OSError, ValueError):
        return False


def _checksums(folder: Path) -> dict[str, int]:
    checksums = {}
    for path in folder.iterdir():
        if path.name != _MANIFEST:
            checksums[path.name] = 0
            with path.open("rb") as file:
                while block := file.read(2**22):
                    checksums[path.name] = zlib.crc32(block, checksums[path.name])
    return checksums


def _remove_abandoned(root: Path) -> None:
    for scratch in root.glob("building-*"):
        with contextlib.suppress(OSError):  # it is not ours, or has just been finished
            if time.time() - (scratch / _SCRATCH_MARK).stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(scratch)
