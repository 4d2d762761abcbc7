"""All that `vhred evaluate` measures, in one pass over the dialogues. docs/evaluation.md defines each metric."""

import dataclasses
import hashlib
import math
from typing import Any

import jax
import numpy as np

from vhred_jax.config import Decoding, ModelConfig, Scoring
from vhred_jax.corpus.label_classifier import LabelClassifier
from vhred_jax.corpus.tokenizers import UNKNOWN
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.corpus.words import count_words
from vhred_jax.decoding.writer import Writer
from vhred_jax.evaluation import catalog, label_metrics, model_metrics
from vhred_jax.evaluation.estimates import Aggregator, Evaluation, Statistic, estimate, fingerprint
from vhred_jax.evaluation.likelihood import TurnScores
from vhred_jax.evaluation.model_pass import ModelPass
from vhred_jax.evaluation.reply_metrics import WordData, reply_statistics
from vhred_jax.runs.selection import Selection

_VHCR_CAVEAT = "VHCR's likelihoods of replies are estimates and no bounds, so compare its whole_dialogue metrics"


def evaluate(
    writer: Writer,
    selection: Selection,
    scoring: Scoring,
    decoding: Decoding,
    word_data: WordData | None,
    classifier: LabelClassifier | None = None,
) -> Evaluation:
    """On dialogues of two turns or more. Without `word_data`, no replies are generated.

    `classifier` judges whether replies obey their labels.
    """
    trained, records, config = writer.trained, selection.records, writer.trained.model.config
    writer.check(decoding)
    corpus = trained.tokenized(records)
    found = ModelPass(writer, scoring, decoding if word_data else None)
    found.run(corpus, records)

    turns, all_scores = np.flatnonzero(found.scored_in(corpus)), TurnScores.joined(found.scores)
    dialogues = fingerprint([[[" ".join(turn.split()) for turn in each.turns], each.extras] for each in records])
    plain = Aggregator(corpus.turn_dialogues[turns], len(records), {"data": dialogues, "last": scoring.last_turn_only})
    told = []  # each makes it an easier task
    if config.has_speakers and any(map(any, speakers := [each.speaker_names for each in records])):
        plain = plain.given(speakers=fingerprint(speakers))
        told.append("who speaks each turn")
    if config.reads_background and any(backgrounds := [list(each.background) for each in records]):
        plain = plain.given(background=fingerprint(backgrounds))
        told.append("each dialogue's background")
    sampled = plain.given(samples=scoring.importance_samples, seed=scoring.seed)
    tokenizer = hashlib.sha256(trained.tokenizer.to_bytes()).hexdigest()
    replies, scores = turns[all_scores.is_reply], all_scores.chosen(all_scores.is_reply)
    by_reply = sampled.chosen(all_scores.is_reply)
    if config.has_conversation_latent:
        by_reply = by_reply.given(estimator="the dialogue less its beginning")
    by_token, is_unseen = by_reply.given(tokenizer=tokenizer), ~selection.seen[by_reply.owners]
    places = list(zip(by_reply.owners.tolist(), corpus.turn_numbers[replies].tolist(), strict=True))
    texts = [records[dialogue].turns[number] for dialogue, number in places]
    # A model that never learned to open a dialogue has no probability for a whole one.
    in_whole = np.full(len(turns), config.score_first_turn and not scoring.last_turn_only)
    unseen = by_reply.chosen(is_unseen).given(seen=np.flatnonzero(selection.seen).tolist())
    text_facts, text_statistics = _per_unit_of_text(writer, texts, scores, by_reply, unseen, is_unseen)

    facts = {
        "split": selection.split,
        "model": config.model,
        "step": trained.step,
        "parameters": sum(each.size for each in jax.tree.leaves(trained.params)),
        "parameters_sha256": trained.parameters_sha256,
        "importance_samples": scoring.importance_samples if found.draws_samples else None,
        "dialogues": len(records),
        "replies": len(replies),
        "tokens": int(scores.tokens.sum()),
        "unknown_tokens": _unknown_tokens(corpus, replies),
        **text_facts,
        "unseen_dialogues": int((~selection.seen).sum()),
        "unseen_tokens": int(scores.tokens[is_unseen].sum()),
        "whole_dialogue_tokens": int(all_scores.tokens[in_whole].sum()) or None,
        "kl_nats_by_dimension": scores.kl_by_dimension.mean(axis=0, dtype=float).tolist(),
    }
    if config.has_conversation_latent:
        facts["caveat"] = _VHCR_CAVEAT
    if told:
        facts["side_information"] = " and ".join(told)
    whole = sampled.chosen(in_whole).given(tokenizer=tokenizer)
    ranked = dataclasses.replace(sampled, owners=np.flatnonzero([bool(each.distractors) for each in records]))
    statistics = {
        **model_metrics.likelihood_statistics(by_token, scores),
        "reconstruction_nats_per_token": by_token.mean(scores.reconstruction, scores.tokens),
        **text_statistics,
        **model_metrics.likelihood_statistics(unseen.given(tokenizer=tokenizer), scores.chosen(is_unseen), "unseen_"),
        **model_metrics.likelihood_statistics(whole, all_scores.chosen(in_whole), "whole_dialogue_"),
        **model_metrics.latent_statistics(by_reply, scores, scoring.seed),
        "conversation_kl_nats_per_dialogue": _conversation_kl(whole, all_scores.chosen(in_whole), config),
        "shuffled_context_loss_nats_per_reply": by_reply.mean(np.concatenate(found.shuffled)),
        **model_metrics.recall_statistics(ranked, np.array(found.ranks)),
    }
    no_replies = np.arange(0)
    statistics |= dict.fromkeys(catalog.GROUPS["Labels"], by_reply.chosen(no_replies).mean(no_replies))
    if trained.fields.labels:
        statistics["label_kl_nats_per_reply"] = by_reply.given(labels=trained.fields.label_values).mean(scores.label_kl)
        labelled = label_metrics.LabelledReplies(writer, corpus, records, replies, plain.chosen(all_scores.is_reply))
        if found.given_labels:
            given = TurnScores.joined(found.given_labels).chosen(all_scores.is_reply)
            by_labels = by_token.given(labels=labelled.fingerprint)
            statistics |= model_metrics.likelihood_statistics(by_labels, given, "given_labels_")
            statistics |= labelled.prediction_statistics()
        if classifier:
            statistics |= labelled.obedience_statistics(classifier, decoding)
    if word_data:
        references = [records[dialogue].references_for(number) for dialogue, number in places]
        by_context = plain.chosen(all_scores.is_reply).given(decoding=vars(decoding))
        reply_facts, of_replies = reply_statistics(by_context, found.replies, references, word_data)
        facts, statistics = facts | {"decoding": decoding.summary()} | reply_facts, statistics | of_replies
    return Evaluation(facts, estimate(statistics))


