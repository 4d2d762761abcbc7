"""Scoring: against the reference and quadrature, and the things that must not change a score."""

import math

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from tests.reference import Reference
from tests.support import (
    TOKENIZER,
    VARIANTS,
    assert_same_scores,
    evaluated,
    letters,
    random_model,
    scoring_function,
    tokenized,
)
from vhred_jax.batching.tuning import ACCELERATOR
from vhred_jax.corpus.records import Record
from vhred_jax.evaluation.likelihood import TurnScores
from vhred_jax.evaluation.model_metrics import information
from vhred_jax.evaluation.sums import Sums
from vhred_jax.model import noise
from vhred_jax.model.families.gaussian import Gaussian

LONG = ["a b c", "d e f g h i z " * 30, *["b a"] * 40]
KINDS = {"vhred": {}, "hred": {"decoder": "lstm", "conditioning": "gated", "score_first_turn": False}, "lm": {}}
CASES = {kind: {"model": kind} | settings for kind, settings in KINDS.items()}
CASES |= {f"family_{name}": settings for name, settings in VARIANTS.items() if name != "vhcr"}


@pytest.fixture(scope="module", params=CASES)
def scored(request):
    # The noise of training must be off in scoring, so it is set high here.
    model, params = random_model(
        dropout=0.5, word_drop=0.5, utterance_drop=0.5, speaker_drop=0.5, **CASES[request.param]
    )
    return model, params, scoring_function(model, params)


def test_scores_agree_with_float64(scored):
    model, params, score = scored
    dialogues, expected = [*letters(5), LONG[:5]], []
    for dialogue in dialogues:
        identities = tokenized([dialogue]).history_checksums
        draws = np.array(noise.latent_noise(noise.fold(noise.root_key(0), identities, 0), 3))
        expected += Reference(model.config, params).score(TOKENIZER.encode(dialogue), draws.__getitem__, [0, 1, 2] * 2)
    got = score(dialogues, samples=1)
    np.testing.assert_allclose(
        np.c_[got.tokens, got.reconstruction, got.kl, got.weighted],
        [(*each[:3], each.reconstruction + each.log_ratio) for each in expected],
        rtol=1e-4,
        atol=1e-5,
    )
    assert got.is_reply.sum() == sum(len(dialogue) - 1 for dialogue in dialogues)


def test_a_dialogue_scores_the_same_packed_as_alone(scored):
    dialogues, score = [*letters(9), LONG], scored[2]
    alone = TurnScores.joined(score([each]) for each in dialogues)
    assert_same_scores(score(dialogues), alone)


def test_a_dialogue_scores_the_same_cut_into_small_grids_and_tuned_for_an_accelerator(scored):
    model, params, score = scored
    dialogues = [*letters(30), LONG]
    small = scoring_function(model, params, ACCELERATOR, scored_rows=100, scored_turns=64, samples_at_once=2)
    assert_same_scores(small(dialogues, samples=3), score(dialogues, samples=3))


