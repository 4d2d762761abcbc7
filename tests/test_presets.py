"""The paper's presets and the benchmark's flags are the models that they claim to be."""

import math

import numpy as np
import pytest
from scipy.special import softmax

from tests.support import ROOT, letters, small_config, tokenized
from vhred_jax.cli.flags import parse
from vhred_jax.config import Config
from vhred_jax.model.build import build_model, parameter_shapes
from vhred_jax.parts.slots import Parts
from vhred_jax.presets import make_config
from vhred_jax.training.first_weights import first_weights
from vhred_jax.training.step import Learner
from vhred_jax.training.stopping import EarlyStopping

PAPER_SHAPES = {
    ("ubuntu", "vhred"): {
        "embedding": (20_000, 300),
        "encoder/forward/recurrent": (500, 1500),
        "encoder/backward/recurrent": None,
        "context/projection/kernel": (500, 1000),
        "prior/first/kernel": (1000, 100),
        "posterior/first/kernel": (1500, 100),
        "posterior/moments/kernel": (100, 200),
        "decoder/bridge/kernel": (1100, 1000),
        "decoder/condition_to_cell/kernel": (1100, 2000),
        "decoder/projection/kernel": (800, 300),
        "output_table": (20_000, 300),
    },
    ("twitter", "hred"): {
        "encoder/backward/input/kernel": (400, 3000),
        "context/projection/kernel": (2000, 1000),
        "prior/first/kernel": None,
        "decoder/rnn/selected": (1000, 1000),
        "decoder/projection/kernel": (2400, 400),
    },
    ("ubuntu", "lm"): {"decoder/rnn/recurrent": (2000, 8000), "context/rnn/recurrent": None},
    ("twitter", "lm"): {"decoder/rnn/recurrent": (2000, 6000), "decoder/bridge/kernel": None},
}


@pytest.mark.parametrize(("preset", "kind"), PAPER_SHAPES)
def test_the_papers_sizes(preset, kind):
    config = make_config(preset, model=kind)
    shapes, expected = parameter_shapes(build_model(config, 20_000)), PAPER_SHAPES[preset, kind]
    assert {name: shapes.get(name) for name in expected} == expected
    assert config.word_drop == (0.25 if kind == "vhred" else 0)


def test_the_papers_initial_weights():
    config = small_config(initializer="paper", decoder="lstm", decoder_size=40, encoder="forward")
    params = first_weights(Learner.of(config, 400, Parts()), 0, tokenized(letters(3)))
    gru, lstm = params["context"]["rnn"]["recurrent"], params["decoder"]["rnn"]["recurrent"]
    for block in (*np.split(gru, 3, axis=1), lstm[:, 120:]):
        np.testing.assert_allclose(block.T @ block, np.eye(len(block)), atol=1e-5)
    assert [lstm[:, :120].std(), params["embedding"].std()] == pytest.approx([0.01, 0.01], rel=0.1)
    assert not params["output_bias"].any()


@pytest.mark.parametrize(("margin", "strikes"), [(0, [0, 1, 2, 3, 0, 1]), (0.003, [0, 1, 1, 1, 0, 1])])
def test_patience_with_and_without_the_papers_margin(margin, strikes):
    stopping, seen = EarlyStopping(), []
    for step, cost in enumerate([4.0, 4.1, 4.11, 4.05, 3.9, math.nan]):
        stopping.record(step, cost, margin)
        seen.append(stopping.strikes)
    assert (seen, stopping.best_step) == (strikes, 4)


@pytest.mark.parametrize(("size", "parameters"), [("small", 5_174_928), ("base", 12_977_680), ("large", 60_049_400)])
def test_the_benchmark_has_the_baselines_parameters(size, parameters):
    config = make_config(**parse([f"--flagfile={ROOT}/experiments/benchmark/{size}.flags"], [Config]).values)
    ours = sum(map(math.prod, parameter_shapes(build_model(config, 9998)).values()))
    # PyTorch's GRU has two bias vectors where we have one.
    assert ours + 3 * (2 * config.encoder_size + config.context_size + config.decoder_size) == parameters


def test_the_default_sizes_itself_from_the_corpus_unless_told():
    few, small, usual, large = (make_config("default", words) for words in (500, 25_000, 2_000_000, 10**8))
    assert small.decoder_size < usual.decoder_size < large.decoder_size
    assert small.dropout > usual.dropout > large.dropout
    assert (few.steps, few.epochs, usual) == (300, 0, Config())
    told = make_config("default", 25_000, large, steps=7, encoder_size=9, max_turn_tokens=1000)
    assert (told.steps, told.epochs, told.encoder_size, told.decoder_size, told.dropout) == (7, 0, 9, 384, 0.3)
    assert make_config("tiny", 10**8) == make_config("tiny")


def test_the_best_preset_is_the_best_recipe_at_its_size_and_follows_the_corpus():
    flags = parse([f"--flagfile={ROOT}/experiments/dailydialog/vhred.flags"], [Config]).values
    recipe = make_config(**flags)
    particular = {name: flags[name] for name in ("tokenizer", "vocabulary_size", "validate_every")}
    assert make_config("best", 1_000_000, **particular) == recipe
    few, small, large = (make_config("best", words) for words in (500, 200_000, 10**8))
    assert few.decoder_size < small.decoder_size < large.decoder_size
    assert (few.steps, few.kl_floor, large.attention_tokens) == (300, 0, 80)
    assert make_config("best", 200_000, kl_floor=2.0).free_bits == 0


def test_counted_embeddings_put_tokens_with_like_neighbours_close():
    dialogues = [[f"a {x} b", f"c {y} d"] for x in "ef" for y in "gh"] * 5
    params = first_weights(Learner.of(small_config(initializer="counted"), 11, Parts()), 0, tokenized(dialogues))
    e, f, g, h = params["embedding"][6:10]
    assert max(np.linalg.norm(e - f), np.linalg.norm(g - h)) < np.linalg.norm(e - g) / 2


def test_training_starts_from_the_unigram_distribution():
    learner = Learner.of(small_config(), 11, Parts())
    params = first_weights(learner, 0, tokenized([["a a b", "i a"]]))
    counts = np.array([0, 2, 3, 1, 0, 0, 0, 0, 0, 0, 1]) + 0.5
    logits = learner.model.bind({"params": params}).output_layer().logits(np.zeros((1, 5), np.float32))
    np.testing.assert_allclose(softmax(logits[0]), counts / counts.sum(), rtol=1e-5)


@pytest.mark.parametrize("preset", ["default", "tiny"])
def test_a_warm_start_takes_all_of_its_donors_layers_unless_told(preset):
    layers = {"output_layer": "projected", "attention_tokens": 16, "latent_family": "mixture", "bow_weight": 1.0}
    donor = make_config("tiny", tokenizer="word", learning_rate=0.5, **layers)
    config = make_config(preset, 25_000, donor)
    assert parameter_shapes(build_model(config, 50)) == parameter_shapes(build_model(donor, 50))
    assert (config.tokenizer, config.learning_rate) == ("word", 0.01)
    assert make_config(preset, 25_000, donor, attention_tokens=0).attention_tokens == 0


@pytest.mark.parametrize("model", ["hred", "lm"])
def test_the_papers_warm_start_gives_the_papers_vhred(model):
    assert make_config("ubuntu", None, make_config("ubuntu", model=model)) == make_config("ubuntu")
