"""Dialogues as plain padded arrays, for calling the model in one's own code."""

from typing import Annotated, NamedTuple

import numpy as np

from vhred_jax.arrays import Array
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.errors import UserError


class PaddedBatch(NamedTuple):
    tokens: Annotated[Array, "dialogues turns length"]  # each turn's tokens, its end token, then more end tokens
    lengths: Annotated[Array, "dialogues turns"]  # with the end token; 0 past a dialogue's last turn
    speakers: Annotated[Array, "dialogues turns"]  # 0 if unknown
    checksums: Annotated[Array, "dialogues turns"]  # of the text so far; with the key, they decide a turn's noise
    labels: Annotated[Array, "dialogues turns labels"] | None = None  # -1, or None for all, where they are not given
    background: Annotated[Array, "dialogues length"] | None = None  # one more turn, which is read first
    background_lengths: Annotated[Array, "dialogues"] | None = None


def pad_dialogues(corpus: TokenCorpus, turns: int | None = None, length: int | None = None) -> PaddedBatch:
    """Padded to `turns` turns of `length` tokens, or else to the most that the corpus has."""
    if not len(corpus.turn_lengths):
        raise UserError("A batch needs at least one turn.")
    opened = corpus.with_openings()
    most_turns, longest = int(np.diff(corpus.dialogue_bounds).max()), int(opened.turn_lengths.max())
    turns, length = most_turns if turns is None else turns, longest if length is None else length
    if most_turns > turns or longest > length:
        raise UserError(
            f"These dialogues need turns={most_turns} and length={longest}, with the end token, "
            f"and do not fit turns={turns} and length={length}."
        )

    def by_dialogue(values: np.ndarray, fill: int = 0) -> np.ndarray:
        array = np.full((len(corpus), turns, *values.shape[1:]), fill, values.dtype)
        array[corpus.turn_dialogues, corpus.turn_numbers] = values
        return array

    batch = PaddedBatch(
        tokens=by_dialogue(corpus.token_at(np.arange(len(corpus.turn_lengths))[:, None], np.arange(length)), END),
        lengths=by_dialogue(corpus.turn_lengths.astype(np.int32)),
        speakers=by_dialogue(corpus.turn_speakers.astype(np.int32)),
        checksums=by_dialogue(corpus.history_checksums),
        labels=by_dialogue(corpus.turn_labels) if corpus.turn_labels.size else None,
    )
    if corpus.background is None:
        return batch
    background = opened.token_at(opened.dialogue_bounds[:-1, None], np.arange(length))
    return batch._replace(background=background, background_lengths=corpus.background.lengths.astype(np.int32))