def test_later_turns_cannot_change_earlier_scores(scored):
    score, start = scored[2], ["a b", "c d e", "f"]
    alone = score([start])
    for ending in (["g h"], ["i i i", "a"]):
        assert_same_scores(score([start + ending]).chosen(slice(len(alone.kl))), alone)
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
    figures = evaluated(model, params, letters(5))
    assert figures["kl_nats_per_reply"] > 1
    assert figures["latent_gain_nats_per_reply"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_uniform_model_has_the_perplexity_of_its_vocabulary_size(kind):
    model, params = random_model(model=kind, common_tokens=0)
    figures = evaluated(model, jax.tree.map(np.zeros_like, params), [["a", "b  c", "zé d"], ["e f g", ""]])
    for name in ("perplexity", "perplexity_bound", "whole_dialogue_perplexity", "whole_dialogue_perplexity_bound"):
        assert figures[name] == pytest.approx(11, rel=1e-5)
    counted = ("replies", "tokens", "whole_dialogue_tokens", "words", "characters", "unknown_tokens", "active_units")
    assert [figures[name] for name in counted] == [3, 7, 13, 7, 10, 1, 0]
    nats = 7 * math.log(11) + 4 * math.log(257)  # "zé" is unknown: three bytes and a terminator
    assert figures["nats_per_word"] == pytest.approx(nats / 7, rel=1e-5)
    assert figures["bits_per_character"] == pytest.approx(nats / math.log(2) / 10, rel=1e-5)


def test_active_units_count_variance_and_not_a_constant_shift():
    shift = np.random.default_rng(0).normal(size=(2000, 4)) * [0.3, 0.12, 0.08, 0] + [0, 0, 0, 5]
    halves = [TurnScores(np.ones(1000, bool), *np.ones((8, 1000)), *[half] * 3) for half in np.split(shift, 2)]
    assert Sums.of_replies(halves).active_units == 2


def test_the_latent_figures_agree_with_float64():
    model, params = random_model(scale=0.25)
    reference, dialogues, means, kls = Reference(model.config, params), letters(12), [], []
    for turns in map(TOKENIZER.encode, dialogues):
        for n in range(1, len(turns)):
            c = reference.context_after(turns[:n])
            (mp, vp), (mq, vq) = (
                reference.head("prior", c),
                reference.head("posterior", np.r_[c, reference.encode(turns[n])]),
            )
            means.append([mq - mp, mq])
            kls.append(0.5 * (np.log(vp / vq) + (vq + (mq - mp) ** 2) / vp - 1))
    figures = evaluated(model, params, dialogues)
    assert figures["kl_nats_by_dimension"] == pytest.approx(np.mean(kls, axis=0), rel=1e-4)
    active = (np.var(means, axis=0) > 0.01).sum(axis=1).tolist()
    assert [figures["active_units"], figures["active_units_of_posterior_mean"]] == active


def test_mutual_information_against_its_closed_form_and_its_ceiling():
    rng = np.random.default_rng(0)
    mean, variance = rng.normal(size=(6000, 2)) * [1, 2], np.full((6000, 2), 0.5)
    assert information(Gaussian(mean, variance), 0).mean() == pytest.approx(0.5 * math.log(3 * 9), abs=0.04)
    assert information(Gaussian(np.arange(50.0)[:, None], np.full((50, 1), 1e-4)), 0) == pytest.approx(math.log(50))
    assert information(Gaussian(np.ones((9, 3)), np.ones((9, 3))), 0) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("kind", ["hred", "lm"])
def test_recall_shuffled_contexts_and_last_turns_agree_with_float64(kind):
    model, params = random_model(model=kind)
    reference = Reference(model.config, params)

    def nats(*turns):
        return reference.score(TOKENIZER.encode(turns))[-1].reconstruction

    records = [Record(each, [*letters(1, seed, most_words=4)[0], *"abcd"]) for seed, each in enumerate(letters(20, 99))]
    records.append(Record(["a", "b"], ["b"]))  # a tie, which loses
    ranks = []
    for (*context, true), distractors, *_ in records:
        costs = [nats(*context, each) / (len(each.split()) + 1) for each in (true, *distractors)]
        ranks.append(sum(cost <= costs[0] for cost in costs))
    figures = evaluated(model, params, [["a", "no distractors"], *records])
    assert [figures[f"recall_at_{k}"] for k in (1, 2, 5)] == pytest.approx(
        [np.mean(np.less_equal(ranks, k)) for k in (1, 2, 5)]
    )

    figures = evaluated(model, params, [["a", "b", "c d"], ["e f", "g"]], last_turn_only=True)
    own, swapped = nats("a", "b", "c d") + nats("e f", "g"), nats("a", "b", "g") + nats("e f", "c d")
    assert figures["nats_per_token"] == pytest.approx(own / 5, rel=1e-4)
    assert figures["shuffled_context_loss_nats_per_reply"] == pytest.approx((swapped - own) / 2, abs=1e-4)
    assert figures["recall_at_1"] is figures["whole_dialogue_perplexity"] is None
