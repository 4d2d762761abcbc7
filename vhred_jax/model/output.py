"""From the decoder's features to probabilities of tokens, in one level or two.

Token ids go by falling frequency. With two levels, the first chooses a common token or the class of all rare
ones, and the second a token within that class. The probabilities still sum to one exactly, and scoring needs
the large second level only for the few rows whose target is rare. A mixture of softmaxes mixes the first level.
"""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
import optax

from vhred_jax.arrays import Array
from vhred_jax.kernels.layouts import Layout, Packed
from vhred_jax.kernels.rows import rows_of
from vhred_jax.kernels.softmax import Chunking, Softmax, cross_entropy
from vhred_jax.model.softmax_mixture import Components

_RARE_CHUNKS = 8  # about one target in eight is rare


@dataclasses.dataclass(frozen=True)
class OutputLayer:
    precision: str
    first: Softmax  # all tokens; or the common ones, then the class of the rare
    rare: Softmax | None = None

    def padded(self, tokens: int) -> "OutputLayer":
        """With this many more tokens at the end, of probability zero."""
        table, bias = self.rare or self.first
        last = Softmax(jnp.pad(table, ((0, tokens), (0, 0))), jnp.pad(bias, (0, tokens), constant_values=-jnp.inf))
        return dataclasses.replace(self, rare=last) if self.rare else dataclasses.replace(self, first=last)

    def logits(
        self, features: jax.Array, components: Components | None = None
    ) -> Annotated[jax.Array, "rows vocabulary"]:
        """Log-probabilities, up to a constant in each row."""
        if components is None:
            first = self.first.logits(features, self.precision)
        else:
            first = components.mixed_logits(self.first.logits(components.features, self.precision))
        if self.rare is None:
            return first
        within = jax.nn.log_softmax(self.rare.logits(features, self.precision))
        return jnp.concatenate([first[:, :-1], first[:, -1:] + within], axis=1)

    def nats(
        self,
        layout: Layout,
        features: jax.Array,
        components: Components | None,
        targets: Array,
        is_scored: jax.Array,
        expects_sum: bool,
    ) -> Annotated[jax.Array, "rows"]:
        """-log p(target), or zero where the row is not scored. `expects_sum` is a hint for speed: see `Chunking`."""
        if not isinstance(layout, Packed):
            logits = self.logits(features, components)
            return jnp.where(is_scored, optax.softmax_cross_entropy_with_integer_labels(logits, targets), 0)
        used, last = layout.shape.positions, len(self.first.bias) - 1  # the rows after those are always padding
        features, components, targets, is_scored = rows_of((features, components, targets, is_scored), slice(used))
        how = Chunking(self.precision, layout.shape.tuning.softmax_rows, expects_sum)
        if components is None:
            nats = cross_entropy(how, self.first, features, jnp.minimum(targets, last), is_scored)
        else:
            nats = _mixture_nats(how, self.first, components, jnp.minimum(targets, last), is_scored)
        if self.rare is not None:
            is_rare = is_scored & (targets >= last)
            # Rare ones first, so that the chunks after them are skipped.
            place = jnp.where(is_rare, jnp.cumsum(is_rare), is_rare.sum() + jnp.cumsum(~is_rare)) - 1

            def moved(rows: Array) -> jax.Array:
                return jnp.zeros_like(rows).at[place].set(rows, unique_indices=True)

            how = how._replace(rows=max(min(how.rows // _RARE_CHUNKS, used // 4), 8))
            within = cross_entropy(how, self.rare, *map(moved, (features, jnp.maximum(targets - last, 0), is_rare)))
            nats += within.at[place].get(unique_indices=True)
        return jnp.pad(nats, (0, layout.shape.rows - used))


def _mixture_nats(
    how: Chunking, softmax: Softmax, components: Components, targets: Array, is_scored: jax.Array
) -> Annotated[jax.Array, "rows"]:
    """The softmax takes each of a row's components as a row of its own."""
    rows, count, width = components.features.shape
    nats = cross_entropy(
        how._replace(expects_sum=False),
        softmax,
        components.features.reshape(rows * count, width),
        jnp.repeat(targets, count),
        jnp.repeat(is_scored, count),
    )
    return jnp.where(is_scored, components.mixed_nats(nats.reshape(rows, count)), 0)
