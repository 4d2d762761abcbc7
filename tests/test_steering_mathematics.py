"""Labels, background and reranking, against the float64 reference."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from tests.reference import Reference
from tests.support import TOKENIZER, letters, random_model, writer_of
from vhred_jax.batching.padding import pad_dialogues
from vhred_jax.config import Decoding, Scoring
from vhred_jax.corpus.records import Record
from vhred_jax.decoding.conversation import Conversation
from vhred_jax.decoding.generate import generate
from vhred_jax.evaluation.evaluate import evaluate
from vhred_jax.evaluation.per_reply import reply_scores
from vhred_jax.model.noise import root_key
from vhred_jax.runs.selection import Selection

LABELS = {"act": ["ask", "tell"], "mood": ["glad", "sad", "cross"]}
SIZES = (3, 4)  # with the class for all other values
DRAWS = 8000
EVERY_CHOICE = list(itertools.product(*map(range, SIZES)))
RECORD = Record(
    ["a b", "c d e", "f"],
    labels={"act": ["ask", "tell", "ask"], "mood": ["sad", "odd", "glad"]},
    background=["g h", "i"],
)
NUMBERS = [(1, 2), (2, 0), (1, 1)]
TURNS, (BACKGROUND,) = TOKENIZER.encode(RECORD.turns), TOKENIZER.encode(["g h i"])


@pytest.fixture(scope="module")
def hred():
    model, params = random_model(model="hred", attention_tokens=7, label_sizes=SIZES, scale=0.4)
    for label in ("labels_0", "labels_1"):  # a proposal that is sure and wrong would need far more draws
        params[label]["proposal"]["kernel"] *= 0.3
    return writer_of(model, params, labels=LABELS), Reference(model.config, params)


def last_turn(reference, turns, labels, background=BACKGROUND):
    return reference.score(turns, labels=[labels] * len(turns), background=background)[-1]


def test_labels_are_weighted_out_as_exhaustive_summation_does(hred):
    writer, reference = hred
    (single,), (many,) = (reply_scores(writer.trained, [RECORD], Scoring(draws)) for draws in (1, DRAWS))
    for turns, one, score in zip((TURNS[:2], TURNS), single, many, strict=True):
        costs = [last_turn(reference, turns, each) for each in EVERY_CHOICE]
        log_joint = np.array([-each.reconstruction - each.label_nats for each in costs])
        log_q = np.array([-each.proposal_nats for each in costs])
        standard_error = np.sqrt((np.sum(softmax(log_joint) ** 2 / np.exp(log_q)) - 1) / DRAWS)
        assert abs(score.nats + logsumexp(log_joint)) < 3 * standard_error < 0.12
        assert score.nats_bound == pytest.approx(np.exp(log_q) @ (log_q - log_joint), abs=0.1)
        assert np.abs(one.nats - (log_q - log_joint)).min() < 1e-4
    assert [single] == reply_scores(writer.trained, [RECORD._replace(labels={})], Scoring(1))


def test_labels_and_z_are_weighted_out_together():
    model, params = random_model(seed=3, latent_size=1, label_sizes=(3,), scale=0.4)
    params["posterior"]["moments"]["bias"][1] = 2.5  # a proposal wider than the prior keeps the weights bounded
    reference, (grid, width), joint = Reference(model.config, params), np.linspace(-7, 7, 141, retstep=True), []
    context = reference.context_after(TURNS[:1])
    for log_p, embedding in zip(reference.label(0, "prior", context), params["labels_0"]["table"], strict=True):
        prior = reference.head("prior", labelled := context + embedding)
        for x in grid:
            joint.append(log_p + stats.norm.logpdf(x) - reference.nats(TURNS[1], np.r_[labelled, prior.draw([x])])[0])
    trained = writer_of(model, params, labels={"act": LABELS["act"]}).trained
    ((score,),) = reply_scores(trained, [RECORD.turns[:2]], Scoring(DRAWS))
    assert score.nats == pytest.approx(-logsumexp(joint) - np.log(width), abs=0.04)


def test_figures_with_true_labels_have_their_own_names(hred):
    writer, reference = hred
    expected = reference.score(TURNS, labels=NUMBERS, background=BACKGROUND)[1:]
    found = evaluate(writer, Selection("all", [RECORD], np.zeros(1, bool)), Scoring(1), Decoding(), None)
    assert found["tokens"] == 6  # the background is not among them
    (untold,) = reply_scores(writer.trained, [RECORD._replace(labels={})], Scoring(1))
    assert found["nats_per_token"] == pytest.approx(sum(each.nats for each in untold) / 6, rel=1e-5)
    given = sum(each.reconstruction for each in expected) / 6
    assert found["given_labels_nats_per_token"] == pytest.approx(given, rel=1e-4)
    assert found["label_nats"] == pytest.approx(sum(each.label_nats for each in expected) / 4, rel=1e-4)
    guesses = [reference.label(0, "prior", reference.condition(TURNS[:n], background=BACKGROUND)) for n in (1, 2)]
    assert found["label_accuracy:act"] == np.mean(np.argmax(guesses, axis=1) == [2, 1])
    assert found["label_majority_share:act"] == 0.5


def test_a_padded_batch_pays_for_the_labels_that_it_is_given(hred):
    writer, reference = hred
    trained, other = writer.trained, Record(["d", "e"], labels={"act": ["ask"] * 2, "mood": ["sad"] * 2})
    batch = pad_dialogues(trained.tokenized([RECORD, other]))
    terms = jax.jit(trained.model.apply)({"params": trained.params}, batch, root_key(0))
    expected = reference.score(TURNS, labels=NUMBERS, background=BACKGROUND)
    expected += reference.score(TOKENIZER.encode(other.turns), labels=[(1, 2)] * 2)
    found = np.stack([terms.reconstruction, terms.kl], axis=-1).reshape(6, 2)
    np.testing.assert_allclose(found, [*((each.reconstruction, each.label_nats) for each in expected), (0, 0)], 1e-4)


def test_a_label_that_is_not_given_is_drawn_from_its_prediction_and_keeps_its_strength(hred):
    writer, reference = hred
    (found,) = generate(
        writer, [RECORD], Decoding("beam", 2000, beam_width=1, max_length=3, label="act:tell", label_strength=9)
    )
    assert {each["act"] for each in found.labels} == {"tell"}
    context, acts = reference.condition(TURNS, background=BACKGROUND), reference.p["labels_0"]["table"]
    counts = [sum(each["mood"] == name for each in found.labels) for name in ("", *LABELS["mood"])]
    assert stats.chisquare(counts, 2000 * np.exp(reference.label(1, "prior", context))).pvalue > 0.001

    history = [BACKGROUND, *TURNS]
    for labels, reply, nats in list(zip(found.labels, found.replies, found.nats, strict=True))[:12]:
        row = ["", *LABELS["mood"]].index(labels["mood"])
        steered = context + 5 * acts[2] - 4 * acts[1] + reference.p["labels_1"]["table"][row]
        assert nats == pytest.approx(reference.nats(*TOKENIZER.encode([reply]), steered, None, history)[0], rel=1e-4)


def test_reranking_keeps_the_candidate_with_the_most_mutual_information(hred):
    writer, reference = hred
    labels = {"act": "ask", "mood": "cross"}
    (candidates,) = generate(writer, [RECORD], Decoding(samples=12, max_length=4, label=labels))
    corpus = writer.other_contexts
    turns = [
        corpus.tokens[at : at + n - 1].tolist() for at, n in zip(corpus.turn_starts, corpus.turn_lengths, strict=True)
    ]
    others = [turns[start:stop] for start, stop in itertools.pairwise(corpus.dialogue_bounds)]

    def log_p(context, reply, background=()):
        costs = last_turn(reference, [*context, reply], (1, 3), background)
        return -costs.reconstruction - costs.label_nats

    replies = TOKENIZER.encode(candidates.replies)
    in_context = np.array([log_p(TURNS, each, BACKGROUND) for each in replies])
    anywhere = np.array([logsumexp([log_p(other, each) for other in others], b=1 / len(others)) for each in replies])
    kept = []
    for weight in (0.0, 1.0):
        scores = (in_context - weight * anywhere) / [len(each) + 1 for each in replies]
        kept.append([candidates.replies[4 * n + best] for n, best in enumerate(scores.reshape(3, 4).argmax(axis=1))])
        decoding = Decoding(samples=3, max_length=4, label=labels, candidates=4, mmi_weight=weight)
        assert next(generate(writer, [RECORD], decoding)).replies == kept[-1]
    assert kept[0] != kept[1]


def test_a_chat_and_a_batch_write_the_same_steered_and_reranked_replies(hred):
    writer, _ = hred
    decoding = Decoding(max_length=4, label="mood:sad", candidates=3)
    chat, contexts, expected = Conversation(writer, decoding, RECORD.background), [], []
    for message in letters(1, 4)[0][:3]:
        expected.append((chat.say(message), [chat.labels]))
        contexts.append(Record(chat.turns[:-1], background=RECORD.background))
    assert [(each.replies, each.labels) for each in generate(writer, contexts, decoding)] == expected
