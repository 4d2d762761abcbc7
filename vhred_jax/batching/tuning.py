"""How work is laid out for each kind of device. Both ways give the same numbers, within rounding.

A CPU is limited by arithmetic and its caches, so it gets narrow grids without padding. An accelerator is limited by
kernel launches and by waiting for the host, so it gets wide, short grids, and loops that rarely ask whether to go on.
"""

from typing import NamedTuple


class Tuning(NamedTuple):
    token_steps: int  # a grid of tokens gets enough lanes to take about this many steps
    turn_steps: int  # likewise for the context RNN's grid of turns
    steps_per_trip: int  # that an RNN takes between two checks of whether its grid is done
    softmax_rows: int  # the most rows whose logits exist at once
    scored_turns: int  # turns in a batch of scoring
    scored_rows: int  # tokens times samples that scoring passes through the decoder at once
    samples_at_once: int  # importance samples that share one pass of the encoder
    decoded_rows: int  # replies times beams that are written at once
    tokens_per_trip: int  # that decoding writes between two checks of whether all replies have ended
    threshold_bits: int  # of top-k's or top-p's threshold that one pass over the vocabulary finds
    redraw_parts: int  # one in this many rows gets that threshold at once, until all that need it have

    @property
    def spares_arithmetic(self) -> bool:
        """As a CPU must: loops stop at the very step where their work ends, and drop the lanes that are done."""
        return self.steps_per_trip == 1


CPU = Tuning(
    token_steps=40,
    turn_steps=10,
    steps_per_trip=1,
    softmax_rows=512,
    scored_turns=512,
    scored_rows=2560,
    samples_at_once=10,
    decoded_rows=256,
    tokens_per_trip=4,
    threshold_bits=1,
    redraw_parts=16,
)
ACCELERATOR = Tuning(
    token_steps=30,
    turn_steps=8,
    steps_per_trip=16,
    softmax_rows=65_536,
    scored_turns=4096,
    scored_rows=65_536,
    samples_at_once=16,
    decoded_rows=4096,
    tokens_per_trip=8,
    threshold_bits=5,
    redraw_parts=1,
)
