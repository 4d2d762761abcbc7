"""A message a record: grouped into conversations by some columns, by reply links, or by the file."""

import itertools
import re
import shlex
from collections.abc import Iterator
from typing import Any

from vhred_jax.corpus.formats import conversations
from vhred_jax.corpus.formats.base import Input, NumberedRows, Row, mostly, plain_name
from vhred_jax.corpus.formats.cells import background_of
from vhred_jax.corpus.formats.grouping import grouped
from vhred_jax.corpus.formats.messages import Message, MessageFields, id_of, key_of, name_of
from vhred_jax.corpus.formats.names import (
    FILE,
    NONE,
    NOT_SPEAKERS,
    UBUNTU_KEY,
    all_named,
    chosen_fields,
    field_called,
    first_named,
    listed,
    only_named,
)
from vhred_jax.corpus.formats.ordering import order_of
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.split_names import is_split_name
from vhred_jax.errors import UserError

_LINKED_SHARE = 0.3  # of messages that name a parent, for the links alone to give the conversations
_SURE_SPEAKERS = ("speaker", "role", "from", "sender", "author")
_AN_ID = re.compile(r"(id|no|num|number|key|ticket|case|call|group)$")
_OTHER_FIELDS = Message("")[2:]


class MessageRows:
    """`texts` is the field of the message, or the two fields of a message and its reply."""

    def __init__(self, rows: NumberedRows, sample: list[Row], texts: list[str], given: Input) -> None:
        self._rows, self._sample, self._texts, self._given = rows, sample, texts, given
        reading, decided = given.reading, given.decided
        self._names = names = list({name: None for row in sample for name in row if name not in texts})
        self._keys = self._dialogue_fields()
        self._speaker = self._speaker_field() if len(texts) == 1 else None
        self._parent = self._parent_field()
        self._is_log = not self._keys or self._keys == all_named(names, "channel")[:1]
        self._side_thread = first_named(names, "side thread") if self._is_log else None
        self._background = all_named(names, "background")
        self._fields = MessageFields(names, given, self._speaker, first_named(names, "role"), self._parent)
        self._order = order_of(
            names,
            sample,
            lambda: (row for _, row in rows() if isinstance(row, dict)),
            NONE if self._parent and not self._keys else reading.order_column,  # the links give the order
            self._is_log,
        )
        if not (self._keys or self._parent or reading.dialogue_column):
            self._require_one_conversation()
        decided.shape = "a message a record" if len(texts) == 1 else "a message and its reply a record"
        if not self._parent:
            decided.flags["dialogue_column"] = FILE
        decided.use("dialogue_column", *self._keys)
        decided.use("text_column", *texts)
        decided.use("speaker_column", self._speaker)
        decided.use("parent_column", self._parent)
        decided.used.update([self._side_thread, *self._background])

    def records(self) -> Iterator[Record]:
        given, order = self._given, self._order
        for number, rows in enumerate(grouped(self._messages())):
            messages = list(map(Message._make, rows))
            background = messages[0].background
            try:
                for record in self._conversation(messages, number):
                    yield record._replace(background=background) if background else record
            except UserError as problem:
                raise UserError(f"{given.name}: {problem}.") from None
        if order:
            order.report(given)

    def _conversation(self, messages: list[Message], number: int) -> Iterator[Record]:
        given, order = self._given, self._order
        if self._parent:
            parents = conversations.parents_of(messages)
            if conversations.is_tree(parents) or (self._are_links_sure() and parents.count(None) < len(parents)):
                for record in conversations.along_replies(messages, parents, given):
                    yield record._replace(thread=f"{given.thread}:{number}")
                return
        messages = conversations.spoken(messages, given)
        longest = conversations.LONG_LOG if self._is_log else conversations.LONG_DIALOGUE
        for run in order.arranged(messages, given) if order else [messages]:
            yield from conversations.in_sequence(
                self._unpaired(run), given, longest if order and order.is_time else None
            )

    def _unpaired(self, messages: list[Message]) -> list[Message]:
        """Rows of two texts are kept whole until they are in order. A row may repeat the last row's reply."""
        if len(self._texts) == 1:
            return messages
        singles: list[Message] = []
        for message in messages:
            for place, text in enumerate((message.text, message.reply)):
                if text.strip() and not (place == 0 and singles and singles[-1].text == text):
                    singles.append(message._replace(text=text))
        return singles

    def _messages(self) -> Iterator[tuple[object, tuple[Any, ...]]]:
        """Each after its conversation."""
        order, last_keys = self._order, dict[object, float]()
        is_plain = self._fields.has_only_text_and_speaker and not (order or self._background or self._texts[1:])
        text_field, speaker_field = self._texts[0], self._speaker or ""
        for line, row, conversation in self._with_conversations():
            if is_plain and conversation is not None:  # the commonest table, whose plain rows need none of the below
                text, speaker = row.get(text_field), row.get(speaker_field, "")
                if _is_plain_text(text) and type(speaker) is str and speaker.isascii() and speaker not in NOT_SPEAKERS:
                    yield conversation, (text, speaker.strip(), *_OTHER_FIELDS)
                    continue
            try:
                previous = last_keys.get(conversation)
                key = order.key(row, previous) if order else None
                message = self._fields.message(row, row.get(self._texts[0]), key)
                if len(self._texts) == 2:
                    message = message._replace(reply=self._fields.message(row, row.get(self._texts[1]), key).text)
                if self._background:
                    message = message._replace(background=background_of(row, self._background))
                if not (self._parent or message.text.strip() or message.reply.strip()):
                    self._given.skipped["messages without text"] += 1
                    continue
                if conversation is None:
                    raise UserError(f"this message has no {self._keys[-1]!r}")
            except UserError as problem:
                raise UserError(f"{self._given.name}:{line}: {problem}.") from None
            if order and key is not None:
                order.observe(conversation, previous, key)
                last_keys[conversation] = key
            yield conversation, tuple(message)

    def _with_conversations(self) -> Iterator[tuple[int, Row, object]]:
        roots = self._roots() if self._parent and not self._keys else {}
        # Where nothing numbers its lines, a scene's name that comes again, like "Kitchen", is another scene.
        by_runs = not self._order and any(plain_name(key).startswith("scene") for key in self._keys)
        run, previous = 0, None
        for line, row in self._rows():
            if not isinstance(row, dict):
                raise UserError(f"{self._given.name}:{line}: this is not a message like those before it.")
            conversation: object
            if roots:
                conversation = roots[id_of(row.get(self._fields.id or ""))]
            elif len(self._keys) == 1:
                conversation = key_of(row.get(self._keys[0])) or None
            else:
                conversation = tuple(key_of(row.get(key)) for key in self._keys)
            if by_runs:
                if conversation != previous:
                    run, previous = run + 1, conversation
                conversation = run
            if self._side_thread:
                conversation = conversation, key_of(row.get(self._side_thread))
            yield line, row, conversation

    def _roots(self) -> dict[str, str]:
        """For each message's id, that of the first message of its tree."""
        parents = {
            id_of(row.get(self._fields.id or "")): id_of(row.get(self._parent or ""))
            for _, row in self._rows()
            if isinstance(row, dict)
        }
        roots: dict[str, str] = {}
        for start in parents:
            path, current = {start: None}, start
            while current not in roots and (parent := parents[current]) and parent in parents and parent not in path:
                path[current := parent] = None
            roots.update(dict.fromkeys(path, roots.get(current, current)))
        return roots

    def _field(self, role: str, chosen: str) -> str | None:
        if chosen:
            return next(iter(chosen_fields(self._names, f"{role}_column", chosen)), None)
        return first_named(self._names, role)

    def _speaker_field(self) -> str | None:
        """The best that changes within a dialogue: a `user_id` or an `agent` may belong to the whole of it."""
        if chosen := self._given.reading.speaker_column:
            return self._field("speaker", chosen)
        dialogues = [tuple(name_of(row.get(key)) for key in self._keys) for row in self._sample]
        candidates = all_named(self._names, "speaker")
        for name in candidates:
            if len(set(zip(dialogues, self._values(name), strict=True))) > len(set(dialogues)):
                return name
        is_untested = not self._keys or len(set(dialogues)) == len(dialogues)
        return next((name for name in candidates if is_untested or plain_name(name) in _SURE_SPEAKERS), None)

    def _dialogue_fields(self) -> list[str]:
        if chosen := self._given.reading.dialogue_column:
            keys = chosen_fields(self._names, "dialogue_column", chosen)
        else:
            keys = dialogue_fields(self._names, self._sample)
            split = first_named(self._names, "split") if self._given.reading.split_column == NONE else None
            if keys and split and all(map(is_split_name, self._values(split))):  # ids may start again in each
                keys = [split, *keys]
        folder = field_called(self._names, UBUNTU_KEY[0])
        if folder and list(map(plain_name, keys)) == [UBUNTU_KEY[1]] and self._values(folder)[0].isdigit():
            return [folder, *keys]
        return keys

    def _parent_field(self) -> str | None:
        if len(self._texts) == 2:
            return None
        chosen = self._given.reading.parent_column
        parent = self._field("parent", chosen)
        if parent and not first_named(self._names, "id"):
            if chosen:
                raise UserError(f"--parent_column needs an `id` field too, but the fields are {listed(self._names)}")
            return None
        if parent and not (chosen or self._keys or mostly(iter(self._values(parent)), _LINKED_SHARE)):
            return None
        return parent

    def _are_links_sure(self) -> bool:
        """ConvoKit's always give the structure, however many parents are missing."""
        return self._given.decided.flags.get("format") == "convokit" or not self._keys

    def _require_one_conversation(self) -> None:
        """Refuse to take the file for one conversation if it does not look like one."""
        fields = listed([*self._texts, *self._names])
        if not self._speaker and not self._given.is_one_list:
            raise UserError(
                f"no dialogue column or speaker column among {fields}. Name one with --dialogue_column, "
                "or a message and its reply with --text_column=FIRST,SECOND"
            )
        if len(self._sample) > 10 and len(set(self._values(self._speaker or ""))) > 0.9 * len(self._sample):
            raise UserError(f"no dialogue column among {fields}, and hardly any {self._speaker!r} speaks twice")
        if not (self._order and self._order.is_time) and not self._given.is_one_list and self._has_empty_rows():
            raise UserError(
                f"no dialogue column among {fields}, and the empty rows may or may not part dialogues. "
                "Add a column that numbers the dialogues"
            )
        for name in self._names:
            if name not in (self._speaker, self._side_thread) and self._could_part_dialogues(name):
                flag = f"--dialogue_column={shlex.quote(name)}"
                raise UserError(f"no dialogue column among {fields}. If {name!r} is one, give {flag}")

    def _has_empty_rows(self) -> bool:
        steps = itertools.pairwise(
            (line, row) for line, row, _ in itertools.islice(self._with_conversations(), len(self._sample))
        )
        return any(after - line > 1 + "".join(map(str, row.values())).count("\n") for (line, row), (after, _) in steps)

    def _could_part_dialogues(self, name: str) -> bool:
        """It is filled, and stays the same over stretches in which the speaker changes."""
        values, speakers = self._values(name), self._values(self._speaker or "")
        pairs = zip(values, speakers, strict=True)
        stretches = [{speaker for _, speaker in run} for _, run in itertools.groupby(pairs, lambda pair: pair[0])]
        is_known = any(first_named([name], role) for role in ("time", "date", "clock", "position", "kind"))
        if is_known or not all(values) or len(stretches) < 2:
            return False
        if _AN_ID.search(plain_name(name)):
            return mostly((len(each) > 1 for each in stretches), 0.5)
        return len(stretches) == len(set(values)) and mostly(len(each) > 1 for each in stretches)

    def _values(self, name: str) -> list[str]:
        return [name_of(row.get(name)) for row in self._sample]


def _is_plain_text(text: object) -> bool:
    return type(text) is str and text.isascii() and "_comma_" not in text and bool(text.strip())


def dialogue_fields(names: list[str], sample: list[Row]) -> list[str]:
    """The fields that together say which dialogue a message belongs to."""

    def changes(name: str) -> int:
        return sum(before.get(name) != after.get(name) for before, after in itertools.pairwise(sample))

    if name := only_named(names, "dialogue", "dialogue_column"):
        return [name]
    scenes = all_named(names, "scene")
    if any(plain_name(name).startswith(("scene", "episode")) for name in scenes):
        act = field_called(names, "act")  # of a play, unless it changes as often as a dialogue act does
        return [act, *scenes] if act and changes(act) <= changes(scenes[-1]) else scenes
    if name := field_called(names, "id"):
        ids = [name_of(row.get(name)) for row in sample]
        speakers = [name_of(row.get(first_named(names, "speaker") or "")) for row in sample]
        if all(ids) and len(set(ids)) <= 0.6 * len(ids) and len(set(zip(ids, speakers, strict=True))) > len(set(ids)):
            return [name]
    return all_named(names, "channel")[:1]
