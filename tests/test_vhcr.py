"""VHCR's scores, which are of whole dialogues, and its replies, whose g is inferred from the context alone."""

import collections

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from tests.reference import Normal, Reference
from tests.support import (
    TOKENIZER,
    VARIANTS,
    assert_same_scores,
    letters,
    random_model,
    scoring_function,
    tokenized,
    writer_of,
)
from vhred_jax.config import Decoding, Scoring
from vhred_jax.corpus.records import Record
from vhred_jax.decoding.generate import generate
from vhred_jax.errors import UserError
from vhred_jax.evaluation.evaluate import evaluate
from vhred_jax.evaluation.per_reply import reply_scores
from vhred_jax.model import noise
from vhred_jax.runs.selection import Selection

POINTS = np.linspace(-5, 5, 25)
WEIGHTS = softmax(-(POINTS**2) / 2)


@pytest.fixture(scope="module")
def small():
    """With one dimension in each latent, so that both can be integrated out."""
    model, params = random_model(seed=4, model="vhcr", latent_size=1, conversation_size=1, attention_tokens=5)
    for head in ("prior", "posterior", "conversation"):  # proposals wider than their priors keep the weights bounded
        params[head]["moments"]["kernel"] *= 0.3
        params[head]["moments"]["bias"][:] = (0, 0.5) if head == "prior" else (0.3, 1.5)
    params["output_bias"][1] += 2
    return model, params, Reference(model.config, params)


def log_probability(reference, history, words, g):
    """log p(words | history, g)."""
    c = reference.condition(history, g=g)
    prior = reference.head("prior", c)
    nats = [reference.nats(words, np.r_[c, prior.draw([x])], history=history)[0] for x in POINTS]
    return logsumexp(np.negative(nats), b=WEIGHTS)


def exact_nats(reference, dialogue):
    turns = TOKENIZER.encode(dialogue)
    given_g = [sum(log_probability(reference, turns[:n], each, [g]) for n, each in enumerate(turns)) for g in POINTS]
    return -logsumexp(given_g, b=WEIGHTS)


def test_weighted_estimates_converge_to_quadrature(small):
    model, params, reference = small
    dialogue = ["a b", "b c a", "d"]
    exact = [exact_nats(reference, dialogue[:n]) for n in (1, 2, 3)]
    scores = scoring_function(model, params, samples_at_once=300)([dialogue], samples=30_000)
    np.testing.assert_allclose(np.cumsum(scores.weighted), exact, atol=0.06)
    assert np.sum(scores.reconstruction + scores.kl) > exact[-1] + 0.1


def test_costs_agree_with_float64_under_the_same_noise():
    model, params = random_model(**VARIANTS["vhcr"])
    reference, dialogue, samples = Reference(model.config, params), ["a b", "c", "a d e", ""], 3
    identities = tokenized([dialogue]).history_checksums

    def normal(size, *identity):
        return np.array(noise.latent_noise(noise.fold(noise.root_key(0), *identity)[None], size)[0], float)

    def costs(count):
        """Of the dialogue's first turns: the bound, the weighted estimate, and the KL of g."""
        turns = TOKENIZER.encode(dialogue[:count])
        q, bounds, weighted = reference.conversation(turns), [], []
        for sample in range(samples):
            g = q.draw(normal(2, identities[count - 1], sample, noise.Purpose.CONVERSATION))
            scored = reference.score(turns, lambda n, s=sample: normal(3, identities[n], s, 0), [0, 1, 2, 0], g=g)
            bounds.append(sum(each.reconstruction + each.kl for each in scored))
            log_ratio = q.log_density(g) - Normal(0, np.ones(2)).log_density(g)
            weighted.append(sum(each.reconstruction + each.log_ratio for each in scored) + log_ratio)
        of_g = q.kl(Normal(0, 1)).sum()
        return np.array([np.mean(bounds) + of_g, -logsumexp(np.negative(weighted), b=1 / samples), of_g])

    writer, named = writer_of(model, params, "AB"), Record(dialogue, speakers=["", "A", "B", "stranger"])
    whole, first, all_but_last = costs(4), costs(1), costs(3)
    selection = Selection("all", [named], np.zeros(1, bool))
    for last_turn_only, before, tokens in ((True, all_but_last, 1), (False, first, 7)):
        figures = evaluate(writer, selection, Scoring(samples, last_turn_only), Decoding(), None)
        found = [figures["nats_per_token_bound"], figures["nats_per_token"]]
        assert found == pytest.approx((whole[:2] - before[1]) / tokens, rel=1e-4)
    names = (
        "whole_dialogue_nats_per_token_bound",
        "whole_dialogue_nats_per_token",
        "conversation_kl_nats_per_dialogue",
    )
    assert [figures[name] for name in names] == pytest.approx(whole / [10, 10, 1], rel=1e-4)
    assert "estimates" in figures["caveat"]

    turns = TOKENIZER.encode(dialogue)
    g = reference.conversation(turns[:2]).mean
    alone = reference.score(turns[:3], lambda n: normal(3, identities[n], 0), [0, 1, 2], g=g)[-1]
    ((_, score, _),) = reply_scores(writer.trained, [named], Scoring(1))
    assert score.nats_bound == pytest.approx(alone.reconstruction + alone.kl, rel=1e-4)


def test_scores_depend_neither_on_grids_nor_on_how_many_draws_go_together(small):
    model, params, _ = small
    dialogues = [*letters(3), ["b a"] * 40]
    expected = scoring_function(model, params)(dialogues, samples=5)
    assert_same_scores(
        scoring_function(model, params, scored_rows=48, scored_turns=16, samples_at_once=2)(dialogues, samples=5),
        expected,
    )


def test_a_reply_scores_the_same_when_its_dialogues_contexts_fill_several_batches(small):
    model, params, _ = small
    writer, dialogue = writer_of(model, params), [*letters(1)[0], *["b a", "c"] * 70]
    (together,) = reply_scores(writer.trained, [dialogue], Scoring(1))
    alone = reply_scores(writer.trained, [dialogue[:n] for n in (2, 90, len(dialogue))], Scoring(1, True))
    np.testing.assert_allclose([together[n] for n in (0, 88, -1)], np.concatenate(alone), rtol=1e-4)
    with pytest.raises(UserError, match="Dialogue 2 has 1,001 turns"):
        reply_scores(writer.trained, [["a"], ["a"] * 1001], Scoring(1))


@pytest.mark.parametrize("context", [[], ["a b", "c"]])
def test_sampled_frequencies_match_g_from_the_context_alone(small, context):
    model, params, reference = small
    history, draws = TOKENIZER.encode(context), 6000
    source = reference.conversation(history) if context else Normal(np.zeros(1), np.ones(1))
    due = {
        TOKENIZER.decode(words): draws
        * np.exp([log_probability(reference, history, words, source.draw([x])) for x in POINTS])
        @ WEIGHTS
        for words in ([], *([token] for token in range(2, 11)))
    }
    decoding = Decoding(samples=draws, min_length=0, max_length=2, allow_unknown=True)
    counts = collections.Counter(next(generate(writer_of(model, params), [context], decoding)).replies)
    observed, expected = [counts[text] for text in due], list(due.values())
    assert stats.chisquare([*observed, draws - sum(observed)], [*expected, draws - sum(expected)]).pvalue > 1e-3
