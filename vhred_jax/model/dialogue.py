"""HRED, VHRED and VHCR. `DialogueModel.__call__` is the one forward pass: training and scoring both call it."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array, PyTree
from vhred_jax.batching.batch import Batch
from vhred_jax.batching.padding import PaddedBatch
from vhred_jax.kernels.layouts import as_layout
from vhred_jax.kernels.rows import rows_of, where_rows, zero_unless
from vhred_jax.model.bag_of_words import BagOfWords
from vhred_jax.model.base import BaseModel, DecoderCondition, Inferred
from vhred_jax.model.context import ContextRnn, ContextState, ConversationLatent, side_by_side
from vhred_jax.model.encoder import Encoded, RnnEncoder, WholeTurnEncoder
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.labels import Label, infer_labels
from vhred_jax.model.latent import LatentNetwork, built_in_family
from vhred_jax.model.noise import Noise, Purpose, draw, fold
from vhred_jax.model.padded import as_batch, shaped_like
from vhred_jax.model.rnn import Stack
from vhred_jax.model.terms import Context, ConversationTerms, Terms


class DialogueModel(BaseModel):
    """An HRED is a VHRED without z, and VHCR is one with a second latent, g, for the whole conversation."""

    has_bag_of_words: bool = False

    def __call__(
        self, dialogues: PaddedBatch | Batch, key: jax.Array, train: bool = False, from_prior: jax.Array | bool = False
    ) -> Terms:
        """Each turn's terms of the bound, under one draw of z. `train` turns on dropout and the other drops."""
        batch = as_batch(dialogues, self.config, len(self.label_sizes), whole_turns=self.parts.encoder is not None)
        noise = self.noise(batch, key, train)
        own_noise = noise.of(batch.replies.turn)

        encoded = self.encoder(batch.encoder, jnp.asarray(self.embedding), noise)  # a vector for each turn
        g, of_g = self.draw_g(batch, encoded, key)  # VHCR only
        context, final_state = self.contextualize(batch, encoded, g, noise)  # what was said before each turn
        context = self.with_labels(batch, context, encoded, own_noise.keys)  # given, or else drawn
        z = None
        if self.config.has_latent:
            prior, posterior = self.latents(batch, context, encoded)
            z = draw(posterior, own_noise.keys)
            if from_prior is not False:  # to measure how much the decoder relies on z
                z = jnp.where(from_prior, draw(prior, own_noise.keys), z)
        reconstruction, _ = self.reconstruct(batch, *self.begin(context, z), own_noise)

        terms = Terms.of(batch.replies.scored_tokens, reconstruction)
        if z is not None:
            terms = terms.with_latent(prior, posterior, z).with_conversation(of_g)
        terms = terms.with_labels(context.labels)
        if self.has_bag_of_words and (train or self.is_initializing()):
            terms = terms._replace(bag_of_words=self.bag_of_words(side_by_side(context.vector, z), batch))
        return shaped_like(dialogues, terms._replace(context=context.vector, final_state=final_state))

    def draw_g(
        self, batch: Batch, encoded: Encoded, key: jax.Array
    ) -> tuple[jax.Array | None, ConversationTerms | None]:
        """g ~ q(g | turns) for each dialogue, and what it costs."""
        if batch.conversations is None:
            return None, None
        turns, identity, temperature, is_charged = batch.conversations
        prior, posterior = self.conversation(turns, encoded.for_context)
        g = draw(posterior, fold(key, *identity, Purpose.CONVERSATION), temperature)
        costs = (posterior.kl_by_dimension(prior), posterior.log_density(g) - prior.log_density(g))
        return g, ConversationTerms(is_charged, *zero_unless(is_charged, rows_of(costs, batch.replies.dialogue)))

    def contextualize(
        self, batch: Batch, encoded: Encoded, g: jax.Array | None, noise: Noise
    ) -> tuple[Context, ContextState]:
        """Each reply's context, and each dialogue's last state."""
        assert batch.history is not None
        config, replies, layout = self.config, batch.replies, as_layout(batch.history.layout)
        initial = self.zero_state(len(layout.last_row)) if g is None else self.conversation.first_state(g)
        if batch.carried is not None:  # a dialogue that goes on keeps its g, unless it has drawn another
            carried, is_continued = batch.carried
            initial = where_rows(is_continued, carried if g is None else carried._replace(g=g), initial)
        turns = encoded.for_context
        if config.utterance_drop:
            is_dropped = noise.drops(Purpose.UTTERANCE_DROP, config.utterance_drop)
            turns = jnp.where(jnp.asarray(is_dropped)[..., None], self.stand_in(turns.shape[1]), turns)
        states, outputs = self.context(layout, turns[batch.history.turn], initial)
        state, vector = rows_of((states, outputs), replies.history_row)
        if config.has_speakers:
            is_hidden = noise.of(replies.turn).drops(Purpose.SPEAKER_DROP, config.speaker_drop)
            vector = side_by_side(vector, jnp.asarray(self.speaker_table)[jnp.where(is_hidden, 0, replies.speaker)])
        return Context(vector, replies.recent, state), layout.last(states)

    def with_labels(self, batch: Batch, context: Context, encoded: Encoded, keys: jax.Array | None) -> Context:
        """Their embeddings are added to the context, so a run with labels can start from the weights of one without."""
        if not self.label_sizes:
            return context
        vector, reply = jnp.asarray(context.vector), encoded.for_posterior[batch.replies.turn]
        embedded, terms = infer_labels(self.labels, batch.replies, vector, reply, keys)
        return context._replace(vector=vector + embedded, labels=terms)

    def latents(self, batch: Batch, context: Context, encoded: Encoded) -> tuple[Distribution, Distribution]:
        """The prior p(z | context) and the posterior q(z | context, reply)."""
        prior = self.prior(jnp.asarray(context.vector))
        return prior, self.posterior(side_by_side(context.vector, encoded.for_posterior[batch.replies.turn]), prior)

    def begin(self, context: Context, z: Array | None) -> tuple[PyTree, DecoderCondition]:
        state, conditioning = self.decoder.start(side_by_side(context.vector, z))
        return state, DecoderCondition(conditioning, context.recent if self.config.attended_tokens else None)

    def read(self, batch: Batch, key: jax.Array) -> Inferred:
        noise = self.noise(batch, key, train=False)
        encoded = self.encoder(batch.encoder, jnp.asarray(self.embedding), noise)
        context, _ = self.contextualize(batch, encoded, self.draw_g(batch, encoded, key)[0], noise)
        context = self.with_labels(batch, context, encoded, keys=None)
        return (
            Inferred(context, *self.latents(batch, context, encoded)) if self.config.has_latent else Inferred(context)
        )

    def setup(self) -> None:
        super().setup()
        config, parts, style = self.config, self.parts, self.style
        self.encoder: RnnEncoder | WholeTurnEncoder
        if parts.encoder is not None:
            self.encoder = WholeTurnEncoder(parts.encoder.clone())
        else:
            stack = Stack(parts.encoder_cell or "gru", config.encoder_size, config.encoder_layers, style)
            directions = 2 if config.encoder == "bidirectional" else 1
            self.encoder = RnnEncoder(stack, directions, is_pooled=config.has_latent and config.pooled_posterior)
        self.context = ContextRnn(self.context_stack, config.context_projection)
        family = (parts.latent_family or built_in_family(config, style)).clone(size=config.latent_size)
        prior_layers = 1 if config.has_conversation_latent else 2
        self.prior = LatentNetwork(family.clone(), config.latent_hidden_size, prior_layers, style)
        self.posterior = LatentNetwork(family.clone(), config.latent_hidden_size, 2, style)
        self.conversation = ConversationLatent(
            self.context_stack, config.conversation_size, config.latent_hidden_size, config.variance_scale
        )
        self.bag_of_words = BagOfWords(config.bow_size, self.vocabulary_size, style)
        self.labels = [Label(size, config.context_size, style) for size in self.label_sizes]
        if config.has_speakers:
            self.speaker_table = self.table("speaker_table", config.speakers + 1, config.speaker_size)

    @nn.compact
    def stand_in(self, width: int) -> jax.Array:
        """What the context RNN reads in place of a dropped turn."""
        return self.param("dropped_turn", nn.initializers.zeros, (width,), jnp.float32)

    @nn.nowrap
    def zero_state(self, dialogues: int) -> ContextState:
        config = self.config
        g = jnp.zeros((dialogues, config.conversation_size), jnp.float32) if config.has_conversation_latent else None
        return ContextState(self.context_stack.zero_state(dialogues), g)

    @property
    def context_stack(self) -> Stack:
        return Stack(self.parts.context_cell or "gru", self.config.context_size, self.config.context_layers, self.style)
