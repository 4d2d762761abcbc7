"""The state on the devices, and the compiled step that updates it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from vhred_jax.batching.batches import Shard, Turns
from vhred_jax.config import Config
from vhred_jax.devices.parallel import DEVICES, across_all_devices, stack
from vhred_jax.model.dialogue import DialogueModel, Params
from vhred_jax.objective import noise
from vhred_jax.objective.elbo import Grids, Totals, negative_elbo


class TrainState(NamedTuple):
    params: Params
    adam: Any
    carried: Any  # [pieces, state] where each piece of the last step ended
    average: Params | None  # of `params` over the recent steps


class StepInput(NamedTuple):
    """What every device is told."""

    turns: Turns
    seed: Any
    step: Any
    learning_rate: Any
    kl_weight: Any


class DeviceInput(NamedTuple):
    grids: Grids
    stop_signal: Any  # the signal that this device's process has received, or 0


class StepResult(NamedTuple):
    totals: Totals
    gradient_norm: jax.Array
    applied: jax.Array  # False if the update was skipped as not finite
    stop_signal: jax.Array  # passed through the step so that all hosts stop after the same one


def initial_state(model: DialogueModel, params: Params, pieces: int) -> TrainState:
    adam = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), jax.eval_shape(_adam(model.config).init, params))
    average = jax.tree.map(np.array, params) if model.config.weight_averaging else None
    return TrainState(params, adam, np.zeros((pieces, model.carried_size), np.float32), average)


def stack_shards(shards: list[Shard]) -> Grids:
    """[devices, parts, ...] for the encoder and decoder, [devices, ...] for the context."""
    return stack(
        [Grids(stack(each.encoder) if each.encoder else None, each.context, stack(each.decoder)) for each in shards]
    )


def compile_step(model: DialogueModel) -> Any:
    """`(TrainState, StepInput, stacked DeviceInput) -> (TrainState, StepResult)` on all devices."""
    return across_all_devices(functools.partial(_train_step, model))


def _adam(config: Config) -> optax.GradientTransformation:
    return optax.scale_by_adam(b1=config.momentum, b2=0.999, eps=1e-8)


def _train_step(
    model: DialogueModel, state: TrainState, given: StepInput, own: DeviceInput
) -> tuple[TrainState, StepResult]:
    config = model.config
    key = noise.fold(noise.root_key(given.seed), noise.Purpose.TRAINING, given.step)
    gradients, (totals, carried) = jax.grad(negative_elbo, has_aux=True)(
        state.params, model, given.turns, own.grids, state.carried, key, given.kl_weight
    )
    if jax.device_count() > 1:  # XLA would copy them even for one
        gradients = lax.psum(gradients, DEVICES)
    norm = optax.tree.norm(gradients)
    clipped = optax.tree.scale(config.clip_norm / jnp.maximum(norm, config.clip_norm), gradients)
    directions, adam = _adam(config).update(clipped, state.adam)

    def updated(weights: jax.Array, direction: jax.Array) -> jax.Array:
        decay = config.weight_decay * weights if weights.ndim > 1 else 0
        return weights - given.learning_rate * (direction + decay)

    applied = jnp.isfinite(norm) & jnp.isfinite(totals.loss)
    params, adam = optax.tree.where(
        applied, (jax.tree.map(updated, state.params, directions), adam), (state.params, state.adam)
    )
    result = StepResult(totals, norm, applied, lax.pmax(own.stop_signal, DEVICES))
    # Early on the average reaches back about a tenth of the steps so far, and so forgets the first weights.
    newest = jnp.maximum(1 - config.weight_averaging, 9 / (given.step + 10))
    average = state.average and optax.incremental_update(params, state.average, newest)
    return TrainState(params, adam, jnp.where(jnp.isfinite(carried), carried, 0), average), result
