"""The paper's baseline: the decoder alone, never reset within a dialogue. Its context is the decoder's own state."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array, PyTree
from vhred_jax.batching.batch import Batch, DecoderTokens
from vhred_jax.batching.padding import PaddedBatch
from vhred_jax.corpus.tokenizers import END
from vhred_jax.kernels.rows import rows_of, where_rows
from vhred_jax.model.base import BaseModel, DecoderCondition, Inferred
from vhred_jax.model.decoder import Conditioning
from vhred_jax.model.padded import as_batch, shaped_like
from vhred_jax.model.segments import read_through
from vhred_jax.model.terms import Context, Terms

_UNCONDITIONED = DecoderCondition(Conditioning(), None)


class LanguageModel(BaseModel):
    def __call__(
        self, dialogues: PaddedBatch | Batch, key: jax.Array, train: bool = False, from_prior: jax.Array | bool = False
    ) -> Terms:
        """As `DialogueModel.__call__`. Each dialogue is one sequence to decode, or in scoring each reply is."""
        batch = as_batch(dialogues, self.config)
        if isinstance(batch.decoder, DecoderTokens):
            initial = self.first_state(batch, len(batch.decoder.layout.last_row))
        else:
            initial = self.read(batch, key).context.state
        noise = self.noise(batch, key, train).of(batch.replies.turn)
        reconstruction, final_state = self.reconstruct(batch, initial, _UNCONDITIONED, noise)
        terms = Terms.of(batch.replies.scored_tokens, reconstruction)
        return shaped_like(dialogues, terms._replace(final_state=final_state))

    def read(self, batch: Batch, key: jax.Array) -> Inferred:
        replies, history = batch.replies, batch.history_tokens
        assert history is not None
        count = len(replies.turn)  # such a batch has as much room for dialogues and their turns as for replies

        def read(model: LanguageModel, grid: DecoderTokens, _: None, state: PyTree, after_turn: PyTree) -> PyTree:
            states = model.predict(grid.layout, grid.inputs, _UNCONDITIONED, state).state
            ends = jnp.where((grid.layout.position >= 0) & (grid.targets == END), grid.reply, count)
            after_turn = jax.tree.map(lambda kept, own: kept.at[ends].set(own, mode="drop"), after_turn, states)
            return grid.layout.last(states), after_turn

        initial = self.first_state(batch, count)
        _, after_turn = read_through(self, read, history, None, initial, self.zero_state(count))
        is_first = replies.history_row < 0
        state = where_rows(is_first, rows_of(initial, replies.dialogue), rows_of(after_turn, replies.history_row))
        return Inferred(Context(None, replies.recent, state))

    def begin(self, context: Context, z: Array | None) -> tuple[PyTree, DecoderCondition]:
        return context.state, _UNCONDITIONED

    def first_state(self, batch: Batch, dialogues: int) -> PyTree:
        fresh = self.zero_state(dialogues)
        return fresh if batch.carried is None else where_rows(batch.carried.is_continued, batch.carried.state, fresh)

    @nn.nowrap
    def zero_state(self, dialogues: int) -> PyTree:
        return self.decoder_stack.zero_state(dialogues)
