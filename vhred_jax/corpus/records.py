"""What every reader yields, and how it is written in our own format."""

import collections
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from vhred_jax.errors import UserError

Dialogue = list[str]
Skipped = collections.Counter[str]  # how often each thing was left out, named so that it follows its count

TURN_SEPARATOR = b"\xff"  # cannot occur in UTF-8

# JSON allows these unescaped, but many readers take them for the end of a line.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_ENCODER = json.JSONEncoder(ensure_ascii=False)


class Record(NamedTuple):
    turns: Dialogue
    distractors: Sequence[str] = ()  # false candidates for the last turn, kept for ranking
    thread: str = ""  # dialogues of one thread share turns, so they must stay in one split
    references: Sequence[Sequence[str]] = ()  # for each turn, the replies to it that are held to be good

    @property
    def extras(self) -> dict[str, Any]:
        """What it has for evaluation besides its turns."""
        return {name: list(value) for name in ("distractors", "references") if (value := getattr(self, name))}

    def references_for(self, turn: int) -> list[str]:
        """What a reply in this turn's place is compared with: the turn itself, unless the corpus lists others."""
        return list((turn <= len(self.references) and self.references[turn - 1]) or [self.turns[turn]])

    def to_line(self) -> str:
        return json_line({"turns": self.turns} | self.extras)


def checked_dialogue(turns: Sequence[str]) -> Dialogue:
    """For dialogues that come from a program, and so have passed no reader."""
    if isinstance(turns, str | dict) or not isinstance(turns, Iterable):
        raise UserError(f'A dialogue is a list of turns, such as ["hi", "hello"], not a {type(turns).__name__}.')
    try:
        "".join(dialogue := list(turns)).encode()
    except (TypeError, UnicodeEncodeError):
        raise UserError("Every turn must be a string of valid Unicode text.") from None
    return dialogue


def as_bytes(turns: Iterable[str]) -> bytes:
    return TURN_SEPARATOR.join(map(str.encode, turns))


def json_line(value: object) -> str:
    line = _ENCODER.encode(value)
    return (line if line.isascii() else line.translate(_LINE_BREAKS)) + "\n"


def merge_speakers(messages: Iterable[tuple[object, str]]) -> Dialogue:
    """(speaker, text) pairs -> turns. A named speaker's consecutive messages make one turn."""
    turns: list[list[str]] = []
    previous = None
    for speaker, text in messages:
        if speaker in (None, "") or speaker != previous:
            turns.append([])
        turns[-1].append(text)
        previous = speaker
    return [" ".join(texts) for texts in turns]
