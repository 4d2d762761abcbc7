"""Metrics that need no reference: length, entropy, distinct n-grams and repetition."""

import collections
import itertools
import math
from collections.abc import Sequence

import numpy as np

from vhred_jax.corpus.lexicon import Lexicon
from vhred_jax.evaluation.estimates import Aggregator, Statistic

Words = tuple[str, ...]
_REPEATED_RUN = 3


def ngrams(words: Sequence[str], size: int) -> list[Words]:
    return list(zip(*(words[start:] for start in range(size)), strict=False))


def entropy_statistics(by_reply: Aggregator, replies: list[list[Words]], lexicon: Lexicon) -> dict[str, Statistic]:
    flat, total = list(itertools.chain.from_iterable(replies)), max(lexicon.total, 1)
    lengths = list(map(len, flat))
    bits = [sum(math.log2(total / lexicon.counts.get(word, 1)) for word in reply) for reply in flat]
    weighed = by_reply.given(frequencies=lexicon.counts_sha256)
    return {
        "length_words": by_reply.mean(lengths),
        "entropy_bits_per_word": weighed.mean(bits, lengths),
        "entropy_bits_per_reply": weighed.mean(bits),
    }


def distinct_statistics(
    by_context: Aggregator, by_reply: Aggregator, replies: list[list[Words]]
) -> dict[str, Statistic]:
    flat = list(itertools.chain.from_iterable(replies))
    statistics: dict[str, Statistic] = {}
    has_several = np.array([len(each) > 1 for each in replies])
    for size in (1, 2):
        grams = [[ngrams(reply, size) for reply in each] for each in replies]
        of_replies = list(itertools.chain.from_iterable(grams))
        pooled = (list(itertools.chain.from_iterable(each)) for each in itertools.compress(grams, has_several))
        statistics |= {
            f"distinct_{size}": _distinct_in_corpus(by_reply, of_replies),
            f"distinct_{size}_within_reply": by_reply.mean(list(map(_distinct_share, of_replies))),
            f"distinct_{size}_across_samples": by_context.chosen(has_several).mean(list(map(_distinct_share, pooled))),
        }
    ((commonest, _),) = collections.Counter(flat).most_common(1)
    different = np.array([len(set(each)) for each in replies])
    return statistics | {
        "distinct_replies": by_context.chosen(has_several).median(different[has_several]),
        "repetition_rate": by_reply.mean([0 < _distinct_share(ngrams(reply, _REPEATED_RUN)) < 1 for reply in flat]),
        "commonest_reply_share": by_reply.mean([reply == commonest for reply in flat]),
    }


def _distinct_share(grams: list[Words]) -> float:
    return len(set(grams)) / max(len(grams), 1)


def _distinct_in_corpus(by_reply: Aggregator, grams: list[list[Words]]) -> Statistic:
    """Recounting on a resample would take a dialogue drawn twice for repetition, and put the interval far too low.

    So a dialogue is credited with the n-grams that no other has, which is how much leaving it out would lose,
    and the rest are shared out by size. The total is exact.
    """
    only_in: dict[Words, tuple[int, int] | None] = {}  # the dialogue and its first reply to have it
    for reply, (dialogue, own) in enumerate(zip(by_reply.owners.tolist(), grams, strict=True)):
        for gram in own:
            if (first := only_in.setdefault(gram, (dialogue, reply))) and first[0] != dialogue:
                only_in[gram] = None
    exclusive = np.bincount(np.array([first[1] for first in only_in.values() if first], int), minlength=len(grams))
    sizes = np.array(list(map(len, grams)))
    credit = exclusive + (len(only_in) - exclusive.sum()) * sizes / max(sizes.sum(), 1)
    return by_reply.of(lambda distinct, total: distinct / np.maximum(total, 1), credit, sizes)
