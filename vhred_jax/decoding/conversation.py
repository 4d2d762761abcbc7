"""A dialogue with the model. It keeps the context's state, so a reply costs the same however long the talk is."""

import dataclasses

from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Dialogue, checked_dialogue
from vhred_jax.decoding.writer import FEW_REQUESTS, Writer, identities_of
from vhred_jax.errors import UserError
from vhred_jax.inference.history import History, Places


class Conversation:
    """The reply to message n (from 0) is what `generate` gives the same context in place n of its input.

    `decoding` may be replaced at any time.
    """

    def __init__(self, writer: Writer, decoding: Decoding) -> None:
        decoding.require_one_reply_to_a_context("a chat")
        writer.check(decoding)
        _check_count(decoding.samples)
        self.decoding, self._writer = decoding, writer
        self.reset()

    def reset(self) -> None:
        self.turns: Dialogue = []
        self._asked: History | None = None  # up to the last message, without the reply to it
        self._attempts = 0

    def say(self, message: str) -> list[str]:
        """Add a message, and get `decoding.samples` replies. The first of them joins the dialogue."""
        # VHCR infers its g from all turns, so it has no state to go on from.
        if self._asked is None or self._writer.trained.model.config.has_conversation_latent:
            unread, so_far = [*self.turns, message], None
        else:
            unread, so_far = [self.turns[-1], message], self._asked.at(Places.after(self._asked.corpus))
        self._asked, self._attempts = self._writer.read([checked_dialogue(unread)], so_far), 0
        self.turns += [message, ""]
        return self.again(self.decoding.samples)

    def again(self, count: int = 1) -> list[str]:
        """Other replies to the last message. The first of them replaces the one before."""
        if self._asked is None:
            raise UserError("There is no message to reply to yet.")
        _check_count(count)
        identity = identities_of(self.turns[-2:-1], len(self.turns) // 2 - 1)
        decoding = dataclasses.replace(self.decoding, samples=count)
        end = Places.after(self._asked.corpus)
        (replies,) = self._writer.replies(self._asked, end, identity, decoding, first_sample=self._attempts)
        self._attempts += count
        self.turns[-1] = replies[0].turns[0]
        return [reply.turns[0] for reply in replies]


def _check_count(count: int) -> None:
    if not 1 <= count <= FEW_REQUESTS:
        raise UserError(f"A chat gives 1 to {FEW_REQUESTS} replies at a time.")
