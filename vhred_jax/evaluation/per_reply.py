"""Scores and latents reply by reply, for programs."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vhred_jax.config import Scoring
from vhred_jax.corpus.records import checked_dialogue
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.errors import UserError
from vhred_jax.evaluation.likelihood import Answers
from vhred_jax.inference.network import BLOCK_TURNS
from vhred_jax.runs.trained import TrainedModel


class ReplyScore(NamedTuple):
    tokens: int  # with the end token
    nats: float  # -log p(reply | context): importance-weighted, or exact without a latent
    nats_bound: float  # the negative ELBO
    kl_nats: float


class Latents(NamedTuple):
    """Each is [replies, latent]."""

    prior_mean: np.ndarray
    prior_variance: np.ndarray
    posterior_mean: np.ndarray
    posterior_variance: np.ndarray


def reply_scores(trained: TrainedModel, dialogues: Iterable[Sequence[str]], scoring: Scoring) -> list[list[ReplyScore]]:
    found = []
    for block in _blocks(trained, dialogues):
        chosen, rows = block.replies(scoring.last_turn_only), []
        if chosen.any():
            answers = Answers.in_place(block, trained.network.read(trained.device_params, block)).chosen(chosen)
            scores = trained.scorer.score_answers(
                trained.device_params, block, answers, scoring.seed, scoring.importance_samples
            )
            columns = (scores.tokens, scores.weighted, scores.reconstruction + scores.kl, scores.kl)
            rows = list(map(ReplyScore, *(column.tolist() for column in columns)))
        found += [rows[own] for own in _by_dialogue(block, chosen)]
    return found


def reply_latents(trained: TrainedModel, dialogues: Iterable[Sequence[str]]) -> list[Latents]:
    config, params = trained.model.config, trained.device_params
    if not config.has_latent:
        raise UserError(f"An {config.model} has no latent.")
    found = []
    for block in _blocks(trained, dialogues):
        chosen, columns = block.replies(), [np.zeros((0, config.latent_size), np.float32)] * len(Latents._fields)
        if chosen.any():
            history = trained.network.read(params, block)
            prior, posterior, _ = trained.network.latents(params, history.before[chosen], history.encoded[chosen])
            columns = list(map(np.asarray, (*prior, *posterior)))
        found += [Latents(*(column[own] for column in columns)) for own in _by_dialogue(block, chosen)]
    return found


def _blocks(trained: TrainedModel, dialogues: Iterable[Sequence[str]]) -> Iterable[TokenCorpus]:
    return TokenCorpus.from_text(list(map(checked_dialogue, dialogues)), trained.tokenizer).blocks(BLOCK_TURNS)


def _by_dialogue(block: TokenCorpus, chosen: np.ndarray) -> Iterable[slice]:
    """Each dialogue's part of the chosen turns."""
    return itertools.starmap(slice, itertools.pairwise(bounds_of(chosen)[block.dialogue_bounds].tolist()))
