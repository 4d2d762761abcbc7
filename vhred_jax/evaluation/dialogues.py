"""Scoring turns where they stand in their dialogues. That is turn by turn, but for VHCR."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.devices.parallel import rows_of
from vhred_jax.evaluation.likelihood import MOST_DRAWS, Answers, Scorer, TurnScores
from vhred_jax.inference.history import History, Places
from vhred_jax.inference.network import BLOCK_TURNS, Spans
from vhred_jax.objective.importance import importance_weighted_nats
from vhred_jax.objective.noise import Purpose


def score_corpus(scorer: Scorer, corpus: TokenCorpus) -> Iterator[TurnScores]:
    """Every turn that the model has learned to write, block by block, in the corpus's order."""
    for block in corpus.blocks(BLOCK_TURNS):
        history = History.read(scorer.network, scorer.params, block)
        yield score_turns(scorer, history, block.replies() | scorer.network.config.score_first_turn)


def score_turns(scorer: Scorer, history: History, chosen: np.ndarray) -> TurnScores:
    """`chosen` [turns] marks some last turns of each dialogue.

    VHCR's g is inferred from a whole dialogue, so only that has a bound. Its replies get the dialogue's cost less
    the weighted estimate of the turns before them, which are scored as a dialogue of their own.
    """
    corpus = history.corpus
    if not scorer.network.config.has_conversation_latent:
        return scorer.score_answers(corpus, Answers.in_place(history, np.flatnonzero(chosen)))
    ends = Places.after(corpus)
    ends = rows_of(ends, ends.turns_before > 0)
    given = np.bincount(corpus.turn_dialogues, ~(chosen & corpus.replies()))[ends.dialogue].astype(int)
    whole = _running_costs(scorer, history, ends)
    beginning = _running_costs(dataclasses.replace(scorer, gain_samples=0), history, ends._replace(turns_before=given))

    def by_turn(running: np.ndarray, of_beginning: np.ndarray) -> np.ndarray:
        """Steps of a running sum that is pinned, at each beginning's last turn, to what that costs alone."""
        running = running.copy()
        running[corpus.dialogue_bounds[ends.dialogue] + given - 1] = of_beginning[np.cumsum(given) - 1]
        return running - np.where(corpus.turn_numbers > 0, np.roll(running, 1), 0)

    # All that a bound gives away stays with the replies, so that a loose bound on the beginning cannot flatter them.
    return whole._replace(
        reconstruction=by_turn(whole.reconstruction, beginning.weighted - beginning.kl),
        kl=by_turn(whole.kl, beginning.kl),
        conversation_kl=by_turn(whole.conversation_kl, beginning.conversation_kl),
        weighted=by_turn(whole.weighted, beginning.weighted),
    ).chosen(chosen)


def _running_costs(scorer: Scorer, history: History, ends: Places) -> TurnScores:
    """For all turns before each end, under draws of g given those turns. Costs are summed from the dialogue's start."""
    corpus, lengths = history.corpus, ends.turns_before
    spans = Spans(corpus.dialogue_bounds[ends.dialogue], lengths)
    size, owner = int(lengths.sum()), np.repeat(np.arange(len(lengths)), lengths)
    identity = corpus.history_checksums[spans.first + lengths - 1]
    posterior, prior, of_g = history.conversation_latents(ends)

    def running(values: np.ndarray) -> np.ndarray:
        totals = np.cumsum(values, axis=-1)
        return totals - (totals - values)[..., bounds_of(lengths)[owner]]

    def under(samples: np.ndarray, gain_samples: int) -> tuple[TurnScores, np.ndarray]:
        """Each sample's scores, one after the other, and its log q(g) - log p(g) for each turn."""
        sample, each = np.repeat(samples, len(lengths)), np.tile(np.arange(len(lengths)), len(samples))
        noise = np.c_[identity[each], sample, np.full_like(sample, Purpose.CONVERSATION)]
        g, log_ratio = scorer.network.draw(scorer.params, rows_of((posterior, prior), each), scorer.seed, noise)
        turns, situation = history.before_each(rows_of(ends, each), g)
        noise = np.c_[corpus.history_checksums[turns], np.repeat(samples, size)]
        once = dataclasses.replace(scorer, samples=1, gain_samples=gain_samples)
        scores = once.score_answers(corpus, Answers(turns, situation, history.encoded[turns], noise))
        return scores, log_ratio.reshape(len(samples), -1)[:, owner]

    costs, at_once = [], max(1, MOST_DRAWS // size)
    cuts = sorted({*range(0, scorer.samples, at_once), scorer.gain_samples, scorer.samples})
    for start, stop in itertools.pairwise(cuts):
        scores, log_ratio = under(np.arange(start, stop), int(start < scorer.gain_samples))
        if not start:
            first = scores.chosen(slice(size))
        columns = np.reshape([scores.reconstruction, scores.kl, scores.weighted, scores.latent_gain], (4, -1, size))
        costs.append(np.concatenate([columns, log_ratio[None]]))
    reconstruction, kl, joint, gain, log_ratio = np.concatenate(costs, axis=1)
    return first._replace(
        reconstruction=running(reconstruction.mean(0)),
        kl=running(kl.mean(0)) + of_g[owner],
        conversation_kl=of_g[owner],
        weighted=importance_weighted_nats(running(joint), log_ratio),
        latent_gain=gain.sum(0) / max(scorer.gain_samples, 1),
    )
