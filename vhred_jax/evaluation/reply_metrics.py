"""Every metric of generated replies, for our models and for any other system's output."""

import re
from typing import Any, NamedTuple

import numpy as np

from vhred_jax.corpus.lexicon import Lexicon
from vhred_jax.corpus.vectors import WordVectors
from vhred_jax.corpus.words import composed, words_of
from vhred_jax.evaluation import bleu, diversity
from vhred_jax.evaluation.embeddings import EMBEDDING_METRICS, Embedder
from vhred_jax.evaluation.estimates import Aggregator, Statistic

# What other systems leave in their output, to end a turn, to fill a batch or to colour a terminal.
_MARKER = re.compile(r"__eo[utd]__|</?s>|</d>|<[bes]os>|<pad>|<\|endoftext\|>|\x00|\x1b\[[\d;]*m", re.IGNORECASE)


class WordData(NamedTuple):
    """The word frequencies and word vectors that replies are measured with."""

    lexicon: Lexicon
    lexicon_origin: str  # the text that it is from, for the user
    vectors: WordVectors

    @classmethod
    def of(cls, lexicon: Lexicon, origin: str, vectors: WordVectors | None) -> "WordData":
        return cls(lexicon, origin, vectors or lexicon.vectors(f"fitted on {origin}"))


def cleaned(text: str) -> str:
    """The text as it is measured: without markers such as `__eou__`, and with one spelling of each accent."""
    return " ".join(_MARKER.sub(" ", composed(text)).split())


def cleaned_references(references: list[str]) -> list[str]:
    """An empty one only pads a list, and is dropped."""
    return list(filter(None, map(cleaned, references)))


def reply_statistics(
    by_context: Aggregator, replies: list[list[str]], references: list[list[str]], word_data: WordData
) -> tuple[dict[str, Any], dict[str, Statistic]]:
    """Each context has one or more replies, and one or more references."""
    replies = [list(map(cleaned, each)) for each in replies]
    references = [cleaned_references(each) or [""] for each in references]
    samples = list(map(len, replies))
    by_context = by_context.given(samples=samples)
    context_of = np.repeat(np.arange(len(replies)), samples)
    by_reply = by_context.chosen(context_of)
    words = [[words_of(reply) for reply in each] for each in replies]
    lowered = [[tuple(map(str.lower, reply)) for reply in each] for each in words]

    first_references = [words_of(each[0]) for each in references]
    in_use = {word for texts in (*words, first_references) for text in texts for word in text}
    embedder = Embedder(word_data.vectors, in_use)
    similarities = np.concatenate(list(map(embedder.similarities, words, first_references)))
    has_reference = ~np.isnan(similarities[:, 0])
    embedded = by_reply.chosen(has_reference).given(vectors=word_data.vectors.sha256)
    corpus_bleu, signature = bleu.corpus_bleu(by_reply, replies, references)
    facts = {
        "samples_per_context": _mean_count(replies),
        "references_per_context": _mean_count(references),
        "vectors": word_data.vectors.origin,
        "word_frequencies": f"of {word_data.lexicon_origin}",
        "bleu_signature": signature,
    }
    return facts, {
        "bleu": corpus_bleu,
        **bleu.multi_reference_statistics(by_context, replies, references),
        **dict(zip(EMBEDDING_METRICS, map(embedded.mean, similarities[has_reference].T), strict=True)),
        **diversity.entropy_statistics(by_reply, lowered, word_data.lexicon),
        **diversity.distinct_statistics(by_context, by_reply, lowered),
    }


def _mean_count(lists: list[list[str]]) -> float:
    mean = sum(map(len, lists)) / len(lists)
    return int(mean) if mean.is_integer() else mean
