"""What all modules share: initial weights, and matrix products in the configured precision."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer

from vhred_jax.config import Config

_PAPER_DEVIATION = 0.01


def matmul(left: jax.Array, right: jax.Array, precision: str) -> jax.Array:
    """Only the product runs in `precision`: states, gates and sums stay float32."""
    return (left.astype(precision) @ right.astype(precision)).astype(jnp.float32)


def matrix_initializer(config: Config) -> Initializer:
    if config.initializer == "paper":
        return nn.initializers.normal(_PAPER_DEVIATION)
    return nn.initializers.variance_scaling(1.0, "fan_in", "uniform")


def table_initializer(config: Config) -> Initializer:
    """For matrices with a row per token."""
    return nn.initializers.normal(_PAPER_DEVIATION if config.initializer == "paper" else 0.1)


class Affine(nn.Module):
    """x @ kernel + bias."""

    config: Config
    width: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        kernel = self.param("kernel", matrix_initializer(self.config), (inputs.shape[-1], self.width))
        outputs = matmul(inputs, kernel, self.config.precision)
        return outputs + self.param("bias", nn.initializers.zeros, (self.width,)) if self.use_bias else outputs
