"""What every reader yields, and how it is written in our own format."""

import collections
import json
from collections.abc import Iterable, Mapping, Sequence, Sized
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
    speakers: Sequence[object] = ()  # of each turn, as the source gives them. A context may name the next one too
    labels: Mapping[str, Sequence[str]] = {}  # by name, like `speakers`; "" where there is none
    background: Sequence[str] = ()  # a persona or a document, which is read before the dialogue and never scored

    @property
    def speaker_names(self) -> list[str]:
        """At least one for each turn; empty where it is not known."""
        names = ["" if each is None else str(each).encode(errors="replace").decode().strip() for each in self.speakers]
        return names + [""] * (len(self.turns) - len(names))

    def speaker_at(self, turn: int) -> str:
        """Where that is past the last one named, the speakers are taken to alternate."""
        names = self.speaker_names
        while turn >= len(names):
            turn -= 2
        return names[turn] if turn >= 0 else ""

    @property
    def extras(self) -> dict[str, Any]:
        """What it has for evaluation besides its turns."""
        return {name: list(value) for name in ("distractors", "references") if (value := getattr(self, name))}

    def before(self, turn: int) -> "Record":
        """The context of this turn, with its speaker. Its labels would give part of it away, and are left out."""
        labels = {name: values[:turn] for name, values in self.labels.items()}
        return Record(self.turns[:turn], speakers=self.speakers[: turn + 1], labels=labels, background=self.background)

    def references_for(self, turn: int) -> list[str]:
        """What a reply in this turn's place is compared with: the turn itself, unless the corpus lists others."""
        return list((turn <= len(self.references) and self.references[turn - 1]) or [self.turns[turn]])

    def to_line(
        self,
        with_speakers: bool = False,
        with_labels: bool = False,
        with_background: bool = False,
        with_thread: bool = False,
    ) -> str:
        fields = {"turns": self.turns} | self.extras
        if with_speakers and any(self.speaker_names):
            fields["speakers"] = self.speaker_names
        if with_labels and self.labels:
            fields["labels"] = {name: list(values) for name, values in self.labels.items()}
        if with_background and self.background:
            fields["background"] = list(self.background)
        if with_thread and self.thread:
            fields["thread"] = self.thread
        return json_line(fields)


Given = Sequence[str] | Mapping[str, Any] | Record  # a dialogue from a program


def checked_record(given: Given) -> Record:
    """A list of turns, or `{"turns": [...]}` with any of "speakers", "labels" and "background"."""
    if isinstance(given, Record):
        return given
    if not isinstance(given, Mapping) or "turns" not in given:
        return Record(checked_dialogue(given))  # type: ignore[arg-type]
    turns = checked_dialogue(given["turns"])
    speakers, labels = given.get("speakers", [""] * len(turns)), given.get("labels") or {}
    if not _has_one_a_turn(speakers, turns):
        raise UserError('"speakers" must list a name for each turn, and in a context may add who replies.')
    if not isinstance(labels, Mapping) or not all(_has_one_a_turn(values, turns) for values in labels.values()):
        raise UserError('"labels" must list a value for each turn, as in {"act": ["question", "inform"]}.')
    background = given.get("background") or []
    return Record(
        turns,
        speakers=list(speakers),
        labels={str(name): ["" if each is None else str(each) for each in values] for name, values in labels.items()},
        background=checked_dialogue([background] if isinstance(background, str) else background),
    )


def _has_one_a_turn(values: object, turns: Dialogue) -> bool:
    """A context may have one more, for its reply."""
    return isinstance(values, Sized) and not isinstance(values, str) and len(values) - len(turns) in (0, 1)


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
