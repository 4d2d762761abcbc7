"""What all layers share: how their weights start, and the precision of their products."""

import dataclasses

import flax.linen as nn
import jax
from jax.nn.initializers import Initializer

from vhred_jax.kernels.products import matmul

_PAPER_DEVIATION = 0.01


@dataclasses.dataclass(frozen=True)
class LayerStyle:
    initializer: str
    precision: str

    @property
    def matrix_initializer(self) -> Initializer:
        if self.initializer == "paper":
            return nn.initializers.normal(_PAPER_DEVIATION)
        return nn.initializers.variance_scaling(1.0, "fan_in", "uniform")

    @property
    def table_initializer(self) -> Initializer:
        """For matrices with a row per token."""
        return nn.initializers.normal(_PAPER_DEVIATION if self.initializer == "paper" else 0.1)

    def dense(self, width: int, name: str | None = None, use_bias: bool = True) -> nn.Dense:
        return nn.Dense(width, use_bias, kernel_init=self.matrix_initializer, dot_general=self._product, name=name)

    def _product(self, inputs: jax.Array, kernel: jax.Array, *_: object, **__: object) -> jax.Array:
        return matmul(inputs, kernel, self.precision)
