"""A small Transformer (Vaswani et al. 2017) as the turn encoder.

vhred train --parts=experiments/parts/transformer_encoder.py --part_settings=encoder.layers=2
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

import vhred_jax


class TransformerEncoder(nn.Module):
    width: int = 64
    heads: int = 4
    layers: int = 1
    dropout: float = 0.1

    @nn.compact
    def __call__(self, embedded: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        """One turn: `embedded` is [length, embedding], and `mask` [length] is False on padding."""
        dropout = nn.Dropout(self.dropout, deterministic=not train)
        x = nn.Dense(self.width)(embedded) + sinusoids(len(embedded), self.width)
        for _ in range(self.layers):
            x += dropout(nn.MultiHeadAttention(self.heads)(nn.LayerNorm()(x), mask=mask[None, None, :]))
            x += dropout(nn.Dense(self.width)(nn.relu(nn.Dense(2 * self.width)(nn.LayerNorm()(x)))))
        return jnp.mean(nn.LayerNorm()(x), axis=0, where=mask[:, None])


def sinusoids(length: int, width: int) -> jax.Array:
    angles = jnp.arange(length)[:, None] / 10_000 ** (jnp.arange(width) // 2 * 2 / width)
    return jnp.where(jnp.arange(width) % 2, jnp.cos(angles), jnp.sin(angles))


parts = vhred_jax.Parts(encoder=TransformerEncoder())
