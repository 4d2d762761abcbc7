"""How well a model predicts labels, and how often its replies obey them. docs/evaluation.md defines each metric."""

import dataclasses

import numpy as np

from vhred_jax.batching.queries import Queries
from vhred_jax.config import Decoding
from vhred_jax.corpus.label_classifier import LabelClassifier
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.decoding.writer import Writer, identities_of
from vhred_jax.evaluation.estimates import Aggregator, Statistic, fingerprint


class LabelledReplies:
    """Each metric is given for every label, as in `label_accuracy:act`, and under its bare name as their mean."""

    def __init__(
        self, writer: Writer, corpus: TokenCorpus, records: list[Record], replies: np.ndarray, by_reply: Aggregator
    ) -> None:
        """`replies` are turns of the corpus, and the items of `by_reply`."""
        self._writer, self._corpus, self._by_reply = writer, corpus, by_reply
        self._values, self._true = writer.trained.fields.label_values, corpus.turn_labels[replies]
        texts = [turn for record in records for turn in record.turns]
        self._texts = [texts[turn] for turn in replies]
        identity = identities_of((texts[turn - 1] for turn in replies), 0)
        self._unwritten = Queries.of_turns(corpus, replies)._replace(turn=np.full(len(replies), -1), identity=identity)
        self.fingerprint = fingerprint([self._values, self._true.tolist()])

    def prediction_statistics(self) -> dict[str, Statistic]:
        labels = self._writer.trained.runner.read(self._corpus, self._unwritten).context.labels
        assert labels is not None
        found: dict[str, dict[str, Statistic]] = {"label_nats": {}, "label_accuracy": {}, "label_majority_share": {}}
        for (name, values), log_prior, true in zip(self._values.items(), labels.log_prior, self._true.T, strict=True):
            by_reply = self._by_reply.given(values=values, true=fingerprint(true.tolist()))
            found["label_nats"][name] = by_reply.mean(-log_prior[np.arange(len(true)), true])
            found["label_accuracy"][name] = by_reply.mean(log_prior.argmax(axis=1) == true)
            found["label_majority_share"][name] = by_reply.mean(true == 1)
        return {name: each for metric, parts in found.items() for name, each in _with_mean(metric, parts).items()}

    def obedience_statistics(self, classifier: LabelClassifier, decoding: Decoding) -> dict[str, Statistic]:
        """For one label at a time, each context is asked for a value at random. The other labels are drawn."""
        decoding = dataclasses.replace(decoding, label=(), samples=1)
        statistics: dict[str, Statistic] = {}
        for label, (name, values) in enumerate(self._values.items()):
            judged = values[: classifier.weights[label].shape[1]]
            asked = np.random.default_rng(decoding.seed).permutation(len(self._texts)) % len(judged) + 1
            given = self._unwritten.labels.copy()
            given[:, label] = asked
            written = self._writer.replies(self._corpus, self._unwritten._replace(labels=given), decoding)
            by_reply, true = self._by_reply.given(classifier=classifier.sha256(label)), self._true[:, label]
            generated = [own[0].turns[0] for own in written]
            for metric, aggregator, texts, expected in (
                ("label_obedience", by_reply.given(decoding=vars(decoding)), generated, asked),
                ("label_recognition", by_reply.given(true=fingerprint(true.tolist())), self._texts, true),
            ):
                is_found = classifier.classify(texts, label) == expected
                by_value = {
                    value: aggregator.mean(is_found & (expected == number), expected == number)
                    for number, value in enumerate(judged, 1)
                }
                statistics |= _with_mean(f"{metric}:{name}", by_value)
        for metric in ("label_obedience", "label_recognition"):
            statistics |= _with_mean(metric, {name: statistics[f"{metric}:{name}"] for name in self._values})
        return statistics


def _with_mean(metric: str, parts: dict[str, Statistic]) -> dict[str, Statistic]:
    """The parts under their full names, and the mean of those that have something to measure."""
    starts = np.cumsum([0, *(each.by_dialogue.shape[1] for each in parts.values())])

    def mean(*totals: np.ndarray) -> np.ndarray:
        values = np.array([each.of_totals(*totals[starts[n] : starts[n + 1]]) for n, each in enumerate(parts.values())])
        return np.nansum(values, axis=0) / np.sum(~np.isnan(values), axis=0)

    columns = np.concatenate([each.by_dialogue for each in parts.values()], axis=1)
    whole = Statistic(columns, mean, {name: each.depends_on for name, each in parts.items()})
    return {metric: whole} | {f"{metric}:{name}": each for name, each in parts.items()}
