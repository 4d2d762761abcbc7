"""One update, as each device computes it. All that passes between devices is here."""

import dataclasses
import zlib
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import lax

from vhred_jax.arrays import Array, Params, PyTree
from vhred_jax.batching.batch import Carried
from vhred_jax.batching.steps import Part, Routing
from vhred_jax.config import Config, LossConfig, OptimizerConfig
from vhred_jax.devices.parallel import DEVICES, Bundle
from vhred_jax.errors import UserError
from vhred_jax.kernels.rows import rows_of, rows_or_zero, where_rows
from vhred_jax.model import noise
from vhred_jax.model.base import BaseModel
from vhred_jax.model.build import SMALLEST_BATCH, build_model, initial_params
from vhred_jax.model.terms import Terms
from vhred_jax.objective.loss import Totals, totals_of
from vhred_jax.parts.slots import LOSS_WEIGHTS, Parts
from vhred_jax.training.optimizer import build_optimizer, share_in_average


class TrainState(NamedTuple):
    params: Params
    optimizer: optax.OptState
    carried: PyTree  # for each piece of the last step, the state in which it ended
    average: Params | None  # of `params` over the recent steps


class StepInput(NamedTuple):
    parts: Part  # this device's, with a leading axis of accumulated parts
    routing: Routing
    seed: Array
    step: Array
    learning_rate: Array
    kl_weight: Array
    stop_signal: Array  # the signal that this device's process has received, or 0


class StepResult(NamedTuple):
    totals: Totals
    own_losses: dict[str, jax.Array]  # of a user's loss terms, in nats per token
    gradient_norm: jax.Array
    applied: jax.Array  # False if the update was skipped as not finite
    stop_signal: jax.Array  # passed through the step so that all hosts stop after the same one


