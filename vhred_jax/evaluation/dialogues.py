"""Scoring turns where they stand in their dialogues. That is turn by turn, but for VHCR."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from vhred_jax.batching.queries import Queries
from vhred_jax.config import ModelConfig
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.errors import UserError
from vhred_jax.evaluation.likelihood import Scorer, TurnScores

BLOCK_TURNS = 4096  # corpora are evaluated in blocks of about this size
MOST_VHCR_TURNS = 1000


def score_corpus(scorer: Scorer, corpus: TokenCorpus) -> Iterator[TurnScores]:
    """Every turn that the model has learned to write, block by block, in the corpus's order."""
    config = scorer.runner.config
    for block in corpus.blocks(max(BLOCK_TURNS, scorer.runner.tuning.scored_turns * len(scorer.runner.devices)) * 4):
        yield score_turns(scorer, block, block.replies() | config.score_first_turn)


def score_turns(scorer: Scorer, corpus: TokenCorpus, chosen: np.ndarray) -> TurnScores:
    """`chosen` [turns] marks some last turns of each dialogue.

    VHCR's g is inferred from a whole dialogue, so only that has a bound. Its replies get the dialogue's cost less
    the weighted estimate of the turns before them, which are scored as a dialogue of their own.
    """
    if not scorer.runner.config.has_conversation_latent:
        return scorer.score(corpus, Queries.of_turns(corpus, np.flatnonzero(chosen)))
    is_given = ~(chosen & corpus.replies())
    whole = scorer.score(corpus, Queries.of_turns(corpus, np.arange(len(chosen))), whole_dialogues=True)
    beginning = dataclasses.replace(scorer, gain_samples=0).score(
        corpus, Queries.of_turns(corpus, np.flatnonzero(is_given)), whole_dialogues=True
    )
    ends_beginning = is_given & ~np.roll(is_given & corpus.replies(), -1)

    def by_turn(running: np.ndarray, of_beginning: np.ndarray) -> np.ndarray:
        """Steps of a running sum that is pinned, at each beginning's last turn, to what that costs alone."""
        running = running.copy()
        running[ends_beginning] = of_beginning[ends_beginning[is_given]]
        return running - np.where(corpus.turn_numbers > 0, np.roll(running, 1), 0)

    # All that a bound gives away stays with the replies, so that a loose bound on the beginning cannot flatter them.
    return whole._replace(
        reconstruction=by_turn(whole.reconstruction, beginning.weighted - beginning.kl),
        kl=by_turn(whole.kl, beginning.kl),
        conversation_kl=by_turn(whole.conversation_kl, beginning.conversation_kl),
        label_kl=by_turn(whole.label_kl, beginning.label_kl),
        weighted=by_turn(whole.weighted, beginning.weighted),
    ).chosen(chosen)


def require_short_dialogues(config: ModelConfig, corpus: TokenCorpus, last_turn_only: bool) -> None:
    """VHCR infers g anew from the turns before each reply, which takes time in the square of a dialogue's turns."""
    turns = np.diff(corpus.dialogue_bounds)
    if config.has_conversation_latent and not last_turn_only and turns.max(initial=0) > MOST_VHCR_TURNS:
        raise UserError(
            f"Dialogue {turns.argmax() + 1} has {turns.max():,} turns. VHCR reads all earlier turns again for each "
            f"reply, so it takes at most {MOST_VHCR_TURNS:,}. Cut the dialogue, or score with --last_turn_only."
        )
