"""Streaming the values of a JSON Lines file, or the elements of one JSON array, with their line numbers."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from vhred_jax.corpus.documents import LONGEST_LINE, Document
from vhred_jax.corpus.formats.base import filled, plain_name

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")
_OPENING = re.compile(r'\{|\[\s*([\[{"\]]|$)')
_MESSAGE_KEYS = frozenset({"content", "value", "text", "utterance", "message", "parts"})
_READ_AHEAD = 2**20
_OUTLINED_KEYS, _OUTLINED_ELEMENTS, _OUTLINED_DEPTH = 50, 20, 4


def looks_like_json(document: Document) -> bool:
    """Later lines count too, so that a broken first line is reported as such."""
    lines = filled(document.head)[:5]
    return bool(lines and _OPENING.match(lines[0])) or any(line.startswith('{"') for line in lines)


def values_of(document: Document) -> Iterator[tuple[int, Any]]:
    """One value per dialogue or, in a file of single messages, per message."""
    stream = _Stream(document)
    if stream.peek() == "[" and not _opens_with_a_turn(document):
        return stream.elements()
    return _line_values(document) if _has_a_value_a_line(document) else stream.values()


def may_be_one_object(document: Document) -> bool:
    lines = filled(document.head)
    return bool(lines) and lines[0].startswith("{") and (len(lines) == 1 or not lines[0].endswith("}"))


def first_key(document: Document) -> str:
    return next(_Stream(document).keys(), "")


def outline_of(document: Document) -> dict[str, Any] | None:
    """The file's one object, with only the start of whatever is long. None if other values follow it."""
    stream, outline = _Stream(document), {}
    for key in stream.keys():  # noqa: SIM118 - not a dict
        outline[key] = stream.abridged(1)
        if len(outline) == _OUTLINED_KEYS:
            return outline
    return None if stream.peek() else outline


def is_one_array_of_objects(document: Document) -> bool:
    """And not a line for each dialogue, as a list of its messages."""
    lines = filled(document.head)
    if not re.match(r"\[\s*\{", "".join(lines[:2])):
        return False
    if len(lines) > 1:
        return not lines[0].endswith("]")
    return len(list(itertools.islice(filter(str.strip, _line_starts(document)), 2))) == 1


def members_at(document: Document, path: list[str]) -> Iterator[tuple[int, Any]]:
    """The elements of the array, or the values of the object, that these keys lead to."""
    stream = _Stream(document)
    return stream.members_at(path) if path or stream.peek() == "{" else stream.elements()


def _line_starts(document: Document) -> Iterator[str]:
    is_start = True
    for piece in document.lines(whole=False):
        if is_start:
            yield piece
        is_start = piece.endswith("\n")


def _opens_with_a_turn(document: Document) -> bool:
    """`["hi", ...` and `[{"content": ...` are one dialogue, where `[[` and `[{"messages": ...` are many."""
    stream = _Stream(document)
    stream.take("[")
    if stream.peek() == "]":
        stream.take("]")
        return bool(stream.peek())
    first = stream.value()[1]
    if isinstance(first, dict):
        keys = set(map(plain_name, first))
        has_list = any(isinstance(value, list) for key, value in first.items() if plain_name(key) not in _MESSAGE_KEYS)
        is_message = keys & {"role", "from"} or not has_list
        return bool(keys & _MESSAGE_KEYS and is_message and not keys & {"conversationid", "replyto"})
    if not isinstance(first, list):
        return True
    lines = filled(document.head)  # of pairs such as [[0, "hi"], [1, "hello"]], a dialogue on each
    return len(first) == 2 and len(lines) > 1 and lines[0].endswith("]]")


def _has_a_value_a_line(document: Document) -> bool:
    first = next(iter(filled(document.head)), "")
    return not first.endswith(("{", "[", ",")) and "}{" not in first.replace(" ", "")


