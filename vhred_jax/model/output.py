"""From the decoder's features to probabilities of tokens, in one level or two.

Token ids go by falling frequency. With two levels, the first chooses a common token or the class of all rare
ones, and the second a token within that class. The probabilities still sum to one exactly, and scoring needs
the large second level only for the few rows whose target is rare.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from vhred_jax.model import softmax
from vhred_jax.model.softmax import Arithmetic, Softmax

_CPU_CHUNK_ROWS, _ACCELERATOR_CHUNK_ROWS = 512, 4096
_RARE_CHUNK_DIVISOR = 8  # about one target in eight is rare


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

    def logits(self, features: jax.Array) -> jax.Array:
        """[rows, vocabulary] log-probabilities, up to a constant in each row."""
        first = softmax.logits_of(self.precision, self.first, features)
        if self.rare is None:
            return first
        within = jax.nn.log_softmax(softmax.logits_of(self.precision, self.rare, features))
        return jnp.concatenate([first[:, :-1], first[:, -1:] + within], axis=1)

    def token_nats(self, features: jax.Array, targets: jax.Array, scored: jax.Array) -> jax.Array:
        """[rows] -log p(target), or zero where the row is not scored."""
        nats = jnp.zeros(len(targets))
        for rows, arguments in self._levels(features, targets, scored):
            nats = nats.at[rows].add(softmax.token_nats(*arguments))
        return nats

    def total_nats(self, features: jax.Array, targets: jax.Array, scored: jax.Array) -> jax.Array:
        """The sum of `token_nats`, with a fast gradient."""
        totals = (softmax.total_nats(*arguments) for _, arguments in self._levels(features, targets, scored))
        return sum(totals, jnp.zeros(()))

    def _levels(self, features: jax.Array, targets: jax.Array, scored: jax.Array) -> Iterator[tuple[Any, tuple]]:
        """For each level: the order in which it takes the rows, and the arguments of its softmax."""
        chunk_rows = _CPU_CHUNK_ROWS if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK_ROWS
        last = len(self.first.bias) - 1
        yield (
            slice(None),
            (Arithmetic(self.precision, chunk_rows), self.first, features, targets.clip(max=last), scored),
        )
        if self.rare is not None:
            is_rare = scored & (targets >= last)
            rows = jnp.argsort(~is_rare)  # rare ones first, so that the chunks after them are skipped
            how = Arithmetic(self.precision, chunk_rows // _RARE_CHUNK_DIVISOR)
            yield rows, (how, self.rare, features[rows], (targets[rows] - last).clip(min=0), is_rare[rows])
