"""Streaming the values of a JSON Lines file, or the elements of one JSON array, with their line numbers."""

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
    return not isinstance(first, list)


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
            self.take("[")
            while self.peek() != "]":
                yield self.value()
                if self.peek() != "]":
                    self.take(",")
            self.take("]")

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
