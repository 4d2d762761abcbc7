"""Holding out validation and test dialogues by hash, with duplicates on one side."""

from pathlib import PurePath

import numpy as np

from vhred_jax.config import SPLITS
from vhred_jax.corpus.duplicates import DialogueHashes, duplicate_groups, mixed
from vhred_jax.corpus.sources import UNSPLIT, Source

HELD_OUT_SHARE = 0.05  # for each of validation and test


def splits_to_make(source: Source) -> tuple[str | None, list[str]]:
    """The given split to draw on, and the held-out splits to draw from it.

    A source in one piece is split, unless that piece is called no more than `test` or `validation`: then it is
    what is left of a folder of splits. A source with a validation split is left as it is.
    """
    given = source.given_splits
    is_remnant = given != ["train"] and all(PurePath(part.name).stem.lower() == part.split for part in source.parts)
    if given == [UNSPLIT] or (len(given) == 1 and not is_remnant):
        return given[0], list(SPLITS[1:])
    return ("train", ["validation"]) if "train" in given and "validation" not in given else (None, [])


def hold_out(hashes: DialogueHashes, threads: np.ndarray, wanted: list[str]) -> np.ndarray:
    """[dialogues] each one's index in SPLITS. It depends on the text alone, not on the order.

    A group of duplicates is held out if its hash falls in the split's band and it would not swamp the split.
    An empty split takes the smallest group instead, as long as training keeps one.
    """
    group = duplicate_groups(hashes, threads)
    sizes = np.bincount(group)
    least = np.full(len(sizes), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, group, hashes.whole)
    position = mixed(least) / 2**64  # hashed again, or large groups would all lie near zero
    label = np.zeros(len(sizes), np.int8)
    for split in wanted:
        distance = position if split == "validation" else 1 - position
        free = np.flatnonzero(label == 0)
        free = free[np.lexsort((distance[free], sizes[free]))][:-1]
        in_band = free[(distance[free] < HELD_OUT_SHARE) & (sizes[free] <= max(1, HELD_OUT_SHARE * len(group)))]
        label[in_band[: max(1, len(sizes) // 3)] if len(in_band) else free[:1]] = SPLITS.index(split)
    return label[group]
