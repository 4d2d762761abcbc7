"""What the start of training tells the user about the tokens, speakers, labels and background."""

import logging

import numpy as np

from vhred_jax.config import Config
from vhred_jax.corpus.tokenizers import UNKNOWN, Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.corpus.turn_fields import TurnFields

log = logging.getLogger(__name__)


def describe_tokens(config: Config, tokenizer: Tokenizer, corpora: dict[str, TokenCorpus], seen: np.ndarray) -> None:
    """`seen` marks the validation dialogues that training has too."""
    counts = {split: corpus.token_counts(tokenizer.size) for split, corpus in corpora.items() if len(corpus)}
    sizes = ", ".join(
        f"{split} {each.sum():,} ({each[UNKNOWN] / each.sum():.1%} unknown)" for split, each in counts.items()
    )
    log.info("Tokens, of %s %s types: %s.", f"{tokenizer.size:,}", config.tokenizer, sizes)
    corpus, tokens = corpora["train"], counts["train"].sum()
    excess = np.maximum(corpus.turn_lengths - config.max_turn_tokens, 0)
    if excess.any():
        log.info(
            "Training shortens %s turns to --max_turn_tokens=%d, which costs %s tokens (%.1f%%). Scoring does not.",
            f"{np.count_nonzero(excess):,}",
            config.max_turn_tokens,
            f"{excess.sum():,}",
            100 * excess.sum() / tokens,
        )
    if not len(seen):
        log.warning("There is no dialogue to validate on, so no early stopping, and the best checkpoint is the last.")
    elif seen.all():
        log.warning("Every validation dialogue is in the training split, so validation cannot show overfitting.")
    elif seen.any():
        log.info("Checkpoints are chosen on the %s validation dialogues that training lacks.", f"{(~seen).sum():,}")


def describe_extras(config: Config, fields: TurnFields, corpora: dict[str, TokenCorpus]) -> None:
    corpora = {split: each for split, each in corpora.items() if len(each)}
    if speakers := fields.speakers.names:
        shares = ", ".join(f"{split} {np.mean(each.turn_speakers > 0):.0%}" for split, each in corpora.items())
        log.info("Turns by the %s speakers that get an embedding: %s.", f"{len(speakers):,}", shares)
    for (name, values), numbers in zip(fields.label_values.items(), corpora["train"].turn_labels.T, strict=True):
        known = f"{np.mean(numbers > 0):.0%}"
        log.info("The label %s has %s values, which cover %s of the training turns.", name, f"{len(values):,}", known)
    if background := corpora["train"].background:
        log.info(
            "Background is read before %s training dialogues. Training shortens %s of them to --max_turn_tokens=%d.",
            f"{np.count_nonzero(background.lengths > 1):,}",
            f"{np.count_nonzero(background.lengths > config.max_turn_tokens):,}",
            config.max_turn_tokens,
        )
