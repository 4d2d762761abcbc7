"""ConvoKit's utterances.jsonl: a message a line, each naming the one that it replies to."""

from collections.abc import Iterator
from typing import Any

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input, plain_name
from vhred_jax.corpus.formats.grouping import grouped
from vhred_jax.corpus.formats.json_values import looks_like_json, values_of
from vhred_jax.corpus.records import Record, merge_speakers


def _fields(value: Any) -> dict[str, Any]:
    """The message's fields under their current names; empty if it is not a message."""
    fields = {plain_name(name): each for name, each in value.items()} if isinstance(value, dict) else {}
    fields = {"conversationid": fields.get("root"), "speaker": fields.get("user")} | fields
    return fields if fields["conversationid"] is not None and isinstance(fields.get("text", 0), str | None) else {}


def _rows(document: Document) -> Iterator[tuple[str | None, ...]]:
    for line, value in values_of(document):
        if not (fields := _fields(value)):
            raise document.error(line, 'a ConvoKit utterance needs "conversation_id" and "text".')
        row = [fields.get(name) for name in ("conversationid", "id", "replyto", "speaker", "text")]
        try:
            str(row[-1]).encode()
        except UnicodeEncodeError:
            raise document.error(line, "the text holds half of a Unicode surrogate pair.") from None
        yield tuple(None if each is None else str(each) for each in row)


def _paths(messages: list[tuple[Any, ...]]) -> Iterator[list[int]]:
    """From the root to each message without a reply. Without links, the conversation is in the file's order."""
    place = {message[1]: number for number, message in enumerate(messages) if message[1] is not None}
    parents = [place.get(message[2]) for message in messages]
    if all(parent is None for parent in parents):
        yield list(range(len(messages)))
        return
    answered = set(parents)
    for leaf in (number for number in range(len(messages)) if number not in answered):
        path = {leaf: None}  # ordered, and a guard against links that run in a circle
        while (parent := parents[next(reversed(path))]) is not None and parent not in path:
            path[parent] = None
        yield list(reversed(path))


def _read(given: Input) -> Iterator[Record]:
    for messages in grouped(_rows(given.document), 5):
        has_text = [bool(message[4] and message[4].strip()) for message in messages]
        reached: set[int] = set()
        for path in _paths(messages):
            reached.update(path)
            record = merge_speakers(messages[number][3:] for number in path if has_text[number])
            yield record._replace(thread=f"{given.document.path}:{messages[0][0]}")
        given.skipped["messages without text"] += has_text.count(False)
        given.skipped["messages whose replies run in a circle"] += len(messages) - len(reached)


def _recognises(document: Document, reading: Reading) -> bool:
    return looks_like_json(document) and any(_fields(value) for _, value in [next(values_of(document), (0, None))])


CONVOKIT = Format("convokit", _recognises, _read)
