"""The paper's presets and the benchmark's flags are the models that they claim to be."""

import math

import numpy as np
import pytest

from tests.support import ROOT, small_config
from vhred_jax.cli.flags import parse
from vhred_jax.config import Config
from vhred_jax.model.dialogue import model_for
from vhred_jax.presets import make_config
from vhred_jax.training.step import initial_params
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
    shapes, expected = model_for(config, 20_000).parameter_shapes(), PAPER_SHAPES[preset, kind]
    assert {name: shapes.get(name) for name in expected} == expected
    assert config.word_drop == (0.25 if kind == "vhred" else 0)


def test_the_papers_initial_weights():
    config = small_config(initializer="paper", decoder="lstm", decoder_size=40, encoder="forward")
    params = initial_params(model_for(config, 400), np.arange(400))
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


def test_the_benchmark_has_the_baselines_parameters():
    config = make_config(**parse([f"--flagfile={ROOT}/experiments/benchmark/base.flags"], [Config]).values)
    ours = sum(map(math.prod, model_for(config, 9998).parameter_shapes().values()))
    second_biases = 3 * (2 * 256 + 512 + 512)  # PyTorch's GRU has two bias vectors where we have one
    assert ours + second_biases == 12_977_680
