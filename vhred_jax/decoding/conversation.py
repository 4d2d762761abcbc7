"""A dialogue with the model. It keeps the context's state, so a reply costs the same however long the talk is."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vhred_jax.batching.queries import Queries
from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Dialogue, Record, checked_dialogue
from vhred_jax.decoding.writer import FEW_REQUESTS, PoolShape, Writer, identities_of
from vhred_jax.errors import UserError
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model.terms import Context


class Conversation:
    """The reply to message n (from 0) is what `generate` gives the same context in place n of its input.

    `decoding` may be replaced at any time.
    """

    def __init__(self, writer: Writer, decoding: Decoding, background: Sequence[str] = ()) -> None:
        decoding.require_one_reply_to_a_context("a chat")
        writer.check(decoding)
        _check_count(decoding.samples)
        self.decoding, self._writer = decoding, writer
        self.background: list[str] = []
        self.reset(background)

    def steer(self, decoding: Decoding) -> None:
        """Replace `decoding`, if this model can follow it."""
        self._writer.check(decoding)
        self.decoding = decoding

    def reset(self, background: Sequence[str] | None = None) -> None:
        """Forget the dialogue. The persona or document stays, unless another is given."""
        if background and not self._writer.trained.model.config.reads_background:
            raise UserError("A background has no meaning here: this run was trained without one.")
        if background is not None:
            self.background = checked_dialogue([background] if isinstance(background, str) else background)
        self.turns: Dialogue = []
        self.labels: dict[str, str] = {}  # of the last reply
        self._unread = 0  # the first turn that `_earlier` does not sum up
        self._earlier: Context | None = None
        self._latest: Context | None = None  # up to the last message, without the reply to it
        self._attempts = 0

    def say(self, message: str) -> list[str]:
        """Add a message, and get `decoding.samples` replies. The first of them joins the dialogue."""
        checked_dialogue([message])
        # VHCR infers its g from all turns, so it has no state to go on from.
        if self.turns and not self._writer.trained.model.config.has_conversation_latent:
            self._unread, self._earlier = len(self.turns) - 1, self._latest
        self.turns += [message, ""]
        self._attempts = 0
        return self.again(self.decoding.samples)

    def again(self, count: int = 1) -> list[str]:
        """Other replies to the last message. The first of them replaces the one before."""
        if not self.turns:
            raise UserError("There is no message to reply to yet.")
        _check_count(count)
        writer, decoding = self._writer, dataclasses.replace(self.decoding, samples=count)
        writer.check(decoding)
        total = count * decoding.candidates
        shape = PoolShape.choose(total, decoding, writer.trained.runner.tuning)
        if total > shape.capacity:
            raise UserError(f"A chat writes at most {shape.capacity:,} candidates at a time, over all its replies.")
        corpus = writer.trained.tokenized([Record(self.turns[self._unread : -1], background=self.background)])
        queries = Queries.after(corpus, identities_of(self.turns[-2:-1], len(self.turns) // 2 - 1))
        row, sample = np.zeros(total, int), self._attempts + np.arange(total)
        requests = writer.requests(corpus, queries, row, sample, decoding, self._earlier)
        written = writer.write(requests, (), decoding, shape)
        replies = [written[place] for place in writer.places_of_best(written, corpus, queries, decoding, self._earlier)]
        self._latest = rows_of(requests.context, slice(1))
        self._attempts += total
        self.labels = writer.trained.fields.label_names(replies[0].labels)
        self.turns[-1] = replies[0].turns[0]
        return [reply.turns[0] for reply in replies]


def _check_count(count: int) -> None:
    if not 1 <= count <= FEW_REQUESTS:
        raise UserError(f"A chat gives 1 to {FEW_REQUESTS} replies at a time.")
