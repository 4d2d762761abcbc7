"""What the model needs of a prior or a posterior."""

import abc
from typing import TYPE_CHECKING, Annotated

import jax
import numpy as np
from flax import struct

from vhred_jax.arrays import Array


class Distribution(struct.PyTreeNode, abc.ABC):
    """A distribution of z for each row. Its fields are arrays with the same leading axes.

    It also has a `mean` and a `variance` of shape [..., latent], as fields or as properties.
    """

    if TYPE_CHECKING:

        @property
        def mean(self) -> Array: ...

        @property
        def variance(self) -> Array: ...

    @abc.abstractmethod
    def sample(self, noise: Annotated[Array, "... noise_size"]) -> Annotated[jax.Array, "... latent"]:
        """A draw, from standard normal noise. A posterior's must be differentiable."""

    @abc.abstractmethod
    def log_density(self, z: Annotated[Array, "... latent"]) -> Annotated[jax.Array, "..."]: ...

    @property
    def noise_size(self) -> int:
        return self.mean.shape[-1]

    def kl_by_dimension(self, prior: "Distribution") -> Annotated[jax.Array, "... latent"] | None:
        """KL[self || prior] in nats. Without a closed form this is None, and the KL is estimated from the draws."""
        return None

    def log_density_table(self, z: np.ndarray) -> Annotated[np.ndarray, "draws rows"]:
        """Every z under every row's distribution, for the mutual information."""
        return np.asarray(
            jax.lax.map(lambda one: self.log_density(jax.numpy.broadcast_to(one, self.mean.shape)), z), float
        )
