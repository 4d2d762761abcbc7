"""A stream of contexts in, a stream of replies out, in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vhred_jax.batching.queries import Queries
from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Dialogue, Given, Record, checked_record, json_line
from vhred_jax.decoding.writer import Writer, identities_of
from vhred_jax.errors import UserError

_BLOCK_REPLIES, _BLOCK_TURNS, _BLOCK_CHARACTERS = 8192, 32_768, 2**23


class Generated(NamedTuple):
    """The replies to one context."""

    context: Dialogue
    given: list[str]  # the replies that z was taken from
    continuations: list[Dialogue]  # for each sample, its turns
    nats: list[float | None]  # for each sample from beam search, -log p(continuation | context, z)
    labels: list[dict[str, str]]  # for each sample, those under which its first turn was written

    @property
    def replies(self) -> list[str]:
        """For each sample, its first turn."""
        return [turns[0] for turns in self.continuations]

    def to_line(self) -> str:
        line: dict[str, object] = {"context": self.context, "replies": self.replies}
        if self.given:
            line["given"] = self.given
        if any(self.labels):
            line["labels"] = self.labels
        if len(self.continuations[0]) > 1:
            line["continuations"] = self.continuations
        return json_line(line)


def generate(
    writer: Writer, dialogues: Iterable[Given], decoding: Decoding, z: ArrayLike | None = None
) -> Iterator[Generated]:
    """The replies to each dialogue, in order. An empty context asks for a dialogue's first turn.

    `z` has a row for each dialogue, under which its replies are written.
    """
    writer.check(decoding)
    if z is not None:
        z = _checked_z(writer, z, len(dialogues := list(dialogues)), decoding)
    done, fields, per_context = 0, writer.trained.fields, decoding.samples * decoding.candidates
    for block in _blocks(dialogues, max(1, _BLOCK_REPLIES * writer.breadth // per_context), writer.breadth):
        parted = [_parted(writer, each.turns, place, decoding) for place, each in enumerate(block, done)]
        contexts = [context for context, _ in parted]
        corpus, turns_before = writer.trained.tokenized(block), np.array(list(map(len, contexts)))
        repliers, partners = _speakers(writer, block, contexts)
        queries = Queries(
            dialogue=np.arange(len(block)),
            turns_before=turns_before,
            speaker=repliers,
            turn=corpus.dialogue_bounds[:-1] + turns_before if decoding.given_replies else np.full(len(block), -1),
            identity=identities_of(("".join(each[-1:]) for each in contexts), done),
            labels=_labels(writer, block, contexts, done),
        )
        written = writer.replies(corpus, queries, decoding, partners, None if z is None else z[done:])
        for (context, own), replies in zip(parted, written, strict=True):
            labels = [fields.label_names(each.labels) for each in replies]
            yield Generated(context, own, [each.turns for each in replies], [each.nats for each in replies], labels)
        done += len(block)


def _checked_z(writer: Writer, z: ArrayLike, contexts: int, decoding: Decoding) -> np.ndarray:
    config, values = writer.trained.model.config, np.asarray(z, np.float32)
    if not config.has_latent:
        raise UserError(f"An {config.model} has no z.")
    if decoding.latent != "prior":
        raise UserError(f"z and latent={decoding.latent!r} both say where z comes from: give one.")
    if values.shape != (contexts, config.latent_size) or not np.isfinite(values).all():
        raise UserError(
            f"z must be finite, a row for each context: shape {(contexts, config.latent_size)}, not {values.shape}."
        )
    return values


def _parted(writer: Writer, dialogue: Dialogue, place: int, decoding: Decoding) -> tuple[Dialogue, list[str]]:
    """The context, and the replies to take z from."""
    if (cut := len(dialogue) - decoding.given_replies) < 0:
        raise UserError(
            f"Context {place + 1} is too short: --latent={decoding.latent} takes z from the last "
            f"{decoding.given_replies} of its turns, and it has {len(dialogue)}."
        )
    if not cut and not writer.trained.model.config.score_first_turn:
        raise UserError(
            f"Context {place + 1} has no turns, and this model was trained with --noscore_first_turn, "
            "so it cannot open a dialogue."
        )
    return dialogue[:cut], dialogue[cut:]


def _speakers(writer: Writer, records: list[Record], contexts: list[Dialogue]) -> np.ndarray:
    """[2, contexts] who speaks next, and who after that."""
    if not (speakers := writer.trained.fields.speakers).names:
        return np.zeros((2, len(records)), np.int32)
    pairs = list(zip(records, map(len, contexts), strict=True))
    return np.stack([speakers.numbers(record.speaker_at(turn + ahead) for record, turn in pairs) for ahead in (0, 1)])


def _labels(writer: Writer, records: list[Record], contexts: list[Dialogue], first_place: int) -> np.ndarray:
    """[contexts, labels] those that the records list for the turn after their context."""
    fields = writer.trained.fields
    if not fields.labels:
        return np.zeros((len(records), 0), np.int32)
    rows = []
    for place, (record, turn) in enumerate(zip(records, map(len, contexts), strict=True), first_place):
        listed = {name: values[turn] for name, values in record.labels.items() if len(values) > turn}
        try:
            rows.append(fields.label_numbers({name: listed[name] for name in fields.labels if listed.get(name)}))
        except UserError as error:
            raise UserError(f"Context {place + 1}: {error}") from None
    return np.stack(rows)


def _blocks(dialogues: Iterable[Given], most: int, breadth: int) -> Iterator[list[Record]]:
    block, turns, characters = [], 0, 0
    for record in map(checked_record, dialogues):
        block.append(record)
        turns, characters = turns + len(record.turns), characters + sum(map(len, record.turns))
        if len(block) == most or turns > _BLOCK_TURNS * breadth or characters > _BLOCK_CHARACTERS * breadth:
            yield block
            block, turns, characters = [], 0, 0
    if block:
        yield block
