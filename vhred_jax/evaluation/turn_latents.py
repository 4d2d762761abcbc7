"""The posterior and prior of z for each turn of a stream of dialogues."""

from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

import numpy as np

from vhred_jax.batching.queries import Queries
from vhred_jax.corpus.records import Record
from vhred_jax.evaluation.dialogues import BLOCK_TURNS, require_short_dialogues
from vhred_jax.runs.trained import TrainedModel

MOMENTS = ("posterior_mean", "posterior_variance", "prior_mean", "prior_variance")


class TurnLatents(NamedTuple):
    dialogue: int  # from 0, in the order given
    turn: int
    text: str
    moments: Annotated[np.ndarray, "moments latent"] | None  # None for a first turn, if the model did not learn those


def turn_latents(trained: TrainedModel, records: Iterable[Record]) -> Iterator[TurnLatents]:
    config, done = trained.model.config, 0
    for block in _blocks(records):
        corpus = trained.tokenized(block)
        require_short_dialogues(config, corpus, last_turn_only=False)
        chosen = np.flatnonzero(corpus.replies() | config.score_first_turn)
        moments: Iterator[np.ndarray] = iter(())
        if len(chosen):
            _, prior, posterior = trained.runner.read(corpus, Queries.of_turns(corpus, chosen))
            assert prior is not None and posterior is not None
            moments = iter(np.stack([posterior.mean, posterior.variance, prior.mean, prior.variance], axis=1))
        for dialogue, record in enumerate(block, done):
            for turn, text in enumerate(record.turns):
                yield TurnLatents(dialogue, turn, text, next(moments) if turn or config.score_first_turn else None)
        done += len(block)


def _blocks(records: Iterable[Record]) -> Iterator[list[Record]]:
    block, turns = [], 0
    for record in records:
        block.append(record)
        if (turns := turns + len(record.turns)) >= BLOCK_TURNS:
            yield block
            block, turns = [], 0
    if turns:
        yield block
