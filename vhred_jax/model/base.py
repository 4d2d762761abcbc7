"""What every model has: embeddings, and a decoder that gives each token its probability."""

from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array, PyTree
from vhred_jax.batching.batch import Batch, DecoderTokens
from vhred_jax.config import ModelConfig
from vhred_jax.corpus.tokenizers import END, UNKNOWN
from vhred_jax.kernels.layouts import Layout
from vhred_jax.kernels.softmax import Softmax
from vhred_jax.model.attention import Attention, Pointer
from vhred_jax.model.decoder import Conditioning, Decoder
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.layers import LayerStyle
from vhred_jax.model.noise import DropoutMasks, Noise, Purpose, fold
from vhred_jax.model.output import OutputLayer
from vhred_jax.model.rnn import Stack
from vhred_jax.model.segments import read_through
from vhred_jax.model.softmax_mixture import Components, SoftmaxMixture
from vhred_jax.model.terms import Context
from vhred_jax.parts.slots import ModelParts


class Inferred(NamedTuple):
    """What a model knows of each reply before it decodes it."""

    context: Context
    prior: Distribution | None = None
    posterior: Distribution | None = None


class DecoderCondition(NamedTuple):
    """What stays the same while a reply is decoded."""

    conditioning: Conditioning
    recent: Annotated[Array, "replies attention_tokens"] | None  # None without attention


class Prediction(NamedTuple):
    """For each row, what decides the next token's probabilities."""

    features: Annotated[jax.Array, "rows features"]
    components: Components | None  # of a mixture of softmaxes
    pointer: Pointer | None
    state: tuple[PyTree, ...]  # the decoder's


class BaseModel(nn.Module):
    """It holds no state and draws no noise of its own: callers pass both in."""

    config: ModelConfig
    vocabulary_size: int
    parts: ModelParts = ModelParts()
    label_sizes: tuple[int, ...] = ()  # the classes of each label

    def setup(self) -> None:
        config, style, size = self.config, self.style, self.vocabulary_size
        is_direct = config.output_layer == "direct"
        features = config.decoder_size if is_direct else config.embedding_size
        self.embedding = self.table("embedding", size, config.embedding_size)
        self.decoder = Decoder(self.decoder_stack, config.conditioning, None if is_direct else features)
        self.attention = Attention(features, style, config.induction)
        self.softmax_mixture = SoftmaxMixture(config.softmaxes, style)
        is_tied = config.output_layer == "tied"
        self.output_table = self.embedding if is_tied else self.table("output_table", size, features)
        self.output_bias = self.param("output_bias", nn.initializers.zeros, (size,), jnp.float32)
        if self.has_rare_class:
            self.rare_vector = self.table("rare_vector", 1, features)
            self.rare_bias = self.param("rare_bias", nn.initializers.zeros, (1,), jnp.float32)

    def read(self, batch: Batch, key: jax.Array) -> Inferred:
        """The forward pass as far as the decoder. Decoding goes on from here."""
        raise NotImplementedError

    def begin(self, context: Context, z: Array | None) -> tuple[PyTree, DecoderCondition]:
        """The decoder's first state for each reply, and its condition."""
        raise NotImplementedError

    @nn.nowrap
    def zero_state(self, dialogues: int) -> PyTree:
        """In the structure of `Terms.final_state` and `Context.state`."""
        raise NotImplementedError

    def predict(
        self,
        layout: Layout,
        inputs: Array,
        condition: DecoderCondition,
        initial: PyTree,
        masks: DropoutMasks | None = None,
    ) -> Prediction:
        """What follows each of the `inputs`. A turn begins with zeros, in place of the end token's embedding."""
        embedded = jnp.where(inputs[:, None] == END, 0, jnp.asarray(self.embedding)[inputs])
        if masks is not None:
            embedded *= masks.decoder_input
        output_mask = 1.0 if masks is None else masks.decoder_output
        features, hidden, state = self.decoder(layout, embedded, condition.conditioning, initial, output_mask)
        pointer = None
        if condition.recent is not None:
            attended, pointer = self.attention(jnp.asarray(self.embedding), hidden, embedded, condition.recent, layout)
            features += attended
        components = self.softmax_mixture(features, hidden) if self.config.softmaxes > 1 else None
        return Prediction(features, components, pointer, state)

    def reconstruct(
        self, batch: Batch, initial: PyTree, condition: DecoderCondition, noise: Noise
    ) -> tuple[Annotated[jax.Array, "replies"], PyTree]:
        """-log p of each reply under teacher forcing, and the decoder's last states. `noise` is by reply."""
        scored_tokens = batch.replies.scored_tokens

        def read(
            model: BaseModel, grid: DecoderTokens, condition: DecoderCondition, state: PyTree, totals: jax.Array
        ) -> PyTree:
            layout, own = grid.layout, noise.of(grid.reply)
            is_dropped = own.drops(Purpose.WORD_DROP, model.config.word_drop, grid.position) & (grid.inputs != END)
            inputs = jnp.where(is_dropped, UNKNOWN, grid.inputs)
            features, components, pointer, states = model.predict(layout, inputs, condition, state, own.masks)
            is_scored = (layout.position >= 0) & (scored_tokens[grid.reply] > 0)
            output_layer = model.output_layer(noise.train)
            nats = output_layer.nats(layout, features, components, grid.targets, is_scored, expects_sum=pointer is None)
            if pointer is not None:
                nats = jnp.where(is_scored, pointer.mixed_nats(nats, grid.targets), 0)
            return layout.last(states), totals.at[grid.reply].add(nats)

        zeros = jnp.zeros(len(scored_tokens), jnp.float32)
        assert batch.decoder is not None
        final_state, nats = read_through(self, read, batch.decoder, condition, initial, zeros)
        return nats, final_state

    @nn.nowrap
    def noise(self, batch: Batch, key: jax.Array, train: bool) -> Noise:
        config = self.config
        return Noise(fold(key, *batch.identity), train).with_dropout(
            config.dropout, config.embedding_size, config.decoder_size
        )

    def table(self, name: str, rows: int, width: int) -> jax.Array:
        return self.param(name, self.style.table_initializer, (rows, width), jnp.float32)

    def output_layer(self, train: bool = False) -> OutputLayer:
        """Training goes without the calibration, since it would only learn to undo it."""
        temperature = 1.0 if train else self.config.calibration_temperature
        tokens = Softmax(self.output_table / temperature, self.output_bias / temperature)
        if not self.has_rare_class:
            return OutputLayer(self.config.precision, tokens)
        common = self.config.common_tokens
        first = Softmax(
            jnp.concatenate([tokens.table[:common], self.rare_vector / temperature]),
            jnp.concatenate([tokens.bias[:common], self.rare_bias / temperature]),
        )
        return OutputLayer(self.config.precision, first, Softmax(tokens.table[common:], tokens.bias[common:]))

    @property
    def has_rare_class(self) -> bool:
        return 0 < self.config.common_tokens < self.vocabulary_size

    @property
    def style(self) -> LayerStyle:
        return LayerStyle(self.config.initializer, self.config.precision)

    @property
    def decoder_stack(self) -> Stack:
        config, cell = self.config, self.parts.decoder_cell or self.config.decoder
        return Stack(cell, config.decoder_size, config.decoder_layers, self.style, config.mogrifier_rounds)
