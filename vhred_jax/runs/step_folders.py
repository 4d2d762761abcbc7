"""The entries of checkpoints/, told apart from whatever a user keeps there. It needs no JAX."""

import itertools
import logging
import re
import shutil
from pathlib import Path

log = logging.getLogger(__name__)

PARAMS, TRAINING, NOTES = "params", "training", "notes"
NOTES_FILE = "notes.json"

_STEP = re.compile(r"0|[1-9][0-9]*")
_INTERRUPTED = re.compile(r"[0-9]+\.(orbax-checkpoint-tmp(-[0-9]+)?|deleted-tmp)")


def steps_in(checkpoints: Path) -> list[int]:
    return sorted(
        int(path.name) for path in checkpoints.glob("*") if _STEP.fullmatch(path.name) and _is_checkpoint(path)
    )


def in_the_way(checkpoints: Path) -> list[Path]:
    """All but what a start of ours may have left when it died before its first step."""
    return [
        path
        for path in sorted(checkpoints.glob("*"))
        if not _INTERRUPTED.fullmatch(path.name) and not (path.name == "0" and _is_ours_alone(path))
    ]


def remove(step_folder: Path) -> None:
    """Unless the user has put something into it. A kill never leaves half a checkpoint under a step's name."""
    if _is_ours_alone(step_folder):
        doomed = step_folder.with_suffix(".deleted-tmp")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(step_folder.rename(doomed))


def remove_interrupted(checkpoints: Path) -> None:
    """What saves and removals left when they were cut short."""
    for path in checkpoints.glob("*"):
        if _INTERRUPTED.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)


def set_aside(step_folder: Path, label: str) -> None:
    """Free the name of a step, and keep what is there under one that is not taken."""
    suffixes = itertools.chain([f".{label}"], (f".{label}-{number}" for number in itertools.count(2)))
    aside = next(path for path in map(step_folder.with_suffix, suffixes) if not path.exists())
    step_folder.rename(aside)
    log.warning("Moved %s to %s, as training needs that name.", step_folder, aside.name)


def _is_checkpoint(path: Path) -> bool:
    """Either sign will do, since damage may have taken the other."""
    return (path / NOTES / NOTES_FILE).is_file() or all(
        (path / item / "_METADATA").is_file() for item in (PARAMS, TRAINING)
    )


def _is_ours_alone(path: Path) -> bool:
    if path.is_symlink() or not _is_checkpoint(path):
        return False
    # Orbax's own marks begin with an underscore.
    expected = (PARAMS, TRAINING, NOTES, "commit_success.txt")
    return all(each.name in expected or re.fullmatch("_[A-Z_]+", each.name) for each in path.iterdir())
