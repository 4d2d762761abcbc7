"""Passing whole sequences, however long, through grids of one shape. Scoring and generation use this."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vhred_jax.batching.lanes import GridShape, Lanes, pack


class Segments(NamedTuple):
    """One grid's worth: a stretch of each of several sequences."""

    lanes: Lanes
    sequences: np.ndarray  # [slots] which sequence each segment is of; 0 in spare slots
    skipped: np.ndarray  # [slots] positions of that sequence that earlier grids held
    filled: int  # slots in use


def cut_into_grids(lengths: np.ndarray, shape: GridShape, slots: int, devices: int) -> Iterator[list[Segments]]:
    """Rounds of one grid per device. A sequence's segments come in order, in different rounds."""
    done = np.zeros_like(lengths)
    # Longest first: they set the number of rounds, and short ones fill the gaps at the end.
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    queues = [order[device::devices] for device in range(devices)]
    while any(map(len, queues)):
        grids = []
        for device, queue in enumerate(queues):
            height = shape.positions // max(1, min(shape.widths[0], len(queue)))
            sizes = np.minimum((lengths[queue[:slots]] - done[queue[:slots]]), max(height, 1))
            count = int(np.searchsorted(np.cumsum(sizes), shape.positions, side="right"))
            chosen, spare = queue[:count], (0, slots - count)
            lanes = pack(np.pad(sizes[:count], spare), shape)
            grids.append(Segments(lanes, np.pad(chosen, spare), np.pad(done[chosen], spare), count))
            done[chosen] += sizes[:count]
            queues[device] = np.concatenate([chosen[done[chosen] < lengths[chosen]], queue[count:]])
        yield grids
