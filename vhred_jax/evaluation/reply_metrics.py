"""Every metric of generated replies, for our models and for any other system's output."""

from typing import Any, NamedTuple

import numpy as np

from vhred_jax.corpus.lexicon import Lexicon, words_of
from vhred_jax.corpus.vectors import WordVectors
from vhred_jax.evaluation import bleu, diversity
from vhred_jax.evaluation.embeddings import EMBEDDING_METRICS, Embedder
from vhred_jax.evaluation.figures import Statistic, Tally


class Yardsticks(NamedTuple):
    lexicon: Lexicon
    lexicon_origin: str  # the text that it is from, for the user
    vectors: WordVectors

    @classmethod
    def of(cls, lexicon: Lexicon, origin: str, vectors: WordVectors | None) -> "Yardsticks":
        return cls(lexicon, origin, vectors or lexicon.vectors(f"fitted on {origin}"))


def reply_statistics(
    by_context: Tally, replies: list[list[str]], references: list[list[str]], yardsticks: Yardsticks
) -> tuple[dict[str, Any], dict[str, Statistic]]:
    """Each context has one or more replies, and one or more references."""
    samples = list(map(len, replies))
    by_context = by_context.given(samples=samples)
    context_of = np.repeat(np.arange(len(replies)), samples)
    by_reply = by_context.chosen(context_of)
    words = [[words_of(reply) for reply in each] for each in replies]
    lowered = [[tuple(map(str.lower, reply)) for reply in each] for each in words]

    embedder = Embedder(yardsticks.vectors)
    similarities = np.concatenate(
        [embedder.similarities(own, words_of(given[0])) for own, given in zip(words, references, strict=True)]
    )
    has_reference = ~np.isnan(similarities[:, 0])
    embedded = by_reply.chosen(has_reference).given(vectors=yardsticks.vectors.sha256)
    corpus_bleu, signature = bleu.corpus_bleu(by_reply, replies, references)
    facts = {
        "samples_per_context": _mean_count(replies),
        "references_per_context": _mean_count(references),
        "vectors": yardsticks.vectors.origin,
        "word_frequencies": f"of {yardsticks.lexicon_origin}",
        "bleu_signature": signature,
    }
    return facts, {
        "bleu": corpus_bleu,
        **bleu.multi_reference_statistics(by_context, replies, references),
        **dict(zip(EMBEDDING_METRICS, map(embedded.mean, similarities[has_reference].T), strict=True)),
        **diversity.entropy_statistics(by_reply, lowered, yardsticks.lexicon),
        **diversity.distinct_statistics(by_context, by_reply, lowered),
    }


def _mean_count(lists: list[list[str]]) -> float:
    mean = sum(map(len, lists)) / len(lists)
    return int(mean) if mean.is_integer() else mean