@dataclasses.dataclass(frozen=True)
class Learner:
    """A model, its loss and its optimiser, for a step on this many devices."""

    model: BaseModel
    loss: LossConfig
    optimizer: OptimizerConfig
    parts: Parts
    devices: int = 1

    @classmethod
    def of(
        cls, config: Config, tokenizer_size: int, parts: Parts, devices: int = 1, label_sizes: tuple[int, ...] = ()
    ) -> "Learner":
        model = build_model(config, tokenizer_size, parts, label_sizes)
        return cls(model, config.only(LossConfig), config.only(OptimizerConfig), parts, devices)

    def step(self, state: TrainState, bundle: Bundle) -> tuple[TrainState, StepResult]:
        given: StepInput = bundle.opened()
        gradients, (totals, own_losses, carried) = jax.grad(self.loss_of, has_aux=True)(
            state.params, state.carried, given
        )
        stop_signal = given.stop_signal
        if self.devices > 1:
            gradients, stop_signal = lax.psum(gradients, DEVICES), lax.pmax(stop_signal, DEVICES)
        optimizer = build_optimizer(self.optimizer, given.learning_rate, self.parts.optimizer)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
        # `optax.apply_if_finite` would branch, for which a GPU waits for the host.
        norm = optax.tree.norm(gradients)
        applied = jnp.isfinite(norm) & jnp.isfinite(totals.loss)
        params, optimizer_state = optax.tree.where(
            applied, (optax.apply_updates(state.params, updates), optimizer_state), (state.params, state.optimizer)
        )
        average = state.average
        if average is not None:
            average = optax.incremental_update(params, average, share_in_average(self.optimizer, given.step))
        carried = jax.tree.map(lambda each: jnp.where(jnp.isfinite(each), each, 0), carried)
        result = StepResult(totals, own_losses, norm, applied, jnp.asarray(stop_signal))
        return TrainState(params, optimizer_state, carried, average), result

    def loss_of(self, params: Params, carried: PyTree, given: StepInput) -> tuple[jax.Array, PyTree]:
        """The whole step's loss per token. Its gradient is the share that passes through this device's parts."""
        key = noise.fold(noise.root_key(given.seed), noise.Purpose.TRAINING, given.step)
        routing, initial = given.routing, rows_or_zero(carried, given.routing.carried_from)

        def forward(part: Part) -> Terms:
            is_continued = routing.carried_from[part.pieces] >= 0
            batch = part.batch._replace(carried=Carried(rows_of(initial, part.pieces), is_continued))
            return self.model.apply({"params": params}, batch, key, train=True)  # type: ignore[return-value]

        if len(given.parts.pieces) == 1:
            terms = forward(rows_of(given.parts, 0))
        else:  # only one part's activations are alive at a time; they are computed again on the way back
            terms = _end_to_end(lax.map(jax.checkpoint(forward), given.parts))
        if self.devices > 1:
            terms = jax.tree.map(_from_all_devices, terms)
        final = where_rows(routing.piece_place >= 0, rows_of(terms.final_state, routing.piece_place), initial)
        terms = terms._replace(final_state=None)
        if self.devices * len(given.parts.pieces) > 1:
            terms = rows_of(terms, routing.reply_place).only_where(routing.reply_place >= 0)

        totals, own_losses = totals_of(terms, self.loss, given.kl_weight), self._own_losses(params, terms, key)
        totals = totals._replace(loss=totals.loss + totals.tokens * sum(own_losses.values()))
        return totals.loss_per_token, (totals, own_losses, final)

    def initial_params(self, key: jax.Array) -> Params:
        """The model's, and under `LOSS_WEIGHTS` those of any loss terms that have weights."""
        params = initial_params(self.model, key)
        if modules := {name: term for name, term in self.parts.losses.items() if isinstance(term, nn.Module)}:
            terms = _end_to_end(self.model.apply({"params": params}, SMALLEST_BATCH, key, train=True))
            own = {name: term.init(_key_of(name, key), terms, key).get("params") for name, term in modules.items()}
            if own := {name: weights for name, weights in own.items() if weights}:
                params[LOSS_WEIGHTS] = own
        return params

    def initial_state(self, params: Params, pieces: int) -> TrainState:
        optimizer = build_optimizer(self.optimizer, jnp.float32(self.optimizer.learning_rate), self.parts.optimizer)
        average = params if self.optimizer.weight_averaging else None
        return TrainState(params, optimizer.init(params), self.model.zero_state(pieces), average)

    def _own_losses(self, params: Params, terms: Terms, key: jax.Array) -> dict[str, jax.Array]:
        losses = {}
        value: PyTree
        for name, term in self.parts.losses.items():
            if isinstance(term, nn.Module):
                weights = params.get(LOSS_WEIGHTS, {}).get(name, {})
                if self.devices > 1:  # every device finds their whole gradient, and the step adds those up
                    weights = optax.scale_gradient(weights, 1 / self.devices)
                value = term.apply({"params": weights}, terms, _key_of(name, key))
            else:
                value = term(terms, _key_of(name, key))
            if jnp.ndim(value):
                raise UserError(
                    f"The loss term {name!r} must give one number, not an array of shape {jnp.shape(value)}."
                )
            losses[name] = jnp.asarray(value, jnp.float32)
        return losses


def _key_of(name: str, key: jax.Array) -> jax.Array:
    return noise.fold(key, noise.Purpose.OWN_PART, zlib.crc32(name.encode()))


def _end_to_end(tree: PyTree) -> PyTree:
    """With the first two axes merged."""
    return jax.tree.map(lambda each: each.reshape(each.shape[0] * each.shape[1], *each.shape[2:]), tree)


def _from_all_devices(own: jax.Array) -> jax.Array:
    """Every device's rows, end to end. Only this device's carry a gradient, so the way back needs no exchange."""
    everyones = lax.all_gather(lax.stop_gradient(own), DEVICES)
    return _end_to_end(lax.dynamic_update_index_in_dim(everyones, own, lax.axis_index(DEVICES), 0))
