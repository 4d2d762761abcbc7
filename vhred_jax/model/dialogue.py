"""The one model: an HRED is a VHRED without the latent, and a language model is its decoder alone."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from vhred_jax.batching.lanes import GridShape, pack
from vhred_jax.config import Config
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.model.decoder import Decoder, Steering, decoder_cell
from vhred_jax.model.latent import Gaussian, GaussianHead
from vhred_jax.model.layers import table_initializer
from vhred_jax.model.output import OutputLayer
from vhred_jax.model.rnn import Context, Encoder
from vhred_jax.model.softmax import Softmax

Params = dict[str, Any]


class DialogueModel(nn.Module):
    """The parts and their wiring. It holds no state and draws no noise: callers pass both in."""

    config: Config
    vocabulary_size: int

    def setup(self) -> None:
        config, initializer = self.config, table_initializer(self.config)
        self.embedding = self.param("embedding", initializer, (self.vocabulary_size, config.embedding_size))
        self.encoder, self.context, self.decoder = Encoder(config), Context(config), Decoder(config)
        self.prior, self.posterior = GaussianHead(config), GaussianHead(config)
        features = config.decoder_size if config.output_layer == "direct" else config.embedding_size
        is_tied = config.output_layer == "tied"
        self.output_table = (
            self.embedding if is_tied else self.param("output_table", initializer, (self.vocabulary_size, features))
        )
        self.output_bias = self.param("output_bias", nn.initializers.zeros, (self.vocabulary_size,))
        if self.has_rare_class:
            self.rare_vector = self.param("rare_vector", initializer, (1, features))
            self.rare_bias = self.param("rare_bias", nn.initializers.zeros, (1,))

    @property
    def has_rare_class(self) -> bool:
        return 0 < self.config.common_tokens < self.vocabulary_size

    @property
    def output_layer(self) -> OutputLayer:
        tokens, common = Softmax(self.output_table, self.output_bias), self.config.common_tokens
        if not self.has_rare_class:
            return OutputLayer(self.config.precision, tokens)
        first = jax.tree.map(
            lambda each, rare: jnp.concatenate([each[:common], rare]), tokens, Softmax(self.rare_vector, self.rare_bias)
        )
        return OutputLayer(self.config.precision, first, jax.tree.map(lambda each: each[common:], tokens))

    @property
    def directions(self) -> int:
        return 2 if self.config.encoder == "bidirectional" else 1

    @property
    def encoded_size(self) -> int:
        return self.directions * self.config.encoder_size

    @property
    def decoder_state_size(self) -> int:
        return decoder_cell(self.config).state_size

    @property
    def carried_size(self) -> int:
        """The width of the state that sums up a dialogue so far."""
        return self.config.context_size if self.config.has_context else self.decoder_state_size

    def embed_for_encoder(self, tokens: jax.Array) -> jax.Array:
        """[2, rows] -> [directions, rows, embedding]."""
        return self.embedding[tokens[: self.directions]]

    def embed_for_decoder(self, tokens: jax.Array) -> jax.Array:
        """[rows] -> [rows, embedding]. A turn begins with zeros."""
        return jnp.where(tokens[:, None] == END, 0, self.embedding[tokens])

    def latents(self, context: jax.Array, encoded_reply: jax.Array) -> tuple[Gaussian, Gaussian]:
        """The prior p(z | context) and the posterior q(z | context, reply)."""
        return self.prior(context), self.posterior(jnp.concatenate([context, encoded_reply], axis=-1))

    def begin_turn(self, context: jax.Array, z: jax.Array | None) -> tuple[jax.Array, Steering]:
        """The decoder's first state and steering. A language model's context is its decoder's state."""
        if not self.config.has_context:
            return context, Steering()
        condition = context if z is None else jnp.concatenate([context, z], axis=-1)
        return self.decoder.start(condition), self.decoder.steer(condition)

    def __call__(self) -> jax.Array:
        """Pass one token through every part in use, which is how Flax finds the parameters."""
        lanes = pack(np.ones(1, int), GridShape(1, (1,)))
        lanes, tokens = jax.tree.map(jnp.asarray, lanes), jnp.zeros((2, len(lanes.position)), int)
        context, z = jnp.zeros((1, self.carried_size)), None
        if self.config.has_context:
            encoded = self.encoder(lanes, self.embed_for_encoder(tokens), jnp.zeros((1, self.encoded_size)))
            context = self.context(lanes, encoded[lanes.sequence], context)[:1]
            z = self.latents(context, encoded)[1].mean if self.config.has_latent else None
        state, steering = self.begin_turn(context, z)
        return self.decoder.step(state, self.embed_for_decoder(tokens[0, :1]), steering)[0]

    @nn.nowrap
    def bound(self, params: Params) -> "DialogueModel":
        """The model with these weights, for use inside one pure function."""
        return self.bind({"params": params})

    @nn.nowrap
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return shapes_by_name(jax.eval_shape(self.init, jax.random.key(0))["params"])

    @nn.nowrap
    def view_of(self, corpus: TokenCorpus) -> TokenCorpus:
        """The corpus such that every turn but each dialogue's first is one that this model decodes."""
        return corpus.with_openings() if self.config.decodes_first_turn else corpus


def shapes_by_name(params: Params) -> dict[str, tuple[int, ...]]:
    return {name: tuple(each.shape) for name, each in flatten_dict(params, sep="/").items()}


def model_for(config: Config, tokenizer_size: int) -> DialogueModel:
    return DialogueModel(config, max(tokenizer_size, config.vocabulary_size * config.pad_vocabulary))
