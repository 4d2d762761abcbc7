"""Who may read a corpus, and so whatever is made from it."""

import functools
import os
import stat
from collections.abc import Iterable
from pathlib import Path

PRIVATE, GROUP, PUBLIC = 0o600, 0o660, 0o666  # modes for new files, to which the umask still applies


def mode_allowed_by(files: Iterable[Path]) -> int:
    """The widest mode that lets nobody read a new file who cannot read all of these."""
    folder_mode = functools.cache(_mode_allowed_by_folders)
    mode = PUBLIC
    for file in map(Path.resolve, files):
        if not file.is_file():  # a pipe
            return PRIVATE
        mode &= _mode_allowed(file, stat.S_IRGRP, stat.S_IROTH) & folder_mode(file.parent)
    return mode


def folder_mode_for(file_mode: int) -> int:
    """Whoever may read the files may enter their folder."""
    return file_mode | (file_mode & 0o444) >> 2


def _mode_allowed_by_folders(innermost: Path) -> int:
    return min(_mode_allowed(folder, stat.S_IXGRP, stat.S_IXOTH) for folder in (innermost, *innermost.parents))


def _mode_allowed(path: Path, group_bit: int, others_bit: int) -> int:
    status = path.stat()
    if not status.st_mode & group_bit:
        return PRIVATE
    if status.st_mode & others_bit:
        return PUBLIC
    return GROUP if status.st_gid == os.getegid() else PRIVATE  # new files belong to our own group
