"""The reply metrics for text from any system. It needs no model and no JAX."""

import logging
from collections.abc import Sequence

import numpy as np

from vhred_jax.config import Reading
from vhred_jax.corpus.chunks import WordChunk
from vhred_jax.corpus.lexicon import Lexicon
from vhred_jax.corpus.prepared import prepare
from vhred_jax.corpus.records import Record, checked_dialogue
from vhred_jax.corpus.vectors import load_vectors
from vhred_jax.errors import UserError
from vhred_jax.evaluation.estimates import Aggregator, Evaluation, estimate, fingerprint
from vhred_jax.evaluation.reply_metrics import WordData, cleaned_references, reply_statistics

log = logging.getLogger(__name__)

Texts = Sequence[str | Sequence[str]]


def score_texts(
    replies: Texts, references: Texts, dialogues: Sequence[int] | None, vectors: str, data: str
) -> Evaluation:
    ours, theirs = _as_lists(replies), _as_lists(references)
    groups = range(len(ours)) if dialogues is None else dialogues
    if not (0 < len(ours) == len(theirs) == len(groups) and all(ours) and all(theirs)):
        raise UserError(
            "Each context needs at least one reply, at least one reference and its dialogue, but these lists have "
            f"{len(ours)}, {len(theirs)} and {len(groups)} entries, or an empty one."
        )
    theirs = list(map(cleaned_references, theirs))
    kept = [context for context, each in enumerate(theirs) if each]
    if not kept:
        raise UserError("Every reference is empty.")
    if len(kept) < len(theirs):
        log.info("Left out: %s contexts with an empty reference.", f"{len(theirs) - len(kept):,}")
    ours, theirs = [ours[context] for context in kept], [theirs[context] for context in kept]
    from_file = load_vectors(vectors) if vectors else None
    if data:
        prepared = prepare(data, Reading())
        prepared.require_replies("train")
        word_data = WordData.of(Lexicon.load(prepared.lexicon_file()), "the training text", from_file)
    else:
        chunk = WordChunk.of([Record(each) for each in theirs])
        lexicon = Lexicon.fit(dict(chunk.word_counts()), [chunk], least_count=1)
        word_data = WordData.of(lexicon, "the references, as no training text was given", from_file)
    distinct, owners = np.unique(np.asarray(groups)[kept], return_inverse=True)
    aggregator = Aggregator(owners, len(distinct), {"data": fingerprint([theirs, owners.tolist()])})
    facts, statistics = reply_statistics(aggregator, ours, theirs, word_data)
    return Evaluation({"dialogues": len(distinct), "contexts": len(ours)} | facts, estimate(statistics))


def _as_lists(texts: Texts) -> list[list[str]]:
    if isinstance(texts, str):
        raise UserError("Replies and references are lists with an entry for each context, not one string.")
    return [checked_dialogue([each] if isinstance(each, str) else each) for each in texts]
