"""Which fields of a record hold its dialogue, told from their names and checked against their values."""

import functools
import re
from typing import NamedTuple

from vhred_jax.corpus.formats.base import Row, mostly, plain_name
from vhred_jax.corpus.formats.cells import Cell
from vhred_jax.corpus.formats.names import all_named, field_called, first_named, listed, only_named, tiers_named
from vhred_jax.errors import UserError

_NUMBERED = re.compile(r"(\D*?)(\d+)")
_TURN_COLUMNS = ("", "turn", "utt", "u", "t", "speaker", "person")  # before a number, besides the names of a text
_NOT_TURNS = (
    "speakers",
    "references",
    "distractors",
    "labels",
    "rejected",
    "replies",
    "responses",
    "candidates",
    "options",
    "choices",
)


class Layout(NamedTuple):
    """A dialogue is the turns of these fields, one after another."""

    cells: list[Cell]
    addition: str | None = None  # a field that goes on with the last prompt, as Alpaca's `input` does
    text_key: str = ""  # of a message, where the user names it

    @property
    def flag(self) -> str:
        """As --text_column would give it."""
        names = [cell.name for cell in self.cells]
        if self.addition:
            names[-2] += f"+{self.addition}"
        return ",".join(names) + (f".{self.text_key}" if self.text_key else "")

    @property
    def shape(self) -> str:
        if len(self.cells) == 1:
            return "a dialogue a record"
        if any(cell.holds_turns for cell in self.cells):
            return "a context and its reply a record"
        return "a pair a record" if len(self.cells) == 2 else "a turn a column"


def layout_of(sample: list[Row], chosen: str) -> Layout | None:
    """None if the records are not dialogues. They may be messages."""
    guess = _Guess(sample)
    if chosen:
        return guess.chosen(chosen)
    if {"patterns", "responses"} <= {name for row in sample[:1] for name in row}:
        raise UserError(
            "this is an intent, whose patterns and responses are alternatives and not a dialogue. "
            'Write each pair that is to be learned as {"turns": [PATTERN, RESPONSE]}'
        )
    if layout := guess.turn_list():
        return layout
    if guess.are_messages():
        return None
    return guess.numbered_columns() or guess.pair() or guess.any_field()


