"""An LSTM with layer normalisation (Ba et al. 2016) as the decoder's cell.

vhred train --parts=experiments/parts/layer_norm_lstm.py --part_settings=decoder_cell.forget_bias=2
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

import vhred_jax

Carry = tuple[jax.Array, jax.Array]


class LayerNormLstm(nn.RNNCellBase):
    features: int = 0  # set from --decoder_size
    forget_bias: float = 1.0
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, carry: Carry, inputs: jax.Array) -> tuple[Carry, jax.Array]:
        hidden, memory = carry
        projected = nn.Dense(4 * self.features, use_bias=False)(jnp.concatenate([inputs, hidden], axis=-1))
        input_gate, forget_gate, output_gate, candidate = jnp.split(nn.LayerNorm(self.epsilon)(projected), 4, axis=-1)
        memory = nn.sigmoid(forget_gate + self.forget_bias) * memory + nn.sigmoid(input_gate) * jnp.tanh(candidate)
        hidden = nn.sigmoid(output_gate) * jnp.tanh(nn.LayerNorm(self.epsilon)(memory))
        return (hidden, memory), hidden

    @nn.nowrap
    def initialize_carry(self, rng: jax.Array, input_shape: tuple[int, ...]) -> Carry:
        zeros = jnp.zeros((*input_shape[:-1], self.features), jnp.float32)
        return zeros, zeros


parts = vhred_jax.Parts(decoder_cell=LayerNormLstm())
