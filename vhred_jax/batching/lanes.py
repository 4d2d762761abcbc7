"""Packing sequences of any length into one fixed-size grid.

Sequences lie end to end in parallel lanes, and an RNN advances all lanes by one position a step.
The grid's rows hold step 0 of every lane, then step 1 of the lanes that are still running, and so on.
So it has no holes: work per position (projections, softmax) sees real tokens only, and a long turn
costs more steps of the recurrence but no other shape.
"""

import dataclasses
import heapq
from typing import Any

import numpy as np

Array = Any  # NumPy on the host, JAX inside a compiled step

_TAIL_LANES = 4


@dataclasses.dataclass(frozen=True)
class GridShape:
    """The static size of a grid."""

    positions: int
    widths: tuple[int, ...]  # lanes advanced at once: all at first, then fewer while only long sequences run

    @classmethod
    def choose(cls, positions: int, longest: int, steps: int) -> "GridShape":
        """Enough lanes to pass `positions` in about `steps` steps, given the longest sequence there can be."""
        lanes = 8 * max(1, round(positions / steps / 8))
        has_tail = longest > 1.5 * positions / lanes
        return cls(positions, (lanes, max(_TAIL_LANES, lanes // 16)) if has_tail else (lanes,))

    @property
    def rows(self) -> int:
        """Each step touches a full window of lanes, so the last one needs room behind it."""
        return self.positions + self.widths[0]


@dataclasses.dataclass(frozen=True)
class Lanes:
    """Where the positions of some sequences lie in a grid."""

    sequence: Array  # [rows] 0 on padding
    position: Array  # [rows] within the sequence; -1 on padding
    first_row: Array  # [sequences] -1 for a sequence that is empty or in another grid
    last_row: Array  # [sequences] likewise
    step_bounds: Array  # [positions + 1] the row at which each step begins
    phase_ends: Array  # [widths] the step at which each width gives way to the next
    widths: tuple[int, ...]


def pack(lengths: np.ndarray, shape: GridShape) -> Lanes:
    """Lay out sequences of these lengths, which must add up to at most `shape.positions`."""
    present = np.flatnonzero(lengths)
    sizes = lengths[present]
    lane, first_step, loads = balance(sizes, shape.widths[0])
    # Fullest lanes first, so that those running at any step are adjacent.
    rank = np.argsort(np.argsort(-loads, kind="stable"))[lane]
    running = (loads[:, None] > np.arange(loads.max())).sum(0)
    step_bounds = np.full(shape.positions + 1, sizes.sum(), np.int32)
    step_bounds[: len(running)] = np.cumsum(running) - running

    owner = np.repeat(np.arange(len(present)), sizes)
    offset = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]
    row = step_bounds[first_step[owner] + offset] + rank[owner]
    return Lanes(
        sequence=_placed(present[owner], row, shape.rows, 0),
        position=_placed(offset, row, shape.rows, -1),
        first_row=_placed(step_bounds[first_step] + rank, present, len(lengths), -1),
        last_row=_placed(step_bounds[first_step + sizes - 1] + rank, present, len(lengths), -1),
        step_bounds=step_bounds,
        phase_ends=np.array([(running > narrower).sum() for narrower in (*shape.widths[1:], 0)], np.int32),
        widths=shape.widths,
    )


def divide(lengths: np.ndarray, parts: int) -> list[np.ndarray]:
    """`lengths` once per part, zero for the other parts' sequences. No part exceeds `part_capacity`."""
    if parts == 1:
        return [lengths]
    part, _, _ = balance(lengths, parts)
    return [np.where(part == each, lengths, 0) for each in range(parts)]


def part_capacity(total: int, longest: int, parts: int) -> int:
    """Graham's bound: the emptiest part is at most at the mean when it takes a sequence."""
    return min(total, (total + (parts - 1) * longest) // parts)


def balance(lengths: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Longest first, each into the emptiest bin. Gives each item's bin and start in it, and each bin's load."""
    chosen, starts = np.zeros((2, len(lengths)), np.int64)
    heap = [(0, each) for each in range(bins)]
    order = np.argsort(-lengths, kind="stable")
    for item, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        starts[item], chosen[item] = load, emptiest = heap[0]
        heapq.heapreplace(heap, (load + length, emptiest))
    return chosen, starts, np.bincount(chosen, lengths, bins).astype(np.int64)


def _placed(values: np.ndarray, where: np.ndarray, size: int, fill: int) -> np.ndarray:
    array = np.full(size, fill, np.int32)
    array[where] = values
    return array
