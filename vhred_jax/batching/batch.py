"""What the model reads. Training, scoring and padded arrays all come to it in this form.

A batch is three kinds of sequence, tied together by indices: each turn's tokens for the encoder, each dialogue's
turns for the context RNN, and each reply's tokens for the decoder. A `layout` says where a kind's positions lie:
`lanes.Lanes` on the host, and a `kernels.layouts.Layout` once the model has it.
"""

from typing import Annotated, Any, Generic, NamedTuple, TypeAlias, TypeVar

from vhred_jax.arrays import Array, PyTree

Layout: TypeAlias = Any
Identity: TypeAlias = tuple[Array, ...]  # whole numbers, folded into a key one after the other to give a row's noise
Grid = TypeVar("Grid")


class BothWays(NamedTuple):
    """What a bidirectional RNN reads. For a turn: its words forwards and backwards, each followed by the end token."""

    layout: Layout
    forward: Annotated[Array, "rows"]
    backward: Annotated[Array, "rows"]


class PaddedTurns(NamedTuple):
    """Turns of similar length for an encoder that needs each turn whole, in groups that are encoded in turn."""

    tokens: Annotated[Array, "groups group length"]
    lengths: Annotated[Array, "groups group"]
    turn: Annotated[Array, "groups group"]  # -1 for a spare place


class DecoderTokens(NamedTuple):
    """A sequence is a reply. For a language model, which is never reset, it may be several turns."""

    layout: Layout
    inputs: Annotated[Array, "rows"]  # the previous token; the end token where a turn begins
    targets: Annotated[Array, "rows"]
    reply: Annotated[Array, "rows"]  # which reply the row is part of
    position: Annotated[Array, "rows"]  # within that reply


class Segments(NamedTuple, Generic[Grid]):
    """Sequences of any length in bounded memory: grids of one shape, through which they pass one after the other."""

    grids: Grid  # each array has a leading axis of segments
    sequences: Annotated[Array, "segments slots"]  # which of all sequences each of a grid's is; -1 for none
    used: Annotated[Array, ""]  # how many segments are


class History(NamedTuple):
    """What the context RNN reads. A sequence is a dialogue."""

    layout: Layout
    turn: Annotated[Array, "rows"]


class Replies(NamedTuple):
    turn: Annotated[Array, "replies"]  # the reply itself, among the batch's turns
    dialogue: Annotated[Array, "replies"]
    history_row: Annotated[Array, "replies"]  # of the last turn before it; -1 if the dialogue has none
    speaker: Annotated[Array, "replies"]  # 0 if unknown
    labels: Annotated[Array, "replies labels"]  # -1 for one that is not given
    recent: Annotated[Array, "replies attention_tokens"]  # the tokens before it, filled up in front with end tokens
    scored_tokens: Annotated[Array, "replies"]  # 0 for padding, and for a first turn that is only read
    label_strengths: Annotated[Array, "replies labels"] | None = None  # None for 1, as in training and scoring


class Conversations(NamedTuple):
    """What VHCR infers each dialogue's g from."""

    turns: BothWays
    identity: Identity  # by dialogue
    temperature: Annotated[Array, ""]  # multiplies g's distance from its mean: 1 for a draw, 0 for the mean
    charged_reply: Annotated[Array, "replies"]  # marks the one reply of a dialogue whose terms include g's KL


class Carried(NamedTuple):
    """For dialogues that go on from where an earlier batch left them."""

    state: Annotated[PyTree, "dialogues ..."]
    is_continued: Annotated[Array, "dialogues"]  # False for one that begins afresh


EncoderTokens: TypeAlias = BothWays | Segments[BothWays] | tuple[PaddedTurns, ...]


class Batch(NamedTuple):
    identity: Identity  # by turn
    replies: Replies
    decoder: DecoderTokens | Segments[DecoderTokens] | None  # None where the replies are yet to be written
    encoder: EncoderTokens = ()
    history: History | None = None
    conversations: Conversations | None = None
    history_tokens: DecoderTokens | Segments[DecoderTokens] | None = None  # a language model's, in place of those three
    carried: Carried | None = None
