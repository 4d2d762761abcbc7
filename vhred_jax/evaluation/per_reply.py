"""Scores and latents reply by reply, for programs."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vhred_jax.config import Scoring
from vhred_jax.corpus.records import Given, checked_record
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.devices.parallel import rows_of
from vhred_jax.errors import UserError
from vhred_jax.evaluation.likelihood import Answers, Scorer
from vhred_jax.inference.network import BLOCK_TURNS
from vhred_jax.inference.programs import Latents
from vhred_jax.runs.trained import TrainedModel


class ReplyScore(NamedTuple):
    tokens: int  # with the end token
    nats: float  # -log p(reply | context): importance-weighted, or exact without a latent
    nats_bound: float  # the negative ELBO
    kl_nats: float


def reply_scores(trained: TrainedModel, dialogues: Iterable[Given], scoring: Scoring) -> list[list[ReplyScore]]:
    """Each given the turns before it alone. For VHCR, that is under the mean of the g that they imply."""
    scorer, found = Scorer(trained.network, trained.device_params, scoring.seed, scoring.importance_samples), []
    for block in _blocks(trained, dialogues):
        chosen, rows = block.replies(scoring.last_turn_only), []
        if chosen.any():
            scores = scorer.score_answers(block, Answers.in_place(trained.read(block), np.flatnonzero(chosen)))
            columns = (scores.tokens, scores.weighted, scores.reconstruction + scores.kl, scores.kl)
            rows = list(map(ReplyScore, *(column.tolist() for column in columns)))
        found += [rows[own] for own in _by_dialogue(block, chosen)]
    return found


def reply_latents(trained: TrainedModel, dialogues: Iterable[Given]) -> list[Latents]:
    config = trained.model.config
    if not config.has_latent:
        raise UserError(f"An {config.model} has no latent.")
    found = []
    for block in _blocks(trained, dialogues):
        chosen, moments = block.replies(), Latents(*np.zeros((4, 0, config.latent_size), np.float32))
        if chosen.any():
            answers = Answers.in_place(trained.read(block), np.flatnonzero(chosen))
            _, _, moments, _ = trained.network.latents(trained.device_params, answers.situation, answers.encoded)
        found += [rows_of(moments, own) for own in _by_dialogue(block, chosen)]
    return found


def _blocks(trained: TrainedModel, dialogues: Iterable[Given]) -> Iterable[TokenCorpus]:
    return trained.tokenized(list(map(checked_record, dialogues))).blocks(BLOCK_TURNS)


def _by_dialogue(block: TokenCorpus, chosen: np.ndarray) -> Iterable[slice]:
    """Each dialogue's part of the chosen turns."""
    return itertools.starmap(slice, itertools.pairwise(bounds_of(chosen)[block.dialogue_bounds].tolist()))
