"""Scores and latents reply by reply, for programs."""

import itertools
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np

from vhred_jax.batching.queries import Queries
from vhred_jax.config import Scoring
from vhred_jax.corpus.records import Given, checked_record
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.errors import UserError
from vhred_jax.evaluation.dialogues import require_short_dialogues
from vhred_jax.evaluation.likelihood import Scorer
from vhred_jax.kernels.rows import rows_of
from vhred_jax.runs.trained import TrainedModel


class ReplyScore(NamedTuple):
    tokens: int  # with the end token
    nats: float  # -log p(reply | context): importance-weighted, or exact without a latent
    nats_bound: float  # the negative ELBO
    kl_nats: float  # of z


class Latents(NamedTuple):
    prior_mean: Annotated[np.ndarray, "replies latent"]
    prior_variance: Annotated[np.ndarray, "replies latent"]
    posterior_mean: Annotated[np.ndarray, "replies latent"]
    posterior_variance: Annotated[np.ndarray, "replies latent"]


def reply_scores(trained: TrainedModel, dialogues: Iterable[Given], scoring: Scoring) -> list[list[ReplyScore]]:
    """Each given the turns before it alone. For VHCR, that is under the mean of the g that they imply."""
    (corpus, chosen), rows = _replies(trained, dialogues, scoring.last_turn_only), []
    if chosen.any():
        scorer = Scorer(trained.runner, scoring.seed, scoring.importance_samples)
        scores = scorer.score(corpus, Queries.of_turns(corpus, np.flatnonzero(chosen)))
        columns = (scores.tokens, scores.weighted, scores.reconstruction + scores.kl, scores.latent_kl)
        rows = list(map(ReplyScore, *(column.tolist() for column in columns)))
    return [rows[own] for own in _by_dialogue(corpus, chosen)]


def reply_latents(trained: TrainedModel, dialogues: Iterable[Given]) -> list[Latents]:
    config = trained.model.config
    if not config.has_latent:
        raise UserError(f"An {config.model} has no latent.")
    corpus, chosen = _replies(trained, dialogues, last_turn_only=False)
    moments = Latents(*np.zeros((4, 0, config.latent_size), np.float32))
    if chosen.any():
        _, *both = trained.runner.read(corpus, Queries.of_turns(corpus, np.flatnonzero(chosen)))
        moments = Latents(*(np.asarray(getattr(each, name)) for each in both for name in ("mean", "variance")))
    return [rows_of(moments, own) for own in _by_dialogue(corpus, chosen)]


def _replies(trained: TrainedModel, dialogues: Iterable[Given], last_turn_only: bool) -> tuple[TokenCorpus, np.ndarray]:
    corpus = trained.tokenized(list(map(checked_record, dialogues)))
    require_short_dialogues(trained.model.config, corpus, last_turn_only)
    return corpus, corpus.replies(last_turn_only)


def _by_dialogue(corpus: TokenCorpus, chosen: np.ndarray) -> Iterable[slice]:
    """Each dialogue's part of the chosen turns."""
    return itertools.starmap(slice, itertools.pairwise(bounds_of(chosen)[corpus.dialogue_bounds].tolist()))