class _Guess:
    def __init__(self, sample: list[Row]) -> None:
        self._sample, self._names = sample, list({name: None for row in sample for name in row})
        self._cell = functools.cache(self._new_cell)

    def _new_cell(self, name: str, any_transcript: bool = True) -> Cell:
        return Cell(name, [row.get(name) for row in self._sample], any_transcript)

    def _sequence(self, names: list[str], addition: str | None = None, text_key: str = "") -> Layout:
        # A prompt such as "Question: ...\nOptions: ..." is one turn, and not a transcript.
        cells = [self._cell(name, len(names) == 1 or bool(first_named([name], "turns"))) for name in names]
        return Layout(cells, addition, text_key)

    def chosen(self, flag: str) -> Layout:
        names, addition, text_key = [], None, ""
        for wanted in [flag] if flag in self._names else flag.split(","):
            if not field_called(self._names, wanted) and "+" in wanted:
                wanted, extra = wanted.split("+", 1)
                addition = field_called(self._names, extra)
            if not field_called(self._names, wanted) and "." in wanted:
                wanted, text_key = wanted.split(".", 1)
            if name := field_called(self._names, wanted):
                names.append(name)
            elif not first_named([wanted], "history"):
                raise UserError(f"--text_column names {wanted!r}, but the fields are {listed(self._names)}")
        if not names or (addition and len(names) < 2):
            raise UserError(f"--text_column={flag} does not fit the fields, which are {listed(self._names)}")
        return self._sequence(names, addition, text_key)

    def turn_list(self) -> Layout | None:
        lists = [name for name in all_named(self._names, "turns") if self._cell(name).holds_turns]
        if not (turns := only_named(lists, "turns", "text_column")):
            return None
        reply = first_named(self._names, "reply")
        # A question and its answer beside a dialogue are about it, and not part of it.
        is_next_turn = reply and (
            plain_name(reply) == "chosen"
            or (plain_name(reply) in ("response", "reply") and not first_named(self._names, "prompt"))
        )
        return self._sequence([turns, reply] if reply and is_next_turn else [turns])

    def are_messages(self) -> bool:
        """They have a text, and one speaker."""
        text, speaker = first_named(self._names, "text"), first_named(self._names, "speaker")
        if not (text and speaker) or self._cell(speaker).is_list:
            return False
        is_prompt = self._reply_to(text) is not None and not first_named(self._names, "id")
        return not is_prompt and not (plain_name(speaker) == "name" and self._cell(text).holds_turns)

    def numbered_columns(self) -> Layout | None:
        """turn_1, turn_2, ..., turn_10; or q1, a1, q2, a2."""
        numbers = {}
        for name in self._names:
            if (found := _NUMBERED.fullmatch(plain_name(name))) and not self._cell(name, False).holds_turns:
                is_text = any(first_named([found[1]], role) for role in ("text", "prompt", "reply"))
                if is_text or found[1] in _TURN_COLUMNS:
                    numbers[name] = int(found[2])
        stems = {plain_name(name).rstrip("0123456789") for name in numbers}
        if len(stems) > 1:  # speaker_1 then says who speaks text_1
            numbers = {name: number for name, number in numbers.items() if not plain_name(name).startswith("speaker")}
        if len(numbers) < 2 or first_named(self._names, "prompt"):  # response_1 and response_2 would be alternatives
            return None
        return self._sequence(sorted(numbers, key=numbers.__getitem__))

    def pair(self) -> Layout | None:
        if not (first_named(self._names, "reply") or self._is_ubuntu()):
            return None
        prompt = self._best("prompt")
        history = self._best("history")
        reply = self._reply_to(prompt) if prompt else self._best("reply")
        if history and not reply and prompt and plain_name(prompt) == "utterance" and self._is_ubuntu():
            prompt, reply = None, prompt
        if not reply:
            return None
        if not (prompt or history):
            return self._sequence([reply]) if plain_name(reply) == "chosen" and self._cell(reply).holds_turns else None
        if history and prompt and plain_name(history) == "context" and not self._cell(history).holds_turns:
            history = None  # a passage to answer from
        # DialoGPT's tutorials count context/0, context/1 and so on back in time.
        earlier = [name for name in self._names if re.fullmatch(r"context/\d+", name.strip(), re.IGNORECASE)]
        earlier.sort(key=lambda name: -int(name.split("/")[1]))
        addition = field_called(self._names, "input") if prompt and plain_name(prompt) == "instruction" else None
        return self._sequence([name for name in (*earlier, history, prompt, reply) if name], addition)

    def any_field(self) -> Layout | None:
        others = set(all_named(self._names, "background") + all_named(self._names, "speakers"))
        names = [name for name in self._names if name not in others and plain_name(name) not in _NOT_TURNS]
        found = [name for name in names if self._cell(name).holds_speech() or self._is_tree(name)]
        if len(found) > 1:
            raise UserError(f"both {found[0]!r} and {found[1]!r} could hold the turns. Choose with --text_column")
        return self._sequence(found) if found else None

    def _is_tree(self, name: str) -> bool:
        return self._cell(name).is_list and isinstance(self._sample[0].get(name), dict)

    def _is_ubuntu(self) -> bool:
        return bool(first_named(self._names, "verdict")) and not first_named(self._names, "dialogue")

    def _best(self, role: str) -> str | None:
        """Of two with equally good names, such as `answer` and `response`, the user must choose."""
        usable = [name for name in all_named(self._names, role) if self._has_words(name, role)]
        best = next(iter(tiers_named(tuple(usable), role)), [None])
        if len(best) > 1 and role != "history":
            raise UserError(
                f"both {best[0]!r} and {best[1]!r} could hold the {role}. Name the fields of the turns in order, with "
                f"--text_column=FIRST,SECOND. They are {listed(self._names)}"
            )
        return best[0]

    def _has_words(self, name: str, role: str) -> bool:
        if self._cell(name).is_list:
            return True
        texts = [str(value).strip() for row in self._sample if (value := row.get(name)) not in (None, "")]
        if role == "history":
            return not texts or not all(map(str.isdigit, texts))
        if role == "reply" and plain_name(name) in ("answer", "output", "completion", "response"):
            return bool(texts)  # it may well be a number
        is_category = len(texts) >= 10 and len(set(texts)) <= len(texts) / 5 and not any(" " in text for text in texts)
        return not is_category and mostly((not text.isdigit() for text in texts), 0.5)

    def _reply_to(self, prompt: str) -> str | None:
        """Beside a `text`, only the plainest names mean a reply: an `agent` or a `target` is something else."""
        if first_named([prompt], "text"):
            plainest = [name for name in self._names if plain_name(name) in ("response", "reply", "answer")]
            return next((name for name in plainest if self._has_words(name, "prompt")), None)
        return self._best("reply")
