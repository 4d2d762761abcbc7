"""Dividing dialogues into training, validation and test splits."""

import dataclasses
import hashlib
import logging
import re
from collections.abc import Mapping

from vhred_jax.config import SPLITS
from vhred_jax.corpus.jsonl import Dialogue, to_jsonl
from vhred_jax.corpus.sources import UNSPLIT, read_source
from vhred_jax.errors import UserError

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.05  # for each of validation and test
_NOT_ALPHANUMERIC = re.compile(r"[^\w\0]+")


@dataclasses.dataclass(frozen=True)
class Splits:
    """The dialogues of a source that have a reply. A split may be empty."""

    train: list[Dialogue]
    validation: list[Dialogue]
    test: list[Dialogue]

    def __getitem__(self, split: str) -> list[Dialogue]:
        return {"train": self.train, "validation": self.validation, "test": self.test}[split]

    def fingerprints(self) -> dict[str, str]:
        """A hash of each split's text and order, whatever files it came from."""
        return {split: hashlib.sha256(to_jsonl(self[split])).hexdigest() for split in SPLITS}

    def overlap(self) -> dict[str, int]:
        """How many dialogues of each held-out split also stand in the training split."""
        seen = set(map(hash_position, self.train))
        return {split: sum(hash_position(each) in seen for each in self[split]) for split in SPLITS[1:]}


def hash_position(dialogue: Dialogue) -> float:
    """A number in [0, 1] shared by dialogues that differ only in case, spacing or punctuation."""
    letters = _NOT_ALPHANUMERIC.sub("", "\0".join(dialogue).casefold())
    return int.from_bytes(hashlib.sha256(letters.encode()).digest()[:8]) / 2**64


def with_replies(dialogues: list[Dialogue], name: str) -> list[Dialogue]:
    """The dialogues of two turns or more."""
    kept = [dialogue for dialogue in dialogues if len(dialogue) > 1]
    if not kept:
        raise UserError(f"{name} has no dialogue of two turns or more, so there is no reply to learn or score.")
    if len(kept) < len(dialogues):
        log.info("Left out %s dialogues of %s that have fewer than two turns.", f"{len(dialogues) - len(kept):,}", name)
    return kept


def make_splits(given: Mapping[str, list[Dialogue]], source: str) -> Splits:
    """Keep the splits that the source gives, and hold out by hash what training needs besides."""
    usable = {
        split: with_replies(dialogues, source if split == UNSPLIT else f"{source} ({split})")
        for split, dialogues in given.items()
    }
    pool = usable.pop(UNSPLIT, None) or usable.pop("train", [])
    missing = [] if "validation" in usable else [split for split in SPLITS[1:] if split not in usable]
    positions = [hash_position(dialogue) for dialogue in pool] if missing else []
    split_at = _split_by_position(sorted(set(positions)), missing)
    made: dict[str, list[Dialogue]] = {"train": [] if missing else pool, "validation": [], "test": []}
    for dialogue, position in zip(pool, positions, strict=False):
        made[split_at.get(position, "train")].append(dialogue)
    return Splits(**made | usable)


def load_splits(source: str, encoding: str = "") -> Splits:
    return make_splits(read_source(source, encoding), source)


def _split_by_position(positions: list[float], missing: list[str]) -> dict[float, str]:
    """Validation takes the lowest positions and test the highest: at least one each, if training keeps one."""
    split_at: dict[float, str] = {}
    for split in missing[: max(len(positions) - 1, 0)]:
        inwards = positions if split == "validation" else positions[::-1]
        edge = 0 if split == "validation" else 1
        count = sum(abs(position - edge) < HELD_OUT_SHARE for position in inwards)
        split_at |= dict.fromkeys(inwards[: max(1, min(count, len(positions) // 3))], split)
    return split_at
