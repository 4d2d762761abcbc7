"""The turns that one field of a record holds: a text, a list, a struct of lists, a tree or a transcript."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

from vhred_jax.corpus.formats import markers, transcripts
from vhred_jax.corpus.formats.base import Row, mostly, plain_name
from vhred_jax.corpus.formats.messages import require_unicode, speech
from vhred_jax.corpus.formats.names import COQA_TEXT, all_named, first_named, tiers_named
from vhred_jax.errors import UserError

Item = str | Row  # a turn's text, or a message with its fields

_PRINTED_START = re.compile(r"\s*(\[\s*[\[{('\"\]]|\{\s*['\"])")
_PRINTED_TOKEN = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\]})])(\s+(?=["'\[{(]))?""", re.DOTALL)
_VAGUE_NAMES = ("data", "lines", "text", "texts", "sentences", "content")  # enough, where the values leave a doubt
_ONLY_TEXT = frozenset({str})


class Cell:
    """How to read one field, told from its values in the first records."""

    def __init__(self, name: str, values: Sequence[object], any_transcript: bool = True) -> None:
        self.name = name
        texts = [value for value in values if isinstance(value, str) and value.strip()]
        self._is_printed = mostly(map(_is_printed, texts), 0.6)
        self.is_marked = mostly((markers.has_marker(text) for text in texts), 0.5)
        is_history = bool(first_named([name], "history"))
        if any_transcript or is_history:
            self._is_transcript = not self._is_printed and transcripts.are_transcripts(texts)
        else:
            self._is_transcript = not self._is_printed and mostly(map(transcripts.has_roles, texts))
        values = [printed(text) for text in texts if _is_printed(text)] if self._is_printed else values
        lists = [value for value in values if isinstance(value, list)]
        self.is_list = bool(lists) or any(
            isinstance(value, dict) and (_unfolded(value) or isinstance(value.get(COQA_TEXT), list)) for value in values
        )
        self.holds_turns = self.is_list or self.is_marked or self._is_transcript
        self.is_text = bool(texts) and not self.holds_turns
        self._values, items = values, [item for each in lists for item in each]
        firsts = [item[0] for item in items if isinstance(item, list | tuple) and len(item) > 1]
        self._has_speaker_pairs = bool(firsts) and (
            not _ONLY_TEXT.issuperset(map(type, firsts)) or (not is_history and transcripts.are_names(firsts))
        )
        prefixes = [transcripts.named(item) if isinstance(item, str) else None for item in items]
        names = [prefix[0] for prefix in prefixes if prefix]
        self._has_prefixes = (  # our own format is taken as it is
            name != "turns" and mostly(iter(prefixes), 0.95) and len(set(names)) > 1 and transcripts.are_names(names)
        )

    def holds_speech(self) -> bool:
        """For a field of unknown name: whether it has messages or sentences, and not tags or numbers."""
        try:
            lists = [self.items(value) for value in self._values] if self.holds_turns else []
        except UserError:
            return False
        is_likely = plain_name(self.name) in _VAGUE_NAMES
        verdicts = (
            first_named(item, "text") if isinstance(item, dict) else is_likely or " " in item or not item.isascii()
            for items in lists
            for item in items
        )
        return any(len(items) > 1 for items in lists) and mostly(verdicts, 0.5)

    def items(self, value: Any) -> list[Any]:
        """A list of `Item`."""
        if isinstance(value, str):
            if not value.strip():
                return []
            if not self._is_printed:
                return self._in_text(value)
            value = printed(value)
        if isinstance(value, dict) and isinstance(value.get(COQA_TEXT), list):
            value = value[COQA_TEXT]
        if isinstance(value, dict):
            return _unfolded(value) or [value]
        if value is None:
            return []
        if not isinstance(value, list):
            return self._in_text(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
        if self._has_prefixes:
            value = [_without_prefix(item) for item in value]
        if _ONLY_TEXT.issuperset(map(type, value)):
            return value
        last = value[-1] if isinstance(value[-1], dict) else {}
        if isinstance(last.get("history"), list) and isinstance(last.get("candidates"), list):
            value = [*last["history"], *last["candidates"][-1:]]  # PersonaChat in JSON repeats the history each turn
        return [item for number, each in enumerate(value, 1) for item in self._in_element(each, number)]

    def _in_text(self, text: str) -> list[Any]:
        if self.is_marked and not (self._is_transcript and transcripts.has_roles(text)):
            return markers.turns_in(text)
        if self._is_transcript:
            return transcripts.messages_in(text)
        if self.is_list:
            raise UserError(f'"{self.name}" is not a list')
        return [speech(text)]

    def _in_element(self, element: object, number: int) -> Sequence[Item]:
        if isinstance(element, str):
            return [element]
        if isinstance(element, dict):
            if "turn_id" in element and isinstance(element.get(COQA_TEXT), str):
                return [element[COQA_TEXT]]
            pair = _exchange(tuple(element))
            return [text for name in pair if isinstance(text := element[name], str) and text] if pair else [element]
        if isinstance(element, list | tuple):
            if self._has_speaker_pairs and len(element) > 1:
                return [{"speaker": element[0], "text": element[1]}]
            if len(element) <= 2 and all(isinstance(text, str | None) for text in element):
                return [text for text in element if text]
        raise UserError(f"turn {number} is not a string or an object")


def printed(text: str) -> Any:
    """A list as JSON, Python or NumPy prints it. NumPy leaves out the commas."""
    try:
        try:
            return json.loads(text)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):  # of unknown escapes
                value = ast.literal_eval(
                    _PRINTED_TOKEN.sub(lambda found: found[1] + ("," if found[2] else ""), text.strip())
                )
            return list(value) if isinstance(value, tuple) else value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise UserError(f"{text[:40]!r} is not a whole list, like those before it") from None


