"""Scoring replies: the model's forward pass under many draws of its latents, reduced to a likelihood."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.arrays import Array, Params, PyTree
from vhred_jax.batching.batch import Batch, Identity
from vhred_jax.batching.queries import Queries
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import fetched
from vhred_jax.devices.runner import Runner, joined
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model.base import BaseModel
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.noise import root_key
from vhred_jax.objective.importance import ImportanceWeights


class TurnScores(NamedTuple):
    """One entry per scored turn. Costs are in nats. Without a latent, the arrays by dimension have no columns."""

    is_reply: np.ndarray  # False for a dialogue's first turn
    tokens: np.ndarray
    reconstruction: np.ndarray  # R: -log p(turn | context, z), averaged over z from the posterior
    kl: np.ndarray  # K
    conversation_kl: np.ndarray  # the part of K that is for VHCR's g
    label_kl: np.ndarray  # the part of K that is for the labels
    weighted: np.ndarray  # the importance-weighted estimate of -log p(turn | context)
    first_bound: np.ndarray  # R + K under the first draw of z alone
    latent_gain: np.ndarray  # how much R grows when z comes from the prior
    mean_shift: Annotated[np.ndarray, "turns latent"]  # posterior mean less prior mean
    posterior_mean: Annotated[np.ndarray, "turns latent"]
    kl_by_dimension: Annotated[np.ndarray, "turns latent"]  # no columns where the KL has no closed form
    posterior: Distribution | None = None

    @classmethod
    def joined(cls, blocks: Iterable["TurnScores"]) -> "TurnScores":
        return joined(list(blocks))

    @property
    def latent_kl(self) -> np.ndarray:
        return self.kl - self.label_kl

    def chosen(self, rows: np.ndarray | slice) -> "TurnScores":
        return rows_of(self, rows)


class Draws(NamedTuple):
    """Those of one pass over a batch."""

    seed: Annotated[Array, ""]
    number: Annotated[Array, "samples"]
    from_prior: Annotated[Array, "samples"]


class _Costs(NamedTuple):
    reconstruction: Annotated[Array, "samples replies"]
    kl: Annotated[Array, "samples replies"]
    log_ratio: Annotated[Array, "samples replies"]
    label_kl: Annotated[Array, "samples replies"] | None


class _Latent(NamedTuple):
    """Under a pass's first draw."""

    conversation_kl: Array
    mean_shift: Array
    posterior_mean: Array
    kl_by_dimension: Array
    posterior: Distribution | None


