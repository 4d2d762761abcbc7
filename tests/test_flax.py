"""The model as an ordinary Flax module, on padded arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import vhred_jax
from tests.support import TOKENIZER, VARIANTS, chats, letters, random_model, scoring_function, small_config, tokenized
from vhred_jax.batching.padding import pad_dialogues
from vhred_jax.config import OptimizerConfig
from vhred_jax.model import build_model
from vhred_jax.training.optimizer import build_optimizer

KEY = jax.random.key(0)
CASES = {name: VARIANTS[name] for name in ("vhcr", "hybrid", "hred")}
CASES |= {"lm": VARIANTS["lm"] | {"score_first_turn": False}, "no_first_turn": {"score_first_turn": False}}


@pytest.mark.parametrize("case", CASES)
def test_padded_arrays_give_the_scores_of_packed_ones(case):
    model, params = random_model(dropout=0.5, word_drop=0.5, **CASES[case])
    dialogues = letters(5)
    terms = jax.jit(model.apply)({"params": params}, pad_dialogues(tokenized(dialogues), 8, 11), KEY)
    scores, is_scored = scoring_function(model, params)(dialogues, samples=1), terms.tokens > 0
    assert terms.reconstruction.shape == terms.kl.shape == (5, 8)
    assert terms.tokens[is_scored].tolist() == scores.tokens.tolist()
    assert not terms.reconstruction[~is_scored].any()
    assert not terms.kl[~is_scored].any()
    joint = (terms.reconstruction + terms.log_ratio)[is_scored]
    if case == "vhcr":  # only whole dialogues have a likelihood
        assert joint.sum() == pytest.approx(scores.weighted.sum(), rel=1e-5)
    else:
        np.testing.assert_allclose(joint, scores.weighted, rtol=1e-4)
        np.testing.assert_allclose(terms.kl[is_scored], scores.kl, rtol=1e-4, atol=1e-6)


def test_grad_jvp_and_vmap_agree_and_a_turn_never_depends_on_later_ones():
    model, params = random_model(decoder="lstm", attention_tokens=4)
    batch = pad_dialogues(tokenized([["a b", "c", "d e f"], ["g", "h h"]]))
    direction = jax.tree.map(lambda each: np.random.default_rng(0).normal(size=each.shape).astype(np.float32), params)

    def bound(params, batch):
        terms = model.apply({"params": params}, batch, KEY)
        return terms.reconstruction + terms.kl

    @jax.jit
    def everything(params, batch):
        gradient = jax.grad(lambda params: bound(params, batch)[0, 1])(params)
        whole, slope = jax.jvp(lambda params: bound(params, batch), (params,), (direction,))
        return gradient, whole, slope, jax.vmap(bound, (None, 0))(params, batch)

    gradient, whole, slope, one_by_one = everything(params, batch)
    assert slope[0, 1] == pytest.approx(float(optax.tree.vdot(gradient, direction)), rel=1e-3)
    np.testing.assert_allclose(one_by_one, whole, rtol=1e-5)
    changed = everything(params, pad_dialogues(tokenized([["a b", "c", "i i"], ["b"]]), 3, 4))[1]
    np.testing.assert_allclose(changed[0, :2], whole[0, :2], rtol=1e-6)


def test_a_model_from_a_config_drops_nothing_unless_asked():
    model, batch = (
        build_model(small_config(dropout=0.5, model="hred"), TOKENIZER.size),
        pad_dialogues(tokenized(letters(2))),
    )
    apply = jax.jit(model.apply, static_argnames="train")
    variables, old_style_key = jax.jit(model.init)(KEY, batch, KEY), jax.random.PRNGKey(1)
    plain, again = (apply(variables, batch, key).reconstruction for key in (KEY, old_style_key))
    assert (plain == again).all()
    assert (plain != apply(variables, batch, KEY, train=True).reconstruction).any()


def test_a_runs_model_gives_what_its_score_gives(finished_run):
    run, dialogues = vhred_jax.load(finished_run), chats(3, seed=9)
    terms = run.model.apply({"params": run.params}, run.batch(dialogues), jax.random.key(7))
    for bounds, scores in zip(
        terms.reconstruction + terms.kl, run.score(dialogues, vhred_jax.Scoring(1, seed=7)), strict=True
    ):
        assert bounds[1 : len(scores) + 1].tolist() == pytest.approx([each.nats_bound for each in scores], rel=1e-4)
    np.testing.assert_allclose(terms.posterior.mean[0, 1], run.latents(dialogues)[0].posterior_mean[0], atol=1e-5)
    assert run.batch([["do you"]]).tokens.tolist() == [[[*run.tokenizer.encode(["do you"])[0], 1]]]
    with pytest.raises(vhred_jax.UserError, match="need turns=2 and length=3"):
        run.batch([["do you", "no"]], turns=1)


def test_the_optimiser_clips_then_takes_adams_step_and_decays_matrices_only():
    params = {"matrix": np.full((1, 2), 2.0, np.float32), "bias": np.full(1, 2.0, np.float32)}
    optimizer = build_optimizer(OptimizerConfig(clip_norm=2.0, weight_decay=0.1, momentum=0.5), 0.01)
    state, first, second = optimizer.init(params), np.zeros(3), np.zeros(3)
    for step, gradient in enumerate(np.array([[30.0, 0, 40], [0.3, -1, 0.1]]), 1):
        clipped = gradient * min(1, 2 / np.linalg.norm(gradient))
        first, second = 0.5 * first + 0.5 * clipped, 0.999 * second + 0.001 * clipped**2
        adam = first / (1 - 0.5**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        gradients = {"matrix": jnp.array(gradient[None, :2]), "bias": jnp.array(gradient[2:])}
        updates, state = optimizer.update(gradients, state, params)
        np.testing.assert_allclose(
            [*updates["matrix"][0], *updates["bias"]], -0.01 * (adam + np.array([0.2, 0.2, 0])), rtol=1e-4
        )


@pytest.mark.parametrize(("power", "by_rank"), [(0, [1, 1, 1]), (1, [0.5, 1, 1.5]), (2, [3 / 14, 12 / 14, 27 / 14])])
def test_rarer_tokens_decay_faster_and_their_mean_rate_stays(power, by_rank):
    table = np.ones((3, 2), np.float32)
    params = {"embedding": table, "output_table": table, "speaker_table": table, "own": {"embedding": table}}
    optimizer = build_optimizer(OptimizerConfig(weight_decay=0.1, rare_token_decay=power), 0.01)
    updates, _ = optimizer.update(jax.tree.map(np.zeros_like, params), optimizer.init(params), params)
    for name in ("embedding", "output_table"):
        np.testing.assert_allclose(updates[name], -1e-3 * table * np.array(by_rank)[:, None], 1e-5)
    np.testing.assert_allclose([updates["speaker_table"], updates["own"]["embedding"]], -1e-3, 1e-5)