def values_in(value: object) -> list[Any] | None:
    """A list of one value for each turn, also where it is printed, as in `[2 1 1]`."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        return printed(value) if _is_printed(value) else value[1:-1].replace(",", " ").split()
    return value if isinstance(value, list) else None


def background_of(row: Row, fields: Sequence[str]) -> list[str]:
    texts: list[str] = []
    for value in map(row.get, fields):
        if isinstance(value, str) and _is_printed(value):
            value = printed(value)
        texts += [text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)]
    require_unicode("".join(texts))
    return [text for text in texts if text.strip()]


def is_tree_root(row: Row) -> bool:
    replies = row.get(first_named(row, "replies") or "")
    return isinstance(replies, list) and bool(first_named(row, "text")) and all(isinstance(r, dict) for r in replies)


def _is_printed(text: str) -> bool:
    if not _PRINTED_START.match(text):
        return False
    try:
        return isinstance(printed(text), list | dict)
    except UserError:
        return False


def _without_prefix(item: Item) -> Item:
    found = transcripts.named(item) if isinstance(item, str) else None
    return {"speaker": found[0], "text": found[1]} if found else item


def _exchange(names: tuple[str, ...]) -> tuple[str, ...]:
    """The keys of a message and its reply, in an object such as {"human": ..., "assistant": ...}."""
    prompts, replies = tiers_named(names, "prompt"), tiers_named(names, "reply")
    if not (prompts and replies) or (tiers_named(names, "text") and plain_name(replies[0][0]) != "response"):
        return ()
    return prompts[0][0], replies[0][0]


def _unfolded(value: Row) -> list[Row]:
    """The messages of an object that holds several, or else nothing."""
    if is_tree_root(value):
        return _nodes(value)
    text = first_named(value, "text")
    if text and isinstance(value[text], list) and not isinstance(value.get(first_named(value, "speaker") or ""), str):
        columns = {
            name: each for name, each in value.items() if isinstance(each, list) and len(each) == len(value[text])
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if all(isinstance(node, dict) and "parent" in node and "message" in node for node in value.values()):
        return [_chatgpt_message(name, node) for name, node in value.items()]
    return []


def _nodes(root: Row) -> list[Row]:
    """A tree's messages, each naming its parent."""
    nodes: list[Row] = []
    waiting: list[tuple[object, int | None]] = [(root, None)]
    while waiting:
        node, parent = waiting.pop()
        if not isinstance(node, dict) or not isinstance(
            replies := node.get(first_named(node, "replies") or "") or [], list
        ):
            raise UserError("the replies are not a list of objects")
        links = all_named(node, "id") + all_named(node, "parent") + all_named(node, "replies")
        waiting += [(reply, len(nodes)) for reply in reversed(replies)]
        nodes.append(
            {key: each for key, each in node.items() if key not in links} | {"id": len(nodes), "parent": parent}
        )
    return nodes


def _chatgpt_message(name: str, node: Row) -> Row:
    message = node["message"] if isinstance(node["message"], dict) else {}
    return {"id": name, "parent": node["parent"], "role": message.get("author"), "content": message.get("content")}
