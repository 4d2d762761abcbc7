"""Which split a file's name or a key stands for."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

UNSPLIT = "all"

_SPLIT_OF_WORD = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("validation", "valid", "val", "dev", "devel", "development"), "validation")
    | dict.fromkeys(("test", "testing"), "test")
)
_FILLERS = frozenset({"of", "set", "data", "split", "part", "sft", "prefs"})
_A_DAY = re.compile(r"\d{4}-\d\d-\d\d\.json")  # of a Slack channel, which may well be called `dev`


def split_named_by(path: PurePosixPath) -> str:
    """The innermost name that has exactly one split's word in it decides: `dev/a.json`, `ubuntu_train.csv`."""
    return _split_and_rest(path)[0]


def is_split_name(name: str) -> bool:
    return names_only_a_split(PurePosixPath(name))


def names_only_a_split(path: PurePosixPath) -> bool:
    """True of `test.csv` and `dev/a.json`, but not of `dev-team.jsonl`."""
    split, rest = _split_and_rest(path)
    return split != UNSPLIT and not rest


def has_training_files(paths: Iterable[PurePosixPath]) -> bool:
    """Whether some are surely the training split: called just that, or called like another split's files."""
    names = {_split_and_rest(path) for path in paths if path.suffix != ".log"}
    rests = {rest for split, rest in names if split == "train"}
    return () in rests or any(split in ("validation", "test") and rest in rests for split, rest in names)


def _split_and_rest(path: PurePosixPath) -> tuple[str, tuple[str, ...]]:
    """The split, and the other words of the plainest name in the path that gives it."""
    found = []
    for name in () if _A_DAY.fullmatch(path.name) else path.parts:
        splits = {_SPLIT_OF_WORD[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_OF_WORD}
        if len(splits) == 1:
            words = re.findall("[a-z]+", re.sub(r"\.\w+$", "", name.lower().removesuffix(".gz")))
            found.append((splits.pop(), tuple(w for w in words if w not in _SPLIT_OF_WORD and w not in _FILLERS)))
    if not found:
        return UNSPLIT, ()
    return found[-1][0], min((rest for split, rest in found if split == found[-1][0]), key=len)