def _conversation_kl(by_turn: Aggregator, scores: TurnScores, config: ModelConfig) -> Statistic:
    counted = np.full(len(scores.kl), config.has_conversation_latent)
    return by_turn.chosen(counted).mean(scores.conversation_kl[counted], ~scores.is_reply[counted])


def _per_unit_of_text(
    writer: Writer,
    replies: list[str],
    scores: TurnScores,
    aggregator: Aggregator,
    unseen: Aggregator,
    is_unseen: np.ndarray,
) -> tuple[dict[str, Any], dict[str, Statistic]]:
    """Metrics that compare across tokenisers. A turn's end counts as one word and one character."""
    words = np.array([count_words(reply) + 1 for reply in replies])
    characters = np.array([len(" ".join(reply.split())) + 1 for reply in replies])
    spelling = np.array([writer.trained.tokenizer.spelling_nats(reply) for reply in replies])
    bits = (scores.weighted + spelling) / math.log(2)
    return {"words": int(words.sum()), "characters": int(characters.sum())}, {
        "nats_per_word": aggregator.mean(scores.weighted + spelling, words),
        "bits_per_character": aggregator.mean(bits, characters),
        "unseen_bits_per_character": unseen.mean(bits[is_unseen], characters[is_unseen]),
        "unknown_spelling_nats_per_word": aggregator.mean(spelling, words),
    }


def _unknown_tokens(corpus: TokenCorpus, turns: np.ndarray) -> int:
    so_far, starts = bounds_of(corpus.tokens == UNKNOWN), corpus.turn_starts[turns]
    return int(np.sum(so_far[starts + corpus.turn_lengths[turns] - 1] - so_far[starts]))
