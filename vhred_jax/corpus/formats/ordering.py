"""Putting a dialogue's messages oldest first, by turn numbers or times."""

import datetime
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from vhred_jax.corpus.formats.base import Input, Row, mostly, plain_name
from vhred_jax.corpus.formats.messages import Message
from vhred_jax.corpus.formats.names import NONE, all_named, chosen_fields, first_named, tiers_named
from vhred_jax.errors import UserError

_STRAY_TIMES = 0.05  # a file with fewer of its dialogues out of time order is in order, and those times are wrong
_DAY = 24 * 3600
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}")
_CLOCK = re.compile(r"\s*\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]\.?m\.?)?\s*", re.IGNORECASE)
_EPOCH_UNITS = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3))  # above each size, a number counts ns, µs or ms since 1970
_ENDS_LIKE_A_TIME = re.compile(r"(?!.*(edit|update|modif|delet|read|end|expir|join)).*(time|timestamp|date|at|ts)")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*|1\d{9}(\d{3})?(\.\d+)?")  # in ISO 8601, or since 1970
_CJK_DATE = str.maketrans("年月日", "-- ")


class Order:
    """One file's order. Show it the file's steps from message to message; it then arranges each dialogue."""

    def __init__(self, fields: Sequence[str], is_time: bool, is_chosen: bool, rows: Callable[[], Iterable[Row]]):
        self.fields, self.is_time, self.is_chosen = fields, is_time, is_chosen
        values = (value for value in map(self._value, rows()) if value not in (None, "")) if is_time else iter(())
        first = list(itertools.islice(values, 1))
        self._has_no_date = bool(first and _CLOCK.fullmatch(str(first[0])))
        is_doubtful = first and _DAY_AND_MONTH.search(str(first[0]))
        self._day_first = _is_day_first(map(str, itertools.chain(first, values))) if is_doubtful else False
        self._forward = self._backward = self._dialogues = 0
        self._disordered: set[object] = set()

    def key(self, row: Row, previous: float | None) -> float | None:
        """The turn number, or the time in seconds. `previous` is that of the dialogue's last row."""
        value = self._value(row)
        key = _number(value)
        if self.is_time and key is not None:
            key /= next((unit for size, unit in _EPOCH_UNITS if key > size), 1)
        elif self.is_time and value and self._day_first is not None:
            key = _seconds(str(value), self._day_first)
        if key is None and self.is_chosen:
            raise UserError(f"{','.join(self.fields)!r} is {value!r}, which is not a number or a clear time")
        if self._has_no_date and key is not None and previous is not None:
            key += round((previous - key) / _DAY) * _DAY  # past midnight
        return key

    def observe(self, dialogue: object, previous: float | None, key: float) -> None:
        if previous is None:
            self._dialogues += 1
        elif key > previous:
            self._forward += 1
        elif key < previous:
            self._backward += 1
            self._disordered.add(dialogue)

    @property
    def is_newest_first(self) -> bool:
        return self._backward > self._forward

    @property
    def sorts(self) -> bool:
        return self.is_chosen or not self.is_time or len(self._disordered) > _STRAY_TIMES * self._dialogues

    def report(self, given: Input) -> None:
        given.decided.used.update(self.fields)
        is_ignored = self._disordered and not self.sorts
        given.decided.flags["order_column"] = NONE if is_ignored else ",".join(self.fields)

    def arranged(self, messages: list[Message], given: Input) -> list[list[Message]]:
        """Oldest first. It is several dialogues if its turn numbers start again."""
        if self.is_newest_first and self.sorts:
            messages = messages[::-1]  # so that ties come out right too
        keys = [message.key for message in messages if message.key is not None]
        if len(keys) < len(messages):
            given.decided.remarks["dialogues have an unclear time or turn number, and were not sorted"] += 1
            return [messages]
        if keys == sorted(keys):
            return [messages]
        if not self.sorts:
            given.decided.remarks["dialogues have times out of order, and keep the file's order"] += 1
            return [messages]
        if keys == sorted(keys, reverse=True):
            return [messages[::-1]]
        if not self.is_time and len({(each.key, each.speaker) for each in messages}) < len(messages):
            starts = [0, *(place for place in range(1, len(keys)) if keys[place] < keys[place - 1]), len(keys)]
            runs = [messages[start:stop] for start, stop in itertools.pairwise(starts)]
            if all(len(run) > 1 and run[0].key == keys[0] for run in runs):
                given.decided.remarks["dialogues were parted where their turn numbers start again"] += 1
                return runs
            if not self.is_chosen:
                raise UserError(
                    f"the turn numbers in {self.fields[0]!r} repeat within the dialogue of {messages[0].text[:40]!r}. "
                    "List all the columns that tell dialogues apart in --dialogue_column"
                )
        return [sorted(messages, key=lambda message: message.key or 0)]

    def _value(self, row: Row) -> object:
        if len(self.fields) == 1:
            return row.get(self.fields[0])
        date, *others = (str(row.get(field) or "").strip() for field in self.fields)
        return " ".join([date.removesuffix(" 00:00:00"), *others]).strip()


