"""The hand-written gradients, against autodiff of the plain computation."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from vhred_jax.batching.lanes import GridShape, pack
from vhred_jax.batching.tuning import ACCELERATOR, CPU
from vhred_jax.kernels.layouts import Packed
from vhred_jax.kernels.products import matmul
from vhred_jax.kernels.recurrence import ProductCell
from vhred_jax.kernels.rows import rows_of
from vhred_jax.kernels.softmax import Chunking, Softmax, cross_entropy
from vhred_jax.model.cells import CellInput, Gru, GruState, Lstm, LstmState

LENGTHS = np.array([2, 9, 0, 1, 3, 2, 1, 6, 1])
SHAPES = {
    "cpu": GridShape(27, (4, 2), 13, CPU),
    "blocks": GridShape(27, (4,), 13, ACCELERATOR._replace(steps_per_trip=4)),
}


@dataclasses.dataclass(frozen=True)
class TwiceTheSameWeight(ProductCell):
    precision: str = "float32"

    def step(self, product, state, inputs):
        return jnp.tanh(inputs + product("w", jnp.tanh(product("w", state)))), None


def flax_lstm(weights, state, inputs):
    return nn.OptimizedLSTMCell(3).apply(weights, state, inputs)


def case(name, normal):
    """A cell, its weights, inputs for every row, and each sequence's first state."""
    state = normal(len(LENGTHS), 3)
    if name == "gru":
        return Gru(3, "float32"), {"recurrent": normal(3, 9)}, CellInput(normal(31, 9)), GruState(state)
    if name == "gated_lstm":
        weights = {"recurrent": normal(3, 14), "selected": normal(2, 3)}
        return Lstm(3, "float32", 2), weights, CellInput(normal(31, 14), normal(31, 2)), LstmState(state, state**2)
    if name == "shared_weight":
        return TwiceTheSameWeight(), {"w": normal(3, 3)}, normal(31, 3), state
    shapes = jax.eval_shape(nn.OptimizedLSTMCell(3).init, jax.random.key(0), (state, state), state[:, :2])
    return flax_lstm, jax.tree.map(lambda each: normal(*each.shape), shapes), normal(31, 2), (state, state**2)


def assert_same_value_and_gradients(ours, plain, *arguments):
    got, expected = (jax.jit(jax.value_and_grad(f, range(len(arguments))))(*arguments) for f in (ours, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-4), got, expected)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["gru", "gated_lstm", "shared_weight", "flax_lstm"])
def test_recurrence(name, shape):
    rng, lanes = np.random.default_rng(0), jax.tree.map(jnp.asarray, pack(LENGTHS, SHAPES[shape]).lanes)
    assert shape != "cpu" or 0 < lanes.phase_ends[0] < lanes.phase_ends[1]  # both widths run
    cell, *arguments = case(name, lambda *shape: rng.normal(size=shape).astype(np.float32))
    probe = rng.normal(size=(31, 9)) * (lanes.position >= 0)[:, None]

    def probed(results):
        columns = jnp.concatenate(jax.tree.leaves(results), axis=1)
        return jnp.sum(columns * probe[:, : columns.shape[1]])

    def ours(*arguments):
        return probed(Packed(lanes).scan(cell, *arguments))

    def plain(weights, inputs, initial):
        def step(states, row):
            given, sequence = rows_of(row, np.newaxis)
            state, outputs = cell(weights, rows_of(states, sequence), given)
            return jax.tree.map(lambda a, b: a.at[sequence].set(b), states, state), rows_of((state, outputs), 0)

        return probed(jax.lax.scan(step, initial, (inputs, lanes.sequence))[1])

    assert_same_value_and_gradients(ours, plain, *arguments)


@pytest.mark.parametrize(
    ("used", "by_row", "expects_sum"),
    [(0, False, True), (300, False, True), (1100, False, True), (700, True, True), (700, True, False)],
)
def test_softmax(used, by_row, expects_sum):
    rng, rows = np.random.default_rng(0), 1100  # three chunks, the last one padded
    targets, scored = rng.integers(7, size=rows), (rng.random(rows) < 0.8) & (np.arange(rows) < used)
    weights = rng.normal(size=rows) if by_row else 0.3

    def plain(softmax, features):
        logits = features @ softmax.table.T + softmax.bias
        return jnp.sum(weights * optax.softmax_cross_entropy_with_integer_labels(logits, targets) * scored)

    def ours(softmax, features):
        return jnp.sum(
            weights * cross_entropy(Chunking("float32", 512, expects_sum), softmax, features, targets, scored)
        )

    softmax = Softmax(rng.normal(size=(7, 4)), rng.normal(size=7))
    assert_same_value_and_gradients(ours, plain, softmax, rng.normal(size=(rows, 4)))


@pytest.mark.parametrize("shapes", [((5, 4), (4, 3)), ((2, 5, 4), (4, 3)), ((2, 5, 4), (2, 4, 3))])
def test_a_bfloat16_product_is_exact_on_numbers_that_fit(shapes):
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-9, 9, shape).astype(np.float32) for shape in shapes)
    probe = rng.integers(-9, 9, (left @ right).shape)
    ours, plain = (lambda a, b: jnp.sum(matmul(a, b, "bfloat16") * probe)), (lambda a, b: jnp.sum(a @ b * probe))
    assert_same_value_and_gradients(ours, plain, left, right)
