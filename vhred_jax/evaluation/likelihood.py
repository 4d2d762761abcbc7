"""Scoring the turns of some dialogues."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import map_rows
from vhred_jax.inference.network import BLOCK_TURNS, ROWS_PER_CALL, History, Network
from vhred_jax.model.dialogue import DialogueModel, Params
from vhred_jax.model.latent import Gaussian
from vhred_jax.objective import noise
from vhred_jax.objective.importance import importance_weighted_nats

_MOST_DRAWS = 32_768  # turns times samples decoded together; bounds memory


class Answers(NamedTuple):
    """Turns of a corpus, each with the context that it is scored in."""

    turns: np.ndarray
    context: np.ndarray  # [turns, carried]
    encoded: np.ndarray  # [turns, encoded]
    identity: np.ndarray  # [turns] from which, with the seed, z is drawn

    @classmethod
    def in_place(cls, corpus: TokenCorpus, history: History) -> "Answers":
        """Every turn, after the turns that precede it."""
        return cls(np.arange(len(history.before)), history.before, history.encoded, corpus.history_checksums())

    def chosen(self, rows: np.ndarray) -> "Answers":
        return Answers(*(column[rows] for column in self))


class TurnScores(NamedTuple):
    """One entry per scored turn. Costs are in nats. Without a latent, the last four have no columns."""

    is_reply: np.ndarray  # False for a dialogue's first turn
    tokens: np.ndarray
    reconstruction: np.ndarray  # R: -log p(turn | context, z), averaged over z from the posterior
    kl: np.ndarray  # K
    weighted: np.ndarray  # the importance-weighted estimate of -log p(turn | context)
    first_bound: np.ndarray  # R + K under the first draw of z alone
    latent_gain: np.ndarray  # how much R grows when z comes from the prior
    mean_shift: np.ndarray  # [turns, latent] posterior mean less prior mean
    posterior_mean: np.ndarray  # [turns, latent]
    posterior_variance: np.ndarray  # [turns, latent]
    kl_by_dimension: np.ndarray  # [turns, latent]

    @classmethod
    def joined(cls, blocks: Any) -> "TurnScores":
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

    def chosen(self, rows: np.ndarray) -> "TurnScores":
        return TurnScores(*(column[rows] for column in self))


class Scorer:
    """Compiled once, for any weights."""

    def __init__(self, network: Network) -> None:
        self._network, self._draw = network, network.compiled(_draw)

    def score(
        self,
        params: Params,
        corpus: TokenCorpus,
        seed: int,
        samples: int,
        gain_samples: int = 0,
        on_tokens: Callable[[int], object] | None = None,
    ) -> Iterator[TurnScores]:
        """Every turn that the model has learned to write, block by block, in the corpus's order."""
        for block in corpus.blocks(BLOCK_TURNS):
            answers = Answers.in_place(block, self._network.read(params, block))
            answers = answers.chosen(block.replies() | self._network.config.score_first_turn)
            yield self.score_answers(params, block, answers, seed, samples, gain_samples, on_tokens)

    def score_answers(
        self,
        params: Params,
        corpus: TokenCorpus,
        answers: Answers,
        seed: int,
        samples: int,
        gain_samples: int = 0,
        on_tokens: Callable[[int], object] | None = None,
    ) -> TurnScores:
        """The latent gain reuses the noise of the first `gain_samples` samples."""
        network, (turns, context, encoded, identity) = self._network, answers
        is_reply, tokens = corpus.turn_numbers[turns] > 0, corpus.turn_lengths[turns]
        if not network.config.has_latent:
            nats = network.decode(params, corpus, turns, context, None, on_tokens)
            zeros, none = np.zeros_like(nats), np.zeros((len(nats), 0))
            return TurnScores(is_reply, tokens, nats, zeros, nats, nats, zeros, none, none, none, none)
        prior, posterior, kls = network.latents(params, context, encoded)

        def draw_and_decode(proposal: Gaussian, count: int) -> np.ndarray:
            """[2, count, turns]: each draw's reconstruction loss, and its log q(z) - log p(z | context)."""
            results = np.zeros((2, count * len(turns)))
            for start in range(0, results.shape[1], _MOST_DRAWS):
                draws = np.arange(start, min(start + _MOST_DRAWS, results.shape[1]))
                sample, each = np.divmod(draws, len(turns))
                rows = jax.tree.map(lambda column, at=each: column[at], (proposal, prior, identity))
                seeds = np.full(len(draws), seed, np.uint32)
                z, results[1, draws] = map_rows(self._draw, params, (*rows, seeds, sample), ROWS_PER_CALL)
                results[0, draws] = network.decode(params, corpus, turns[each], context[each], z, on_tokens)
            return results.reshape(2, count, len(turns))

        (reconstruction, log_ratio), kl = draw_and_decode(posterior, samples), kls.sum(axis=1, dtype=float)
        gain = (draw_and_decode(prior, gain_samples)[0] - reconstruction[:gain_samples]).sum(0) / max(gain_samples, 1)
        return TurnScores(
            is_reply=is_reply,
            tokens=tokens,
            reconstruction=reconstruction.mean(0),
            kl=kl,
            weighted=importance_weighted_nats(reconstruction, log_ratio),
            first_bound=reconstruction[0] + kl,
            latent_gain=gain,
            mean_shift=np.asarray(posterior.mean - prior.mean, float),
            posterior_mean=np.asarray(posterior.mean),
            posterior_variance=np.asarray(posterior.variance),
            kl_by_dimension=kls,
        )


def _draw(model: DialogueModel, rows: Any) -> tuple[jax.Array, jax.Array]:
    proposal, prior, identity, seeds, sample = rows
    keys = noise.fold(noise.root_key(seeds[0]), identity, sample)
    z = proposal.sample(noise.latent_noise(keys, model.config.latent_size))
    return z, proposal.log_density(z) - prior.log_density(z)
