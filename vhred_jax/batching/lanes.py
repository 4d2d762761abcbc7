"""Packing sequences of any length into grids of a fixed size.

Sequences lie end to end in parallel lanes, and an RNN advances all lanes by one position a step. With two lanes,
the sequences `abcd`, `ef` and `g` lie like this:

    lane 0   a b c d          rows   a e b f c g d
    lane 1   e f g

The grid's rows hold step 0 of every lane, then step 1 of the lanes that are still running, and so on. So it has no
holes: projections and the softmax see real tokens only, and a long turn costs more steps but no other shape.
"""

import dataclasses
import heapq
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from vhred_jax.arrays import Array
from vhred_jax.batching.tuning import Tuning
from vhred_jax.corpus.tokens import bounds_of

_TAIL_LANES = 4


@dataclasses.dataclass(frozen=True)
class GridShape:
    """What a compiled program knows of a grid."""

    positions: int
    widths: tuple[int, ...]  # lanes advanced at once: all at first, then fewer while only long sequences run
    most_steps: int
    tuning: Tuning

    @classmethod
    def choose(cls, positions: int, longest: int, steps: int, tuning: Tuning) -> "GridShape":
        """Enough lanes to pass `positions` in about `steps` steps, given the longest sequence there can be."""
        lanes = 8 * max(1, round(positions / steps / 8))
        if lanes == 64:  # at exactly this height, XLA's bfloat16 product on a CPU takes twice as long
            lanes = 72
        has_tail = tuning.spares_arithmetic and longest > 1.5 * positions / lanes
        widths = (lanes, max(_TAIL_LANES, lanes // 16)) if has_tail else (lanes,)
        return cls(positions, widths, fullest_bin(positions, longest, lanes), tuning)

    @property
    def rows(self) -> int:
        """Each step touches a full window of lanes, so the last one needs room behind it."""
        return self.positions + self.widths[0]


class Lanes(NamedTuple):
    """Where the positions of some sequences lie in a grid."""

    sequence: Annotated[Array, "rows"]  # 0 on padding
    position: Annotated[Array, "rows"]  # within the sequence; -1 on padding
    first_row: Annotated[Array, "sequences"]  # -1 for an empty sequence
    last_row: Annotated[Array, "sequences"]  # likewise
    step_bounds: Annotated[Array, "most_steps+1"]  # the row at which each step begins
    phase_ends: Annotated[Array, "widths"]  # the step at which each width gives way to the next
    shape: GridShape


class Packing(NamedTuple):
    """A grid's layout, and how to fill it from the sequences laid end to end."""

    lanes: Lanes
    source: Annotated[np.ndarray, "rows"]  # each row's index among the positions of all sequences; 0 on padding
    sequences: Annotated[np.ndarray, "sequences"]  # which of the given sequences each of the grid's is; -1 if none


class _Schedule(NamedTuple):
    """For each sequence that is not empty: where it runs, and where its positions come from."""

    sequence: np.ndarray
    lane: np.ndarray
    first_step: np.ndarray
    length: np.ndarray
    source: np.ndarray


def pack(lengths: np.ndarray, shape: GridShape) -> Packing:
    """Lay out sequences of these lengths, which must add up to at most `shape.positions`."""
    schedule = _schedule(lengths, shape.widths[0])
    return Packing(*_lay_out(schedule, len(lengths), shape), np.arange(len(lengths)))


def pack_in_segments(lengths: np.ndarray, shape: GridShape, slots: int) -> Iterator[Packing]:
    """Lay out sequences of any total length, in grids that follow each other in time and hold `slots` sequences each.

    A sequence that is still running at the end of one grid goes on at the start of the next.
    """
    whole = _schedule(lengths, shape.widths[0])
    last_step = whole.first_step + whole.length
    rows_before = bounds_of(_running_lanes(whole))
    begun_before = bounds_of(np.bincount(whole.first_step, minlength=len(rows_before) - 1))
    start = 0
    while start < len(rows_before) - 1:
        rows_last_until = rows_before.searchsorted(rows_before[start] + shape.positions, "right")
        slots_last_until = begun_before.searchsorted(begun_before[start] + slots - shape.widths[0], "right")
        stop = int(min(rows_last_until, slots_last_until)) - 1
        present = np.flatnonzero((whole.first_step < stop) & (last_step > start))
        first = np.maximum(whole.first_step[present], start)
        segment = _Schedule(
            sequence=np.arange(len(present)),
            lane=whole.lane[present],
            first_step=first - start,
            length=np.minimum(last_step[present], stop) - first,
            source=whole.source[present] + first - whole.first_step[present],
        )
        yield Packing(*_lay_out(segment, slots, shape), padded(whole.sequence[present], slots, -1))
        start = stop


def balance(lengths: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Longest first, each into the emptiest bin. Gives each item's bin, and its start in it."""
    order = np.argsort(-lengths, kind="stable")
    heap = list(range(bins))  # of load * bins + bin, since whole numbers compare fastest
    places = np.zeros(len(lengths), np.int64)
    places[order] = [heapq.heapreplace(heap, heap[0] + step) for step in (lengths[order] * bins).tolist()]
    return places % bins, places // bins


def fullest_bin(total: int, longest: int, bins: int) -> int:
    """The most that `balance` puts in one bin: the emptiest is at most at the mean when it takes an item."""
    return min(total, (total + (bins - 1) * longest) // bins)


def padded(values: Array, size: int, fill: int = 0) -> np.ndarray:
    """With `size` rows. Whole numbers become 32-bit, as on the device."""
    array = np.full((size, *values.shape[1:]), fill, np.int32 if values.dtype.kind in "iu" else values.dtype)
    array[: len(values)] = values
    return array


def _schedule(lengths: np.ndarray, lanes: int) -> _Schedule:
    present = np.flatnonzero(lengths)
    sizes = lengths[present].astype(np.int64)
    lane, first_step = balance(sizes, lanes)
    # Fullest lanes first, so that those running at any step are adjacent.
    rank = np.argsort(np.argsort(-np.bincount(lane, sizes, lanes), kind="stable"))
    return _Schedule(present, rank[lane], first_step, sizes, bounds_of(sizes)[:-1])


def _running_lanes(schedule: _Schedule) -> Annotated[np.ndarray, "steps"]:
    loads = np.bincount(schedule.lane, schedule.length).astype(np.int64)
    return np.cumsum(np.bincount(loads)[::-1])[::-1][1:]


def _lay_out(schedule: _Schedule, sequences: int, shape: GridShape) -> tuple[Lanes, np.ndarray]:
    sequence, lane, first_step, length, source = schedule
    running, bounds = _running_lanes(schedule), bounds_of(length)
    step_bounds = padded(bounds_of(running), shape.most_steps + 1, bounds[-1])
    owner = np.repeat(np.arange(len(length)), length)
    position = np.arange(len(owner)) - bounds[owner]
    row = step_bounds[first_step[owner] + position] + lane[owner]
    lanes = Lanes(
        sequence=_placed(sequence[owner], row, shape.rows, 0),
        position=_placed(position, row, shape.rows, -1),
        first_row=_placed(row[bounds[:-1]], sequence, sequences, -1),
        last_row=_placed(row[bounds[1:] - 1], sequence, sequences, -1),
        step_bounds=step_bounds,
        phase_ends=np.array([(running > narrower).sum() for narrower in (*shape.widths[1:], 0)], np.int32),
        shape=shape,
    )
    return lanes, _placed(source[owner] + position, row, shape.rows, 0).astype(np.intp)


def _placed(values: np.ndarray, where: np.ndarray, size: int, fill: int) -> np.ndarray:
    array = np.full(size, fill, np.int32)
    array[where] = values
    return array
