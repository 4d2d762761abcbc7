"""What every reader yields, and how it is written in our own format."""

import collections
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Dialogue = list[str]
Skipped = collections.Counter[str]  # how often each thing was left out, named so that it follows its count

# JSON allows these unescaped, but many readers take them for the end of a line.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_ENCODER = json.JSONEncoder(ensure_ascii=False)


class Record(NamedTuple):
    turns: Dialogue
    distractors: Sequence[str] = ()  # false candidates for the last turn, kept for ranking
    thread: str = ""  # dialogues of one thread share turns, so they must stay in one split

    def to_line(self) -> str:
        return json_line({"turns": self.turns} | ({"distractors": list(self.distractors)} if self.distractors else {}))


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
