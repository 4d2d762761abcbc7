"""Scoring every turn of some dialogues."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import map_rows
from vhred_jax.inference.network import BLOCK_TURNS, Network, Passages
from vhred_jax.model.dialogue import DialogueModel, Params
from vhred_jax.model.latent import Gaussian
from vhred_jax.objective import noise
from vhred_jax.objective.importance import importance_weighted_nats

_ROWS_PER_CALL = 1024
_MOST_PASSAGES = 32_768  # turns times samples decoded together; bounds memory


class TurnScores(NamedTuple):
    """One entry per scored turn, in the corpus's order. Costs are in nats."""

    is_reply: np.ndarray  # False for a dialogue's first turn
    tokens: np.ndarray
    reconstruction: np.ndarray  # R: -log p(turn | context, z), averaged over z from the posterior
    kl: np.ndarray  # K
    weighted: np.ndarray  # the importance-weighted estimate of -log p(turn | context)
    latent_gain: np.ndarray  # how much R grows when z comes from the prior
    mean_shift: np.ndarray  # [turns, latent] posterior mean less prior mean


class Scorer:
    """Compiled once, for any weights."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._latents, self._draw = network.compiled(_latents), network.compiled(_draw)

    def passes(self, samples: int, gain_samples: int) -> int:
        """How many times `score` decodes each turn."""
        return samples + gain_samples if self._network.config.has_latent else 1

    def score(
        self,
        params: Params,
        corpus: TokenCorpus,
        seed: int,
        samples: int,
        gain_samples: int = 0,
        on_tokens: Callable[[int], None] | None = None,
    ) -> Iterator[TurnScores]:
        """Scores block by block. The latent gain reuses the noise of the first `gain_samples` samples."""
        config = self._network.config
        for block in map(self._network.model.view_of, corpus.blocks(BLOCK_TURNS)):
            turns = np.flatnonzero(block.turn_numbers > 0)
            is_reply = block.turn_numbers[turns] > config.decodes_first_turn
            if config.has_latent:
                costs = self._sampled_costs(params, block, turns, seed, samples, gain_samples, on_tokens)
            else:
                costs = self._exact_costs(params, block, turns, on_tokens)
            scores = TurnScores(is_reply, block.turn_lengths[turns], *costs)
            yield TurnScores(*(column[is_reply | config.score_first_turn] for column in scores))

    def _exact_costs(
        self, params: Params, block: TokenCorpus, turns: np.ndarray, on_tokens: Callable[[int], None] | None
    ) -> tuple[np.ndarray, ...]:
        network = self._network
        if network.config.has_context:
            passages = Passages(turns, turns + 1, network.read(params, block)[1][turns - 1])
        else:
            passages = network.dialogues_as_passages(block)
        nats, _ = network.decode(params, block, passages, on_tokens)
        return nats, np.zeros_like(nats), nats, np.zeros_like(nats), np.zeros((len(nats), 0))

    def _sampled_costs(
        self,
        params: Params,
        block: TokenCorpus,
        turns: np.ndarray,
        seed: int,
        samples: int,
        gain_samples: int,
        on_tokens: Callable[[int], None] | None,
    ) -> tuple[np.ndarray, ...]:
        encoded, contexts = self._network.read(params, block)
        context, identity = contexts[turns - 1], block.history_checksums()[turns]
        prior, posterior, kl = map_rows(self._latents, params, (context, encoded[turns]), _ROWS_PER_CALL)

        def draw_and_decode(proposal: Gaussian, count: int) -> np.ndarray:
            """[2, count, turns]: each draw's reconstruction loss, and its log q(z) - log p(z | context)."""
            results = np.zeros((2, count * len(turns)))
            for start in range(0, results.shape[1], _MOST_PASSAGES):
                draws = np.arange(start, min(start + _MOST_PASSAGES, results.shape[1]))
                sample, each = np.divmod(draws, len(turns))
                rows = jax.tree.map(lambda column, at=each: column[at], (proposal, prior, identity))
                seeds = np.full(len(draws), seed, np.uint32)
                z, results[1, draws] = map_rows(self._draw, params, (*rows, seeds, sample), _ROWS_PER_CALL)
                passages = Passages(turns[each], turns[each] + 1, context[each], z)
                results[0, draws], _ = self._network.decode(params, block, passages, on_tokens)
            return results.reshape(2, count, len(turns))

        reconstruction, log_ratio = draw_and_decode(posterior, samples)
        gain = (draw_and_decode(prior, gain_samples)[0] - reconstruction[:gain_samples]).sum(0) / max(gain_samples, 1)
        weighted = importance_weighted_nats(reconstruction, log_ratio)
        return reconstruction.mean(0), kl.astype(float), weighted, gain, (posterior.mean - prior.mean).astype(float)


def _latents(model: DialogueModel, rows: Any) -> tuple[Gaussian, Gaussian, jax.Array]:
    prior, posterior = model.latents(*rows)
    return prior, posterior, posterior.kl_to(prior)


def _draw(model: DialogueModel, rows: Any) -> tuple[jax.Array, jax.Array]:
    proposal, prior, identity, seeds, sample = rows
    keys = noise.fold(noise.root_key(seeds[0]), identity, sample)
    z = proposal.sample(noise.latent_noise(keys, model.config.latent_size))
    return z, proposal.log_density(z) - prior.log_density(z)
