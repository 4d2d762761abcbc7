"""The figures that `vhred evaluate` prints. docs/evaluation.md defines each."""

import math
from typing import Any

import jax
import numpy as np

from vhred_jax.config import Scoring
from vhred_jax.corpus.records import Dialogue
from vhred_jax.corpus.tokenizers import UNKNOWN
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.evaluation.likelihood import Scorer
from vhred_jax.evaluation.sums import Sums, perplexity, sum_scores
from vhred_jax.inference.network import Network
from vhred_jax.runs.checkpoints import digest
from vhred_jax.runs.trained import TrainedModel
from vhred_jax.terminal import progress_bar

_GAIN_SAMPLES = 4  # a mean over thousands of replies needs no more


def evaluate(
    trained: TrainedModel, dialogues: list[Dialogue], scoring: Scoring, seen: np.ndarray | None = None
) -> dict[str, Any]:
    """Likelihood and latent diagnostics on dialogues of two turns or more. `seen` marks those that training had."""
    config = trained.model.config
    seen = np.zeros(len(dialogues), bool) if seen is None else seen
    corpus, scorer = TokenCorpus.from_text(dialogues, trained.tokenizer), Scorer(Network(trained.model))
    samples, gain_samples = scoring.importance_samples, min(scoring.importance_samples, _GAIN_SAMPLES)
    decoded = corpus.turn_lengths[(corpus.turn_numbers > 0) | config.decodes_first_turn].sum()
    with progress_bar("scoring", int(decoded) * scorer.passes(samples, gain_samples), "token") as bar:
        (unseen, unseen_firsts), (known, known_firsts) = (
            sum_scores(
                scorer.score(
                    trained.device_params, corpus.chosen(mask), scoring.seed, samples, gain_samples, bar.update
                )
            )
            for mask in (~seen, seen)
        )

    replies = unseen + known
    whole = replies + unseen_firsts + known_firsts
    return {
        "model": config.model,
        "step": trained.step,
        "parameters": sum(each.size for each in jax.tree.leaves(trained.params)),
        "parameters_sha256": digest(trained.params),
        "importance_samples": samples if config.has_latent else None,
        "dialogues": len(dialogues),
        "replies": replies.turns,
        **_likelihood(replies),
        "reconstruction_nats_per_token": replies.reconstruction / replies.tokens,
        "kl_nats_per_reply": replies.kl / replies.turns,
        "active_units": replies.active_units,
        "latent_gain_nats_per_reply": replies.latent_gain / replies.turns,
        **_per_unit_of_text(trained, dialogues, corpus, replies),
        "unseen_dialogues": int((~seen).sum()),
        **_likelihood(unseen, "unseen_"),
        # A model that never learned to open a dialogue has no probability for a whole one.
        **_likelihood(whole if config.score_first_turn else Sums(), "whole_dialogue_"),
    }


def _likelihood(sums: Sums, prefix: str = "") -> dict[str, Any]:
    """None for each figure where there is nothing to score."""
    weighted, bound = (
        (total / sums.tokens if sums.tokens else 0) for total in (sums.weighted, sums.reconstruction + sums.kl)
    )
    figures = {
        "tokens": sums.tokens,
        "perplexity": perplexity(weighted),
        "perplexity_bound": perplexity(bound),
        "nats_per_token": weighted,
        "nats_per_token_bound": bound,
    }
    return {prefix + name: value if sums.tokens else None for name, value in figures.items()}


def _per_unit_of_text(
    trained: TrainedModel, dialogues: list[Dialogue], corpus: TokenCorpus, sums: Sums
) -> dict[str, Any]:
    """Figures that compare across tokenisers. A turn's end counts as one word and one character."""
    replies = [" ".join(turn.split()) for dialogue in dialogues for turn in dialogue[1:]]
    words = sum(len(reply.split()) + 1 for reply in replies)
    characters = sum(len(reply) + 1 for reply in replies)
    spelling = sum(map(trained.tokenizer.spelling_nats, replies))
    in_reply = np.repeat(corpus.turn_numbers > 0, corpus.turn_lengths - 1)
    return {
        "words": words,
        "characters": characters,
        "unknown_tokens": int(np.sum(corpus.tokens[: len(in_reply)][in_reply] == UNKNOWN)),
        "unknown_spelling_nats_per_word": spelling / words,
        "nats_per_word": (sums.weighted + spelling) / words,
        "bits_per_character": (sums.weighted + spelling) / math.log(2) / characters,
    }
