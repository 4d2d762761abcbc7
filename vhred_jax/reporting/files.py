"""Writing a report's files. One replaces an earlier report that nobody has edited, and nothing else."""

import logging
from collections.abc import Sequence
from pathlib import Path

from vhred_jax.corpus.permissions import PUBLIC, mode_allowed_by
from vhred_jax.errors import UserError
from vhred_jax.reporting.checksum import is_unchanged_report, signed
from vhred_jax.reporting.exports import EXPORTS
from vhred_jax.reporting.opened_run import OpenedRun
from vhred_jax.runs.files import write_atomically
from vhred_jax.runs.folder import HELD_OUT

log = logging.getLogger(__name__)


def check_targets(names: Sequence[str | Path]) -> list[Path]:
    paths = [Path(name).expanduser() for name in names]
    for path in paths:
        if path.suffix.lower() not in (".html", *EXPORTS):
            raise UserError(f"--out={path} must end in .html, {', '.join(EXPORTS)}.")
        _check_replaceable(path)
    return paths


def mode_allowed_by_runs(runs: Sequence[OpenedRun]) -> int:
    """The widest mode that lets nobody read a file who cannot read these runs and their dialogues."""
    mode = PUBLIC
    for run in runs:
        mode &= run.folder.file_mode & mode_allowed_by(run.folder.path.glob(f"{HELD_OUT}/*"))
    return mode


def write_report_file(path: Path, text: str, mode: int) -> None:
    """`mode` is the most that it may allow. A file that it replaces can allow less."""
    _check_replaceable(path)  # again, as evaluating can take hours
    target = path.resolve()  # a link, into a paper's folder say, stays one
    if target.exists():
        mode &= target.stat().st_mode
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, [signed(text)], mode)
    log.info("Wrote %s.", path)


def _check_replaceable(path: Path) -> None:
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_unchanged_report(path))):
        raise UserError(
            f"--out={path} already exists, and is not a report as this command left it. "
            "Choose another path, or delete it."
        )
