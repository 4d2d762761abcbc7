"""Scoring: against the reference and quadrature, and the things that must not change a score."""

import math

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from tests.reference import Reference
from tests.support import TOKENIZER, letters, random_model, tokenized
from vhred_jax.config import Scoring
from vhred_jax.evaluation.evaluate import evaluate
from vhred_jax.evaluation.likelihood import Scorer, TurnScores
from vhred_jax.evaluation.sums import Sums
from vhred_jax.inference.network import Network
from vhred_jax.objective import noise
from vhred_jax.runs.trained import TrainedModel

LONG = ["a b c", "d e f g h i z " * 30, *["b a"] * 40]
KINDS = {"vhred": {}, "hred": {"decoder": "lstm", "conditioning": "gated", "score_first_turn": False}, "lm": {}}


def scoring_function(model, params, positions=None):
    scorer = Scorer(Network(model, positions))

    def score(dialogues, samples=2):
        blocks = scorer.score(params, tokenized(dialogues), 0, samples, min(samples, 2))
        return TurnScores(*map(np.concatenate, zip(*blocks, strict=True)))

    return score


def assert_same_scores(got, expected):
    for name, column in got._asdict().items():
        np.testing.assert_allclose(column, getattr(expected, name), rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.fixture(scope="module", params=KINDS)
def scored(request):
    # The noise of training must be off in scoring, so it is set high here.
    model, params = random_model(model=request.param, dropout=0.5, word_drop=0.5, **KINDS[request.param])
    return model, params, scoring_function(model, params)


def test_scores_agree_with_float64(scored):
    model, params, score = scored
    dialogues, expected = [*letters(5), LONG[:5]], []
    for dialogue in dialogues:
        identities = model.view_of(tokenized([dialogue])).history_checksums()[model.config.decodes_first_turn :]
        draws = np.array(noise.latent_noise(noise.fold(noise.root_key(0), identities, 0), 3))
        expected += Reference(model.config, params).score(TOKENIZER.encode(dialogue), draws.__getitem__)
    got = score(dialogues, samples=1)
    np.testing.assert_allclose(np.c_[got.tokens, got.reconstruction, got.kl], expected, rtol=1e-4)
    assert got.is_reply.sum() == sum(len(dialogue) - 1 for dialogue in dialogues)


def test_a_dialogue_scores_the_same_packed_as_alone(scored, monkeypatch):
    dialogues, score = [*letters(9), LONG], scored[2]
    alone = TurnScores(*map(np.concatenate, zip(*(score([each]) for each in dialogues), strict=True)))
    assert_same_scores(score(dialogues), alone)
    monkeypatch.setattr("vhred_jax.evaluation.likelihood.BLOCK_TURNS", 10)
    monkeypatch.setattr("vhred_jax.evaluation.likelihood._MOST_PASSAGES", 7)
    assert_same_scores(score(dialogues), alone)


def test_a_dialogue_scores_the_same_cut_across_grids_as_whole(scored):
    model, params, score = scored
    dialogues = [*letters(4), LONG]
    assert_same_scores(scoring_function(model, params, positions=24)(dialogues), score(dialogues))


def test_later_turns_cannot_change_earlier_scores(scored):
    score, start = scored[2], ["a b", "c d e", "f"]
    alone = score([start])
    for ending in (["g h"], ["i i i", "a"]):
        assert_same_scores(TurnScores(*(column[: len(alone.kl)] for column in score([start + ending]))), alone)
    assert score([["i", *start[1:]]]).reconstruction[-1] != pytest.approx(alone.reconstruction[-1], abs=1e-5)


def test_the_weighted_estimate_converges_to_quadrature_and_the_bound_stays_below():
    model, params = random_model(seed=3, latent_size=1, score_first_turn=False)
    params["posterior"]["moments"]["bias"][1] = 2.5  # a proposal wider than the prior keeps the weights bounded
    dialogue = ["a b", "c d e f"]
    reference, (first, reply) = Reference(model.config, params), TOKENIZER.encode(dialogue)
    context = reference.context_after([first])
    (mean,), (variance,) = reference.head("prior", context)
    grid, width = np.linspace(-8, 8, 801, retstep=True)
    joint = [stats.norm.logpdf(x) - reference.nats(reply, np.r_[context, mean + variance**0.5 * x])[0] for x in grid]
    exact_nats = -logsumexp(joint) - math.log(width)

    scores = scoring_function(model, params)([dialogue], samples=20_000)
    assert scores.weighted[0] == pytest.approx(exact_nats, abs=0.02)
    assert scores.reconstruction[0] + scores.kl[0] > exact_nats + 0.1


def test_the_latent_gain_is_the_loss_under_the_prior_less_that_under_the_posterior():
    model, params = random_model(seed=1, variance_scale=1e-9, score_first_turn=False)  # z is all but its mean
    reference, (first, reply) = Reference(model.config, params), TOKENIZER.encode(["a b", "c d e"])
    context = reference.context_after([first])
    means = reference.head("prior", context)[0], reference.head("posterior", np.r_[context, reference.encode(reply)])[0]
    under_prior, under_posterior = (reference.nats(reply, np.r_[context, z])[0] for z in means)
    assert abs(under_prior - under_posterior) > 0.1
    gain = scoring_function(model, params)([["a b", "c d e"]]).latent_gain[0]
    assert gain == pytest.approx(under_prior - under_posterior, abs=0.01)


def test_a_decoder_that_ignores_z_has_no_latent_gain_whatever_the_kl():
    model, params = random_model()
    for layer in ("bridge", "condition_to_cell", "condition_to_output"):
        params["decoder"][layer]["kernel"][-3:] = 0
    figures = evaluate(TrainedModel(model, params, TOKENIZER, 0), letters(5), Scoring(3))
    assert figures["kl_nats_per_reply"] > 1
    assert figures["latent_gain_nats_per_reply"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_uniform_model_has_the_perplexity_of_its_vocabulary_size(kind):
    model, params = random_model(model=kind)
    uniform = TrainedModel(model, jax.tree.map(np.zeros_like, params), TOKENIZER, 0)
    figures = evaluate(uniform, [["a", "b  c", "zé d"], ["e f g", ""]], Scoring(3))
    for name in ("perplexity", "perplexity_bound", "whole_dialogue_perplexity", "whole_dialogue_perplexity_bound"):
        assert figures[name] == pytest.approx(11, rel=1e-5)
    counted = ("replies", "tokens", "whole_dialogue_tokens", "words", "characters", "unknown_tokens", "active_units")
    assert [figures[name] for name in counted] == [3, 7, 13, 7, 10, 1, 0]
    nats = 7 * math.log(11) + 4 * math.log(257)  # "zé" is unknown: three bytes and a terminator
    assert figures["nats_per_word"] == pytest.approx(nats / 7, rel=1e-5)
    assert figures["bits_per_character"] == pytest.approx(nats / math.log(2) / 10, rel=1e-5)


def test_active_units_count_variance_and_not_a_constant_shift():
    shift = np.random.default_rng(0).normal(size=(2000, 4)) * [0.3, 0.12, 0.08, 0] + [0, 0, 0, 5]
    scores, first_half = TurnScores(*np.ones((6, 2000)), shift), np.arange(2000) < 1000
    assert (Sums.of(scores, first_half) + Sums.of(scores, ~first_half)).active_units == 2
