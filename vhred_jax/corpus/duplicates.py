"""Finding duplicate and near-duplicate dialogues, from hashes of their turns.

Two dialogues are duplicates if they differ only in case, spacing or punctuation. They are near-duplicates
if they share more than half of the longer turns of the one that has fewer: at least two, unless each has
just one. Copies of copies count as well. Where that would join most of a corpus, as an agent's greeting and
farewell do, such canned turns are not counted.
"""

import math
import re
import string
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vhred_jax.corpus.records import TURN_SEPARATOR, Dialogue, as_bytes
from vhred_jax.corpus.tokens import bounds_of

LONG_TURN = 20  # bytes of letters and digits; shorter turns, like "thank you", are shared by unrelated dialogues
_ASCII_MARKS = (string.punctuation + string.whitespace).encode()
_MARKS = re.compile(r"[\W_]+")
_FULLY_COMPARED = 8  # where more dialogues share a pair of turns, each is compared with the next only
_HUGE_GROUP, _CANNED_TURN = 0.1, 0.02  # shares of a corpus's dialogues
_FEW = 3  # dialogues, which are never a huge group and never make a turn canned
_PAIRS_AT_ONCE = 200_000


class DialogueHashes(NamedTuple):
    """What is kept of some dialogues in order to recognise them. The text cannot be read from it."""

    whole: np.ndarray  # [dialogues] hash
    long_counts: np.ndarray  # [dialogues] number of longer turns
    long_turns: np.ndarray  # [all longer turns] hash, in order

    @classmethod
    def of(cls, dialogues: Sequence[Dialogue]) -> "DialogueHashes":
        turns = [turn for dialogue in dialogues for turn in dialogue]
        plainer = as_bytes([*turns, ""]).lower().translate(None, _ASCII_MARKS).split(TURN_SEPARATOR)[:-1]
        letters = [each if each.isascii() else _MARKS.sub("", each.decode().casefold()).encode() for each in plainer]
        bounds = bounds_of([len(dialogue) for dialogue in dialogues])
        if b"" in letters:
            _keep_emoji(letters, plainer, bounds)
        crc, adler, sizes = (
            np.fromiter(map(f, letters), np.uint64, len(letters)) for f in (zlib.crc32, zlib.adler32, len)
        )
        hashes = mixed(crc << np.uint64(32) | adler)
        places = np.arange(len(turns)) - np.repeat(bounds[:-1], np.diff(bounds))
        sums = np.cumsum(np.append(np.uint64(0), mixed(hashes + places.astype(np.uint64))))
        is_long = sizes >= LONG_TURN
        return cls(np.diff(sums[bounds]), np.diff(bounds_of(is_long)[bounds]).astype(np.int32), hashes[is_long])

    @classmethod
    def joined(cls, parts: Sequence["DialogueHashes"]) -> "DialogueHashes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def load(cls, path: Path) -> "DialogueHashes":
        with np.load(path, allow_pickle=False) as stored:
            return cls(**stored)

    def save(self, path: Path) -> None:
        np.savez(path, whole=self.whole, long_counts=self.long_counts, long_turns=self.long_turns)

    def chosen(self, mask: np.ndarray) -> "DialogueHashes":
        return DialogueHashes(
            self.whole[mask], self.long_counts[mask], self.long_turns[np.repeat(mask, self.long_counts)]
        )


def _keep_emoji(letters: list[bytes], with_symbols: list[bytes], bounds: np.ndarray) -> None:
    """A dialogue without any letter is known by its symbols."""
    lettered = np.diff(bounds_of(np.fromiter(map(bool, letters), bool, len(letters)))[bounds])
    for dialogue in np.flatnonzero(lettered == 0):
        turns = slice(bounds[dialogue], bounds[dialogue + 1])
        letters[turns] = with_symbols[turns]


def mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: every bit of the result depends on every bit given."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def duplicate_groups(hashes: DialogueHashes, threads: np.ndarray | None = None, corpus_size: int = 0) -> np.ndarray:
    """[dialogues] a label shared by (near-)duplicates, and by dialogues with the same non-zero thread.

    `corpus_size` counts the dialogues, where these are only some of them.
    """
    count = len(hashes.whole)
    _, firsts, copy_of = np.unique(hashes.whole, return_index=True, return_inverse=True)
    # Near-duplicates are sought among one copy of each dialogue, in an order that the file's has no part in.
    near, corpus_size = _near_pairs(hashes, firsts, math.inf), max(corpus_size, len(firsts))
    sizes = np.bincount(_components(near, len(firsts)))
    if 2 * sizes[sizes > max(_FEW, _HUGE_GROUP * corpus_size)].sum() > corpus_size:
        near = _near_pairs(hashes, firsts, max(_FEW, _CANNED_TURN * corpus_size))
    links = [np.stack([np.arange(count), firsts[copy_of]]), firsts[near]]
    if threads is not None and (threaded := np.flatnonzero(threads)).size:
        _, roots, thread_of = np.unique(threads[threaded], return_index=True, return_inverse=True)
        links.append(np.stack([threaded, threaded[roots[thread_of]]]))
    return _components(np.concatenate(links, axis=1), count)


