"""The optimiser, as an Optax chain."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vhred_jax.arrays import Array
from vhred_jax.config import OptimizerConfig

_TOKEN_TABLES = ("embedding", "output_table")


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
        ("decay", _weight_decay(config)),
        ("rate", optax.scale(-learning_rate)),
    )


def share_in_average(config: OptimizerConfig, step: Array) -> jax.Array:
    """The newest weights' share in the moving average. It is larger early on, so the first weights are forgotten."""
    offset = 1 / config.averaging_lag
    return jnp.maximum(1 - config.weight_averaging, (offset - 1) / (step + offset))


def _weight_decay(config: OptimizerConfig) -> optax.GradientTransformation:
    """On matrices. Rare tokens are what a model memorises, so their rows may decay faster, and common ones' slower."""

    def decayed(path: jax.tree_util.KeyPath, update: jax.Array, weights: jax.Array) -> jax.Array:
        if weights.ndim < 2:
            return update
        if config.rare_token_decay and jax.tree_util.keystr(path, simple=True) in _TOKEN_TABLES:
            weights = weights * _rarity(len(weights), config.rare_token_decay)[:, None]
        return update + config.weight_decay * weights

    return optax.stateless(lambda updates, params: jax.tree.map_with_path(decayed, updates, params))


def _rarity(tokens: int, power: float) -> np.ndarray:
    """Each token's rank to this power, scaled to a mean of one. Token ids go by falling frequency."""
    rarity = (np.arange(1, tokens + 1) / tokens) ** power
    return (rarity / rarity.mean()).astype(np.float32)
