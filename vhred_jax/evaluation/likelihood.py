"""Scoring turns in given situations."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import rows_of
from vhred_jax.inference.history import History, Places
from vhred_jax.inference.network import Network
from vhred_jax.model.dialogue import Params, Situation
from vhred_jax.model.latent import Distribution
from vhred_jax.objective.importance import importance_weighted_nats

MOST_DRAWS = 32_768  # turns times samples decoded together; bounds memory


class Answers(NamedTuple):
    """Turns of a corpus, each with the situation that it is scored in."""

    turns: np.ndarray
    situation: Situation
    encoded: np.ndarray  # [turns, encoded]
    identity: np.ndarray  # [turns, any] from which, with the seed and the sample's number, z is drawn

    @classmethod
    def in_place(cls, history: History, turns: np.ndarray) -> "Answers":
        """Each turn after the turns that precede it."""
        situation = history.at(Places.of_turns(history.corpus, turns))
        return cls(turns, situation, history.encoded[turns], history.corpus.history_checksums[turns, None])


class TurnScores(NamedTuple):
    """One entry per scored turn. Costs are in nats."""

    is_reply: np.ndarray  # False for a dialogue's first turn
    tokens: np.ndarray
    reconstruction: np.ndarray  # R: -log p(turn | context, z), averaged over z from the posterior
    kl: np.ndarray  # K
    conversation_kl: np.ndarray  # the part of K that is for VHCR's g
    weighted: np.ndarray  # the importance-weighted estimate of -log p(turn | context)
    first_bound: np.ndarray  # R + K under the first draw of z alone
    latent_gain: np.ndarray  # how much R grows when z comes from the prior
    mean_shift: np.ndarray  # [turns, latent] posterior mean less prior mean
    posterior_mean: np.ndarray  # [turns, latent]
    kl_by_dimension: np.ndarray  # [turns, latent]; no columns where the KL has no closed form
    posterior: Any = None  # without a latent; the arrays by dimension then have no columns

    @classmethod
    def joined(cls, blocks: Any) -> "TurnScores":
        return jax.tree.map(lambda *columns: np.concatenate(columns), *blocks)

    def chosen(self, rows: Any) -> "TurnScores":
        return rows_of(self, rows)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """The latent gain reuses the noise of the first `gain_samples` samples."""

    network: Network
    params: Params
    seed: int
    samples: int
    gain_samples: int = 0
    on_tokens: Callable[[int], object] | None = None

    def score_answers(self, corpus: TokenCorpus, answers: Answers) -> TurnScores:
        network, params, (turns, situation, encoded, identity) = self.network, self.params, answers
        is_reply, tokens, zeros = corpus.turn_numbers[turns] > 0, corpus.turn_lengths[turns], np.zeros(len(turns))
        if not network.config.has_latent:
            nats, none = (
                network.decode(params, corpus, turns, situation, None, self.on_tokens),
                np.zeros((len(turns), 0)),
            )
            return TurnScores(is_reply, tokens, nats, zeros, zeros, nats, nats, zeros, none, none, none)
        prior, posterior, moments, kls = network.latents(params, situation, encoded)

        def draw_and_decode(proposal: Distribution, count: int) -> np.ndarray:
            """[2, count, turns]: each draw's reconstruction loss, and its log q(z) - log p(z | context)."""
            results = np.zeros((2, count * len(turns)))
            for start in range(0, results.shape[1], MOST_DRAWS):
                draws = np.arange(start, min(start + MOST_DRAWS, results.shape[1]))
                sample, each = np.divmod(draws, len(turns))
                sources = rows_of((proposal, prior), each)
                z, results[1, draws] = network.draw(params, sources, self.seed, np.c_[identity[each], sample])
                results[0, draws] = network.decode(
                    params, corpus, turns[each], rows_of(situation, each), z, self.on_tokens
                )
            return results.reshape(2, count, len(turns))

        reconstruction, log_ratio = draw_and_decode(posterior, self.samples)
        is_exact, under_prior = kls.shape[1] > 0, draw_and_decode(prior, self.gain_samples)[0]
        kl = kls.sum(axis=1, dtype=float) if is_exact else log_ratio.mean(0)
        return TurnScores(
            is_reply=is_reply,
            tokens=tokens,
            reconstruction=reconstruction.mean(0),
            kl=kl,
            conversation_kl=zeros,
            weighted=importance_weighted_nats(reconstruction, log_ratio),
            first_bound=reconstruction[0] + (kl if is_exact else log_ratio[0]),
            latent_gain=(under_prior - reconstruction[: self.gain_samples]).sum(0) / max(self.gain_samples, 1),
            mean_shift=np.asarray(moments.posterior_mean - moments.prior_mean, float),
            posterior_mean=moments.posterior_mean,
            kl_by_dimension=kls,
            posterior=posterior,
        )
