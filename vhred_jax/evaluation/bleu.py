"""Corpus BLEU by sacrebleu, and the precision and recall of sentence BLEU over several references and samples."""

import collections
import math
import re
from typing import NamedTuple

import numpy as np

from vhred_jax.corpus.words import has_unspaced_script, with_spaces, words_of
from vhred_jax.evaluation.diversity import Words, ngrams
from vhred_jax.evaluation.estimates import Aggregator, Statistic

_ORDERS = (1, 2, 3)
_STRAY_CAPITALS = 0.05
_PARTED_CLITIC = re.compile(r"(?<=\w) (?:(n't)|(') ?(s|t|m|d|re|ve|ll))\b")


def corpus_bleu(by_reply: Aggregator, replies: list[list[str]], references: list[list[str]]) -> tuple[Statistic, str]:
    """With sacrebleu's defaults, from 0 to 100, and its signature. Each sample is a segment.

    Several references with hardly a capital among them were normalised by their makers, so the replies are too.
    Chinese and Japanese go by the character.
    """
    from sacrebleu.metrics.bleu import BLEU

    has_capital = [text != text.lower() for each in references for text in each]
    is_normalised = len(has_capital) > len(references) and sum(has_capital) < _STRAY_CAPITALS * len(has_capital)
    if is_normalised:
        replies, references = ([list(map(_normalised, each)) for each in side] for side in (replies, references))
    is_unspaced = [has_unspaced_script(text) for each in references for text in each]
    if any(is_unspaced):  # sacrebleu's `zh` is what papers on Chinese report, but it leaves kana together
        replies, references = ([list(map(with_spaces, each)) for each in side] for side in (replies, references))
    tokenizer = "zh" if 2 * sum(is_unspaced) > len(is_unspaced) else "13a"
    # `force` only silences its advice against tokenised text.
    metric = BLEU(lowercase=is_normalised, force=True, tokenize=tokenizer)
    segments = [
        metric.corpus_score([reply], [[each] for each in given])
        for own, given in zip(replies, references, strict=True)
        for reply in own
    ]
    sizes, order = set(map(len, references)), metric.max_ngram_order
    metric.num_refs = sizes.pop() if len(sizes) == 1 else -1  # "var" in the signature

    def of_totals(*columns: np.ndarray) -> np.ndarray:
        rows = np.rint(columns).astype(int).T.tolist()
        return np.array(
            [
                metric.compute_bleu(row[:order], row[order:-2], row[-2], row[-1], metric.smooth_method).score
                for row in rows
            ]
        )

    columns = np.array([[*each.counts, *each.totals, each.sys_len, each.ref_len] for each in segments]).T
    signature = str(metric.get_signature())
    if is_normalised:
        signature += "|clitics:joined"
    if any(is_unspaced):
        signature += "|cjk:characters"
    return by_reply.given(signature=signature).of(of_totals, *columns), signature


def multi_reference_statistics(
    by_context: Aggregator, replies: list[list[str]], references: list[list[str]]
) -> dict[str, Statistic]:
    precision, recall = np.zeros((2, len(replies)))
    for context, (own, given) in enumerate(zip(replies, references, strict=True)):
        counted = list(map(_Counted.of, given))
        scores = [[_sentence_bleu(reply, each) for each in counted] for reply in map(_Counted.of, own)]
        precision[context] = sum(map(max, scores)) / len(own)
        recall[context] = sum(map(max, zip(*scores, strict=True))) / len(given)

    def harmonic_mean(precision: np.ndarray, recall: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        return 2 * precision * recall / np.maximum(precision + recall, 1e-300) / contexts

    return {
        "multi_bleu_precision": by_context.mean(precision),
        "multi_bleu_recall": by_context.mean(recall),
        "multi_bleu_f1": by_context.of(harmonic_mean, precision, recall, 1.0),
    }


class _Counted(NamedTuple):
    length: int
    grams: list[collections.Counter[Words]]  # for each order

    @classmethod
    def of(cls, text: str) -> "_Counted":
        words = words_of(_normalised(text))
        return cls(len(words), [collections.Counter(ngrams(words, order)) for order in _ORDERS])


def _normalised(text: str) -> str:
    """Corpora differ in case and in how they write `don't`, even between a turn and its other references."""
    return _PARTED_CLITIC.sub(r"\1\2\3", " ".join(text.lower().replace("\u2019", "'").split()))


def _sentence_bleu(reply: _Counted, reference: _Counted) -> float:
    """Up to trigrams, with one added above and below the precisions of bigrams and trigrams."""
    if not reply.length:
        return 0.0
    product = 1.0
    for order, ours, theirs in zip(_ORDERS, reply.grams, reference.grams, strict=True):
        matches = sum(min(ours[gram], theirs[gram]) for gram in ours.keys() & theirs.keys())
        product *= (matches + (order > 1)) / (max(reply.length - order + 1, 0) + (order > 1))
    return math.exp(min(0, 1 - reference.length / reply.length)) * product ** (1 / len(_ORDERS))
