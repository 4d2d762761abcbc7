"""The optimiser, as an Optax chain."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from vhred_jax.arrays import Array
from vhred_jax.config import OptimizerConfig


def build_optimizer(
    config: OptimizerConfig,
    learning_rate: Array | float,
    own: Callable[[jax.Array], optax.GradientTransformation] | None = None,
) -> optax.GradientTransformation:
    """AdamW, or a user's `own` optimiser, on clipped gradients. Checkpoints store each link's state by its name."""
    clip = ("clip", optax.clip_by_global_norm(config.clip_norm))
    if own is not None:
        return optax.named_chain(clip, ("optimizer", own(jnp.asarray(learning_rate))))
    return optax.named_chain(
        clip,
        ("adam", optax.scale_by_adam(b1=config.momentum)),
        ("decay", optax.add_decayed_weights(config.weight_decay, mask=_matrices)),
        ("rate", optax.scale(-learning_rate)),
    )


def _matrices(params: optax.Params) -> optax.Params:
    return jax.tree.map(lambda each: each.ndim > 1, params)