def _components(edges: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    return csgraph.connected_components(coo_array((np.ones(edges.shape[1], bool), edges), (count, count)))[1]


def seen_in(training: DialogueHashes, others: DialogueHashes) -> np.ndarray:
    """[others] whether each has a duplicate or near-duplicate in `training`."""
    shares_turn = (
        np.diff(bounds_of(_is_in(training.long_turns, others.long_turns))[bounds_of(training.long_counts)]) > 0
    )
    related = training.chosen(shares_turn | _is_in(training.whole, others.whole))
    groups, count = (
        duplicate_groups(DialogueHashes.joined([related, others]), None, len(training.whole)),
        len(related.whole),
    )
    return np.isin(groups[count:], groups[:count])


def _is_in(values: np.ndarray, few: np.ndarray) -> np.ndarray:
    few = np.sort(few)
    return (
        few[np.minimum(few.searchsorted(values), len(few) - 1)] == values if len(few) else np.zeros(len(values), bool)
    )


def _near_pairs(hashes: DialogueHashes, chosen: np.ndarray, most_holders: float) -> np.ndarray:
    """[2, pairs] places in `chosen` of near-duplicates, among those that share two neighbouring turns."""
    from scipy.sparse import csr_array

    counts = hashes.long_counts[chosen]
    owner = np.repeat(np.arange(len(chosen), dtype=np.int32), counts)
    starts = bounds_of(hashes.long_counts)[chosen] - bounds_of(counts)[:-1]
    distinct, turn = np.unique(hashes.long_turns[starts[owner] + np.arange(len(owner))], return_inverse=True)
    turn = turn.astype(np.int32)
    holds = csr_array((np.ones(len(turn), bool), (owner, turn)), (len(chosen), len(distinct)))
    holders = np.bincount(holds.indices, minlength=len(distinct))
    if (is_canned := holders > most_holders).any():
        holds.data[is_canned[holds.indices]] = False
        holds.eliminate_zeros()
    sizes, is_shared = np.diff(holds.indptr), (holders > 1) & ~is_canned

    # With unshared turns left out, an edit does not part its neighbours. Hash order also survives reordering.
    in_hash_order = np.repeat(np.arange(len(chosen), dtype=np.int32), sizes), holds.indices
    candidates = []
    for owners, turns in ((owner, turn), in_hash_order):
        owners, turns = owners[is_shared[turns]], turns[is_shared[turns]]
        first = np.flatnonzero(owners[:-1] == owners[1:])
        candidates.append(
            _sharing_a_key(owners[first], turns[first].astype(np.int64) * len(distinct) + turns[first + 1])
        )
    single = np.flatnonzero(sizes == 1)
    candidates.append(_sharing_a_key(single, holds.indices[holds.indptr[single]]))

    codes = np.sort(np.concatenate(candidates))
    codes = codes[np.diff(codes, prepend=-1) > 0]
    confirmed = [np.zeros((2, 0), np.int64)]
    for start in range(0, len(codes), _PAIRS_AT_ONCE):
        pairs = np.stack(np.divmod(codes[start : start + _PAIRS_AT_ONCE], 2**32))
        shared = np.diff(holds[pairs[0]].multiply(holds[pairs[1]]).indptr)
        confirmed.append(pairs[:, (2 * shared > sizes[pairs].min(0)) & ((shared > 1) | (sizes[pairs].max(0) == 1))])
    return np.concatenate(confirmed, axis=1)


def _sharing_a_key(owners: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Pairs of owners with one key, each as first * 2**32 + second."""
    order = np.argsort(keys, kind="stable")
    owners, keys = owners[order].astype(np.int64), keys[order]
    run_lengths = np.diff(np.flatnonzero(np.diff(keys, prepend=-1, append=-1)))
    is_small = np.repeat(run_lengths <= _FULLY_COMPARED, run_lengths)
    first, pairs = np.arange(len(keys)), []
    for distance in range(1, _FULLY_COMPARED):
        first = first[first + distance < len(keys)]
        first = first[keys[first] == keys[first + distance]]
        pairs.append(owners[first] * 2**32 + owners[first + distance])
        first = first[is_small[first]]
    return np.concatenate(pairs)
