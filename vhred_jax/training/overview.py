"""What the start of training tells the user about the data."""

import logging

import numpy as np

from vhred_jax.config import SPLITS, Config
from vhred_jax.corpus.splits import Splits
from vhred_jax.corpus.tokenizers import UNKNOWN, Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus

log = logging.getLogger(__name__)


def describe_data(config: Config, splits: Splits, tokenizer: Tokenizer, corpus: TokenCorpus) -> None:
    log.info("Dialogues: %s.", ", ".join(f"{len(splits[split]):,} {split}" for split in SPLITS))
    tokens = int(corpus.turn_lengths.sum())
    log.info(
        "Training text: %s turns, %s tokens of %s %s types, %.1f%% unknown.",
        *(f"{count:,}" for count in (len(corpus.turn_lengths), tokens, tokenizer.size)),
        config.tokenizer,
        100 * np.count_nonzero(corpus.tokens == UNKNOWN) / tokens,
    )
    excess = np.maximum(corpus.turn_lengths - config.max_turn_tokens, 0)
    if excess.any():
        log.info(
            "Training shortens %s turns to --max_turn_tokens=%d, which costs %s tokens (%.1f%%). Scoring does not.",
            f"{np.count_nonzero(excess):,}",
            config.max_turn_tokens,
            f"{excess.sum():,}",
            100 * excess.sum() / tokens,
        )
    for split, count in splits.overlap().items():
        if count:
            log.warning("%s of the %s %s dialogues are also in the training split.", count, len(splits[split]), split)
    if not splits.validation:
        log.warning("The corpus is too small to hold out a dialogue, so there is no validation or early stopping.")