def score_batch(model: BaseModel, params: Params, shard: tuple[Batch, Draws], draws_g: bool) -> tuple[_Costs, _Latent]:
    """The forward pass, vmapped over the draws. What does not depend on a draw, such as the encoder, runs once."""
    batch, draws = shard

    def forward(number: jax.Array, from_prior: jax.Array) -> tuple[_Costs, _Latent]:
        def numbered(identity: Identity) -> Identity:
            return (identity[0], jnp.full_like(identity[1], number), *identity[2:])

        own = batch._replace(identity=numbered(batch.identity))
        if draws_g and (of_g := batch.conversations):
            own = own._replace(conversations=of_g._replace(identity=numbered(of_g.identity)))
        terms: PyTree = model.apply({"params": params}, own, root_key(draws.seed), from_prior=from_prior)
        nothing = jnp.zeros((len(terms.kl), 0))
        latent = _Latent(
            conversation_kl=(terms.conversation.kl_by_dimension if terms.conversation else nothing).sum(axis=1),
            mean_shift=nothing if terms.z is None else terms.posterior.mean - terms.prior.mean,
            posterior_mean=nothing if terms.z is None else terms.posterior.mean,
            kl_by_dimension=nothing if terms.kl_by_dimension is None else terms.kl_by_dimension,
            posterior=terms.posterior,
        )
        label_kl = terms.labels.kl if terms.labels else None
        return _Costs(terms.reconstruction, terms.kl, terms.log_ratio, label_kl), latent

    if len(draws.number) == 1:
        costs, latent = forward(draws.number[0], draws.from_prior[0])
        return rows_of(costs, np.newaxis), latent  # type: ignore[arg-type]
    costs, latent = jax.vmap(forward)(draws.number, draws.from_prior)  # type: ignore[arg-type]
    return costs, rows_of(latent, 0)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """The latent gain reuses the noise of the first `gain_samples` samples."""

    runner: Runner
    seed: int
    samples: int
    gain_samples: int = 0
    on_tokens: Callable[[int], object] | None = None
    given_labels: bool = False  # score p(reply | context, its true labels), where otherwise they are weighted out

    def score(self, corpus: TokenCorpus, queries: Queries, whole_dialogues: bool = False) -> TurnScores:
        """Each reply given the turns before it alone. For VHCR, that is under the mean of the g that they imply.

        With `whole_dialogues`, VHCR draws g given all of a dialogue's queries, and its costs are sums from the
        dialogue's start, since only those can be weighted.
        """
        runner, passes = self.runner, self.passes()
        if self.given_labels:
            queries = queries._replace(labels=corpus.turn_labels[queries.turn])
        batcher = runner.batcher(True, len(passes[0].number), None if whole_dialogues else 0.0)
        on_devices = [runner.dealt([each]) for each in passes]

        def started() -> Iterator[tuple[tuple[list[slice], int], PyTree]]:
            for batches in batcher.rounds(corpus, queries, len(runner.devices)):
                chunks, shards = [chunk for chunk, _ in batches], runner.dealt([batch for _, batch in batches])
                for number, draws in enumerate(on_devices):
                    costs, latent = runner.run(score_batch, (shards, draws), whole_dialogues)
                    yield (chunks, number), (costs, None if number else latent)

        found = []
        for chunks, results in itertools.groupby(fetched(started()), lambda each: each[0][0]):
            sums = [_Sums(self, corpus, queries.chosen(chunk), whole_dialogues) for chunk in chunks]
            for (_, number), (costs, latent) in results:
                for device, own in enumerate(sums):
                    own.add(passes[number], *rows_of((costs, latent), device))
            found += [each.scores() for each in sums]
        return TurnScores.joined(found)

    def passes(self) -> list[Draws]:
        """All the draws, in passes of one size. Spare places have the number -1."""
        samples, gain_samples = self.samples, self.gain_samples
        if not self.runner.config.has_latent:
            draws_labels = self.runner.model.label_sizes and not self.given_labels
            samples, gain_samples = samples if draws_labels else 1, 0
        count = -(-(samples + gain_samples) // self.runner.tuning.samples_at_once)
        spare = np.full(-(samples + gain_samples) % count, -1)
        number = np.concatenate([np.arange(samples), np.arange(gain_samples), spare], dtype=np.int32).reshape(count, -1)
        from_prior = np.arange(number.size).reshape(count, -1) >= samples
        return [Draws(np.array(self.seed, np.uint32), *each) for each in zip(number, from_prior, strict=True)]


class _Sums:
    """Of one batch's costs, over the passes so far."""

    def __init__(self, scorer: Scorer, corpus: TokenCorpus, queries: Queries, whole_dialogues: bool) -> None:
        self._scorer, self._queries, self._whole_dialogues = scorer, queries, whole_dialogues
        self._tokens, self._is_reply = corpus.turn_lengths[queries.turn], queries.turns_before > 0
        self._reconstruction, self._kl, self._label_kl, self._gain = np.zeros((4, len(self._tokens)))
        self._weights = ImportanceWeights()

    def add(self, draws: Draws, costs: _Costs, latent: _Latent | None) -> None:
        scorer, replies = self._scorer, slice(len(self._tokens))
        reconstruction, kl, log_ratio = (np.asarray(each[:, replies], float) for each in costs[:3])
        if costs.label_kl is not None:
            label_kl = np.asarray(costs.label_kl[:, replies], float)
            if scorer.given_labels:
                kl, log_ratio = kl - label_kl, log_ratio - label_kl
            else:
                self._label_kl += label_kl[~draws.from_prior].sum(axis=0)
        if latent is not None:
            self._latent, self._first_bound = rows_of(latent, replies), reconstruction[0] + kl[0]
        own, is_used = ~draws.from_prior, draws.number >= 0
        self._reconstruction += reconstruction[own].sum(axis=0)
        self._kl += kl[own].sum(axis=0)
        if own.any():
            self._weights.add(self._running(reconstruction[own] + log_ratio[own]))
        if scorer.runner.config.has_latent:
            self._gain += reconstruction[~own & is_used].sum(axis=0)
            self._gain -= reconstruction[own & (draws.number < scorer.gain_samples)].sum(axis=0)
        if scorer.on_tokens:
            scorer.on_tokens(int(is_used.sum() * self._tokens.sum()))

    def scores(self) -> TurnScores:
        latent, samples = self._latent, self._weights.samples
        return TurnScores(
            is_reply=self._is_reply,
            tokens=self._tokens,
            reconstruction=self._running(self._reconstruction / samples),
            kl=self._running(self._kl / samples),
            conversation_kl=self._running(latent.conversation_kl.astype(float)),
            label_kl=self._running(self._label_kl / samples),
            weighted=self._weights.nats,
            first_bound=self._first_bound,
            latent_gain=self._gain / max(self._scorer.gain_samples, 1),
            mean_shift=latent.mean_shift.astype(float),
            posterior_mean=latent.posterior_mean,
            kl_by_dimension=latent.kl_by_dimension,
            posterior=latent.posterior,
        )

    def _running(self, nats: np.ndarray) -> np.ndarray:
        if not self._whole_dialogues:
            return nats
        totals = np.cumsum(nats, axis=-1)
        return totals - (totals - nats)[..., np.arange(nats.shape[-1]) - self._queries.turns_before]