def order_of(
    names: Sequence[str], sample: list[Row], rows: Callable[[], Iterable[Row]], chosen: str, prefers_time: bool = False
) -> Order | None:
    times = _time_fields(names, sample)
    if chosen:
        if not (fields := chosen_fields(names, "order_column", chosen)):
            return None
        is_time = fields == times or len(fields) > 1 or not mostly(_is_number(sample, fields[0]), 0.5)
        return Order(fields, is_time, True, rows)
    positions = [name for name in all_named(names, "position") if _counts_turns(name, sample)]
    # Of two, such as a turn's number and an utterance's, neither is sure to give the order.
    if positions and len(tiers_named(tuple(positions), "position")[0]) == 1 and not (times and prefers_time):
        return Order(positions[:1], False, False, rows)
    return Order(times, True, False, rows) if times else None


def _time_fields(names: Sequence[str], sample: list[Row]) -> list[str]:
    names = [name for name in names if any(row.get(name) not in (None, "") for row in sample)]
    stamp, date, clock = (first_named(names, role) for role in ("time", "date", "clock"))
    for name in (stamp, clock):
        if date and name and mostly(_CLOCK.fullmatch(str(row[name])) for row in sample if row.get(name)):
            return [date, name]
    if known := stamp or clock or date:
        return [known]
    others = [name for name in names if _ENDS_LIKE_A_TIME.fullmatch(plain_name(name))]
    others = [name for name in others if mostly(_INSTANT.fullmatch(str(row.get(name))) for row in sample)]
    return others if len(others) == 1 else []


def _is_number(sample: list[Row], name: str) -> Iterator[bool]:
    return (_number(row[name]) is not None for row in sample if row.get(name) not in (None, ""))


def _counts_turns(name: str, sample: list[Row]) -> bool:
    """An "order" may be a shop's: turn numbers start low, or else run on through the file."""
    numbers = [number for row in sample if (number := _number(row.get(name))) is not None]
    if not mostly(_is_number(sample, name)):
        return False
    runs_on = len(set(numbers)) == len(numbers) and max(numbers) - min(numbers) < 2 * len(numbers)
    return plain_name(name) not in ("order", "position") or min(numbers) <= 10 or runs_on


def _number(value: object) -> float | None:
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


@functools.lru_cache(4096)
def _seconds(text: str, day_first: bool) -> float | None:
    try:
        try:
            time = datetime.datetime.fromisoformat(text.strip())
        except ValueError:
            from dateutil import parser

            time = parser.parse(
                " ".join(text.translate(_CJK_DATE).split()),
                default=datetime.datetime(2000, 1, 1),
                dayfirst=day_first,
                tzinfos=lambda name, offset: offset or 0,
            )
        return (time if time.tzinfo else time.replace(tzinfo=datetime.UTC)).timestamp()
    except (ValueError, ArithmeticError):
        return None


def _is_day_first(values: Iterable[str]) -> bool | None:
    """Whether 03/02/2024 is in February. A day past the 12th tells; else the reading with the shorter jumps does.

    None if nothing tells, and the two readings would give different orders.
    """
    dates: list[str] = []
    for found in filter(None, map(_DAY_AND_MONTH.search, values)):
        if max(int(found[1]), int(found[2])) > 12:
            return int(found[1]) > 12
        if dates[-1:] != [found[0]]:
            dates.append(found[0])
    steps = {
        day_first: [after - before for before, after in itertools.pairwise(_seconds(d, day_first) or 0 for d in dates)]
        for day_first in (False, True)
    }
    costs = {day_first: (sum(map(abs, each)), sum(step < 0 for step in each)) for day_first, each in steps.items()}
    if costs[False] == costs[True] and steps[False] != steps[True]:
        return None
    return costs[True] < costs[False]
