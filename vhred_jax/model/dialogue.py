"""The one model: an HRED is a VHRED without the latent, and a language model is its decoder alone."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from vhred_jax.batching.lanes import Array, GridShape, Lanes, pack
from vhred_jax.config import Config
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.model.attention import Attention, Pointer
from vhred_jax.model.bag_of_words import BagOfWords
from vhred_jax.model.conversation import ConversationLatent
from vhred_jax.model.decoder import Decoded, Decoder, Steering, decoder_cell
from vhred_jax.model.latent import Distribution, Head, Posterior
from vhred_jax.model.layers import table_initializer
from vhred_jax.model.output import OutputLayer
from vhred_jax.model.rnn import Context, Encoder
from vhred_jax.model.softmax import Softmax

Params = dict[str, Any]


class Situation(NamedTuple):
    """What a turn is written from, besides z."""

    state: Array  # [turns, carried] sums up the dialogue so far
    recent: Array  # [turns, attention_tokens] its last tokens, filled up in front with end tokens
    speaker: Array  # [turns] whose turn it is; 0 if unknown


class Prediction(NamedTuple):
    """For each row, what decides the next token's probabilities."""

    features: jax.Array
    pointer: Pointer | None


class DialogueModel(nn.Module):
    """The parts and their wiring. It holds no state and draws no noise: callers pass both in."""

    config: Config
    vocabulary_size: int

    def setup(self) -> None:
        config, initializer = self.config, table_initializer(self.config)
        self.embedding = self.param("embedding", initializer, (self.vocabulary_size, config.embedding_size))
        features = config.decoder_size if config.output_layer == "direct" else config.embedding_size
        self.encoder = Encoder(config, config.encoder_size, config.encoder_layers, self.is_pooled)
        self.context, self.decoder, self.attention = Context(config), Decoder(config), Attention(config, features)
        self.prior, self.posterior = Head(config, 1 if config.has_conversation_latent else 2), Head(config, 2)
        self.conversation, self.bag_of_words = ConversationLatent(config), BagOfWords(config, self.vocabulary_size)
        is_tied = config.output_layer == "tied"
        self.output_table = (
            self.embedding if is_tied else self.param("output_table", initializer, (self.vocabulary_size, features))
        )
        self.output_bias = self.param("output_bias", nn.initializers.zeros, (self.vocabulary_size,))
        if self.has_rare_class:
            self.rare_vector = self.param("rare_vector", initializer, (1, features))
            self.rare_bias = self.param("rare_bias", nn.initializers.zeros, (1,))
        if config.has_speakers:
            self.speaker_table = self.param("speaker_table", initializer, (config.speakers + 1, config.speaker_size))
        if config.has_context and config.utterance_drop:
            self.dropped_turn = self.param("dropped_turn", nn.initializers.zeros, (self.summary_size,))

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
    def is_pooled(self) -> bool:
        return self.config.has_latent and self.config.pooled_posterior

    @property
    def summary_size(self) -> int:
        """The encoder's final states, which are the part of an encoded turn that the context reads."""
        return self.directions * self.config.encoder_layers * self.config.encoder_size

    @property
    def encoded_size(self) -> int:
        return self.summary_size + self.is_pooled * self.directions * self.config.encoder_size

    @property
    def decoder_state_size(self) -> int:
        return self.config.decoder_layers * decoder_cell(self.config).state_size

    @property
    def carried_size(self) -> int:
        """The width of the state that sums up a dialogue so far."""
        return self.config.context_state_size if self.config.has_context else self.decoder_state_size

    def embed_for_encoder(self, tokens: jax.Array) -> jax.Array:
        """[2, rows] -> [directions, rows, embedding]."""
        return self.embedding[tokens[: self.directions]]

    def embed_for_decoder(self, tokens: jax.Array) -> jax.Array:
        """[rows] -> [rows, embedding]. A turn begins with zeros."""
        return jnp.where(tokens[:, None] == END, 0, self.embedding[tokens])

    def condition(self, situation: Situation, *more: jax.Array | None) -> jax.Array:
        """The state, the speaker's embedding and `more`, side by side."""
        speaker = self.speaker_table[situation.speaker] if self.config.has_speakers else None
        return jnp.concatenate([each for each in (situation.state, speaker, *more) if each is not None], axis=-1)

    def latents(self, situation: Situation, encoded_reply: jax.Array) -> tuple[Distribution, Posterior]:
        """The prior p(z | context) and the posterior q(z | context, reply)."""
        reply = encoded_reply[:, self.summary_size :] - 1 if self.is_pooled else encoded_reply  # see Encoder
        prior = self.prior(self.condition(situation))
        return prior, self.posterior(self.condition(situation, reply), prior)

    def begin_turn(self, situation: Situation, z: jax.Array | None) -> tuple[jax.Array, Steering]:
        """The decoder's first state and steering. A language model's context is its decoder's state."""
        if not self.config.has_context:
            return situation.state, Steering()
        condition = self.condition(situation, z)
        return self.decoder.start(condition), self.decoder.steer(condition)

    def predict(self, decoded: Decoded, recent: jax.Array, lanes: Lanes | None = None) -> Prediction:
        """`recent` has a row for each sequence of `lanes`, or without them for each row of `decoded`."""
        if not self.config.window:
            return Prediction(decoded.features, None)
        read, pointer = self.attention(self.embedding, decoded.hidden, recent, lanes)
        return Prediction(decoded.features + read, pointer)

    def token_nats(self, prediction: Prediction, targets: jax.Array, scored: jax.Array) -> jax.Array:
        """[rows] -log p(target), or zero where the row is not scored."""
        nats = self.output_layer.token_nats(prediction.features, targets, scored)
        return jnp.where(scored, prediction.pointer.mixed_nats(nats, targets), 0) if prediction.pointer else nats

    def total_nats(self, prediction: Prediction, targets: jax.Array, scored: jax.Array) -> jax.Array:
        if prediction.pointer:
            return self.token_nats(prediction, targets, scored).sum()
        return self.output_layer.total_nats(prediction.features, targets, scored)

    def __call__(self) -> Prediction:
        """Pass one token through every part in use, which is how Flax finds the parameters."""
        config, lanes = self.config, jax.tree.map(jnp.asarray, pack(np.ones(1, int), GridShape(1, (1,))))
        tokens, z = jnp.zeros((2, len(lanes.position)), int), None
        situation = Situation(jnp.zeros((1, self.carried_size)), jnp.zeros((1, config.window), int), tokens[0, :1])
        if config.has_context:
            encoded = self.encoder(lanes, self.embed_for_encoder(tokens), jnp.zeros((1, self.encoded_size)))
            summaries = encoded[lanes.sequence, : self.summary_size]
            self.context(lanes, summaries, situation.state)
        if config.has_conversation_latent:
            read = self.conversation.encoder(lanes, jnp.stack([summaries] * 2), jnp.zeros((1, 2 * config.context_size)))
            self.conversation.first_state(self.conversation.posterior(read).mean)
        if config.has_latent:
            z = self.latents(situation, encoded)[1].mean
            if config.bow_weight:
                self.bag_of_words(self.condition(situation, z))
        state, steering = self.begin_turn(situation, z)
        return self.predict(self.decoder.step(state, self.embed_for_decoder(tokens[0, :1]), steering), situation.recent)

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