def _line_values(document: Document) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(document.lines(), 1):
        if line := line.strip():
            try:
                value, end = _DECODER.raw_decode(line)
                if end < len(line):
                    raise json.JSONDecodeError("Extra data", line, end)
            except (ValueError, RecursionError) as error:
                raise document.error(number, _explained(error)) from None
            yield number, value


def _explained(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg}, column {error.colno})."
    return "the JSON is nested too deeply or holds an enormous number."


class _Stream:
    """JSON values that may span lines, read through a buffer of bounded size."""

    def __init__(self, document: Document) -> None:
        self._document, self._pieces = document, document.lines(whole=False)
        self._text, self._at, self._line = "", 0, 1

    def values(self) -> Iterator[tuple[int, Any]]:
        while self.peek():
            yield self.value()

    def elements(self) -> Iterator[tuple[int, Any]]:
        while self.peek():
            for _ in self._places("[", "]"):
                yield self.value()

    def keys(self) -> Iterator[str]:
        """Those of the object that comes next. The caller reads each one's value."""
        for _ in self._places("{", "}"):
            if self.peek() != '"':
                self.take('"')
            key = self.value()[1]
            self.take(":")
            yield key

    def members_at(self, path: list[str]) -> Iterator[tuple[int, Any]]:
        if not path:
            for _ in self.keys() if self.peek() == "{" else self._places("[", "]"):
                yield self.value()
            return
        for key in self.keys():
            if key == path[0]:
                yield from self.members_at(path[1:])
            else:
                self.abridged(1)

    def abridged(self, depth: int) -> Any:
        """The next value without the ends of its long arrays and objects, so that it may be of any size."""
        if depth > _OUTLINED_DEPTH or self.peek() not in ("[", "{"):
            return self.value()[1]
        members: dict[Any, Any] = {}
        is_array = self.peek() == "["
        for key in self._places("[", "]") if is_array else self.keys():
            if len(members) < (_OUTLINED_ELEMENTS if is_array else _OUTLINED_KEYS):
                members[key] = self.abridged(depth + 1)
            else:
                self.value()
        return list(members.values()) if is_array else members

    def _places(self, opening: str, closing: str) -> Iterator[int]:
        """Stops before each member of an array or object, for the caller to read it."""
        self.take(opening)
        for place in itertools.count():
            if self.peek() == closing:
                break
            yield place
            if self.peek() != closing:
                self.take(",")
        self.take(closing)

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            self._move_to(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, expected: str) -> None:
        if (found := self.peek()) != expected:
            raise self._document.error(
                self._line, f"not valid JSON (expected {expected!r}, found {found or 'the end'!r})."
            )
        self._at += 1

    def value(self) -> tuple[int, Any]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                position = getattr(error, "pos", self._at)
                # An error before the buffer's last line is real; one in it may only be the buffer's end.
                may_go_on = isinstance(error, json.JSONDecodeError) and "\n" not in self._text[position:].rstrip()
                if may_go_on and len(self._text) - self._at > LONGEST_LINE:
                    problem = f"this JSON value is broken, or longer than the limit of {LONGEST_LINE:,} characters."
                    raise self._document.error(self._line, problem) from None
                if not (may_go_on and self._read_more()):
                    line = self._line + self._text.count("\n", self._at, position)
                    raise self._document.error(line, _explained(error)) from None
            else:
                if end == len(self._text) and isinstance(value, int | float) and self._read_more():
                    continue  # the buffer may have ended inside the number
                line = self._line
                self._move_to(end)
                return line, value

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """At least doubles what is left in the buffer, so that a long value is not parsed over and over."""
        pieces, wanted = [], max(_READ_AHEAD if self._text else 1, len(self._text) - self._at)
        for piece in self._pieces:
            pieces.append(piece)
            if (wanted := wanted - len(piece)) <= 0:
                break
        if pieces:
            self._text, self._at = self._text[self._at :] + "".join(pieces), 0
        return bool(pieces)
