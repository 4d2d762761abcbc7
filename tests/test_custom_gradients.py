"""The hand-written gradients, against autodiff of the plain computation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from vhred_jax.batching.lanes import GridShape, pack
from vhred_jax.model.cells import Cell, CellInput
from vhred_jax.model.recurrence import recur
from vhred_jax.model.softmax import Arithmetic, Softmax, token_nats, total_nats


def assert_same_value_and_gradients(ours, plain, *arguments):
    got, expected = (jax.jit(jax.value_and_grad(f, range(len(arguments))))(*arguments) for f in (ours, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-4), got, expected)


@pytest.mark.parametrize(("kind", "gated_size"), [("gru", 0), ("lstm", 0), ("gru", 2)])
def test_recurrence(kind, gated_size):
    rng, cell = np.random.default_rng(0), Cell(kind, 3, "float32", gated_size)
    lengths = np.array([2, 9, 0, 1, 3, 2, 1, 6, 1])
    lanes = pack(lengths, GridShape(27, (4, 2)))
    assert 0 < lanes.phase_ends[0] < lanes.phase_ends[1]  # both widths run

    def normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    weights = {"recurrent": normal(3, cell.input_width)} | ({"selected": normal(gated_size, 3)} if gated_size else {})
    inputs = CellInput(normal(31, cell.input_width), normal(31, gated_size) if gated_size else None)
    probe = normal(31, cell.state_size + gated_size) * (lanes.position >= 0)[:, None]

    def ours(weights, inputs, initial):
        output = recur(cell, weights, jax.tree.map(jnp.asarray, lanes), inputs, initial)
        return jnp.sum(jnp.concatenate(jax.tree.leaves(output), axis=1) * probe)

    def plain(weights, inputs, initial):
        def step(states, row):
            given, sequence, probe_row = jax.tree.map(lambda each: each[None], row)
            output = cell.step(weights, states[sequence], given)
            return states.at[sequence].set(output.state), jnp.concatenate(jax.tree.leaves(output), axis=1) * probe_row

        return jax.lax.scan(step, initial, (inputs, lanes.sequence, probe))[1].sum()

    assert_same_value_and_gradients(ours, plain, weights, inputs, normal(len(lengths), cell.state_size))


@pytest.mark.parametrize(("used", "by_row"), [(0, False), (300, False), (1100, False), (700, True)])
def test_softmax(used, by_row):
    rng, rows = np.random.default_rng(0), 1100  # three chunks, the last one padded
    targets, scored = rng.integers(7, size=rows), (rng.random(rows) < 0.8) & (np.arange(rows) < used)

    weights = rng.normal(size=rows) if by_row else 0.3

    def plain(softmax, features):
        logits = features @ softmax.table.T + softmax.bias
        return jnp.sum(weights * optax.softmax_cross_entropy_with_integer_labels(logits, targets) * scored)

    def ours(softmax, features):
        nats = (token_nats if by_row else total_nats)(Arithmetic("float32", 512), softmax, features, targets, scored)
        return jnp.sum(weights * nats)

    assert_same_value_and_gradients(
        ours,
        plain,
        Softmax(rng.normal(size=(7, 4)), rng.normal(size=7)),
        rng.normal(size=(rows, 4)),
    )
