"""The training state: whether it can fit, and how a checkpoint stores it."""

import math

import jax
import numpy as np
import psutil
from flax.traverse_util import flatten_dict, unflatten_dict

from vhred_jax.arrays import PyTree
from vhred_jax.devices.runtime import device_memory
from vhred_jax.errors import UserError
from vhred_jax.model.rnn import state_from
from vhred_jax.runs.checkpoints import PARAMS, TRAINING
from vhred_jax.training.step import Learner, TrainState

_CARRIED, _UNAVERAGED = "carried", "unaveraged"


def require_room(learner: Learner) -> None:
    """Refuse, before anything is allocated, a model whose weights and optimiser alone cannot fit."""
    with jax.enable_x64(False):
        state = jax.eval_shape(lambda: learner.initial_state(learner.initial_params(jax.random.key(0)), 1))
    count = sum(math.prod(each.shape) for each in jax.tree.leaves(state.params))
    state_bytes = sum(math.prod(each.shape) * each.dtype.itemsize for each in jax.tree.leaves(state))
    on_device, on_host = state_bytes + 4 * count, state_bytes  # with the gradient; a checkpoint's copy
    if jax.default_backend() == "cpu":
        on_host += on_device * jax.local_device_count()
    for needed, available, where in (
        (on_host, psutil.virtual_memory().total, "this machine"),
        (on_device, device_memory(), "a device"),
    ):
        if needed > available:
            raise UserError(
                f"This model does not fit: its {count:,} parameters and their optimiser need {needed / 1e9:,.1f} GB, "
                f"and {where} has {available / 1e9:.1f} GB. Lower the layer sizes or --vocabulary_size."
            )


def stored_arrays(state: TrainState) -> dict[str, PyTree]:
    """`PARAMS` are the weights to use, which are the average where one is kept. `TRAINING` is the rest."""
    training = unflatten_dict({_name(path): each for path, each in jax.tree.leaves_with_path(state.optimizer)}, sep="/")
    training[_CARRIED] = np.hstack([each.reshape(len(each), -1) for each in jax.tree.leaves(state.carried)])
    if state.average is None:
        return {PARAMS: state.params, TRAINING: training}
    return {PARAMS: state.average, TRAINING: training | {_UNAVERAGED: state.params}}


def restored_state(learner: Learner, arrays: dict[str, PyTree], pieces: int) -> TrainState:
    """From `stored_arrays`, or from `PARAMS` alone for a new run. Its arrays share no memory with each other."""
    with jax.enable_x64(False):
        if TRAINING not in arrays:
            fresh = jax.jit(learner.initial_state, static_argnums=1).lower(arrays[PARAMS], pieces)
            return jax.tree.map(np.array, fresh.compile({"xla_backend_optimization_level": 0})(arrays[PARAMS]))  # type: ignore[dict-item]
        like = jax.eval_shape(lambda: learner.initial_state(arrays[PARAMS], pieces))
    training, by_name = arrays[TRAINING], flatten_dict(arrays[TRAINING], sep="/")
    return TrainState(
        params=training.get(_UNAVERAGED, arrays[PARAMS]),
        optimizer=jax.tree.map_with_path(lambda path, _: by_name[_name(path)], like.optimizer),
        carried=state_from(training[_CARRIED], like.carried),
        average=None if like.average is None else arrays[PARAMS],
    )


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
