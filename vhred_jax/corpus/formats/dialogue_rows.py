"""A dialogue a record, in whichever fields its `Layout` names."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from vhred_jax.corpus.formats import conversations
from vhred_jax.corpus.formats.base import Input, Row, plain_name
from vhred_jax.corpus.formats.cells import Item, background_of, is_tree_root, values_in
from vhred_jax.corpus.formats.layouts import Layout, layout_of
from vhred_jax.corpus.formats.messages import Message, MessageFields, label_of, label_values, require_unicode
from vhred_jax.corpus.formats.names import NONE, all_named, chosen_fields, field_called, first_named, listed
from vhred_jax.corpus.formats.ordering import Order, order_of
from vhred_jax.corpus.records import Record
from vhred_jax.errors import UserError

_EXAMPLE = '{"turns": ["hi", "hello"]}'
_IS_TRUE = {"1": True, "1.0": True, "1,0": True, "true": True, "0": False, "0.0": False, "0,0": False, "false": False}
_ONLY_TEXT = frozenset({str})
_MOST_PLANS = 1000


class _Plan(NamedTuple):
    """For records with one set of fields."""

    layout: Layout
    verdict: str | None  # says whether the last turn is a true reply
    speakers: list[str]
    background: list[str]
    distractors: list[str]  # a column each


class DialogueRows:
    def __init__(self, sample: Sequence[object], given: Input) -> None:
        self._given, self._sample = given, [as_row(each) for each in sample if isinstance(each, dict | list)]
        self._plans: dict[tuple[str, ...], _Plan] = {}
        self._message_fields: dict[tuple[str, ...], tuple[list[str], MessageFields]] = {}
        self._order: Order | None = None
        self._is_order_known = False
        self._count, self._last_context = 0, list[str]()

    def records(self, value: object) -> list[Record]:
        """One, unless the value is a tree or a long log, or has a false reply."""
        self._count += 1
        row = value if type(value) is dict and "replies" not in value and "children" not in value else as_row(value)
        plan = self._plans.get(tuple(row)) or self._plan(row)
        items = self._items(row, plan.layout)
        if _ONLY_TEXT.issuperset(map(type, items)):
            require_unicode("".join(items))
            records = [Record(items)]
        else:
            records = self._conversation(items, plan.layout)
        if len(row) == 1:
            return records
        if len(records) > 1:
            return [record._replace(background=background_of(row, plan.background)) for record in records]
        record = self._with_other_fields(records[0], row, plan)
        return self._judged(record, row[plan.verdict], plan) if plan.verdict else [record]

    def _plan(self, row: Row) -> _Plan:
        names, decided = tuple(row), self._given.decided
        sample = [each for each in self._sample if tuple(each) == names] or [row]
        layout = layout_of(sample, self._given.reading.text_column)
        if not layout or not (len(layout.cells) > 1 or layout.cells[0].holds_turns):
            raise UserError(no_turns_in(names, layout.cells[0].name if layout else first_named(names, "turns")))
        spoken = [cell.name for cell in layout.cells]
        background = all_named(names, "background")
        if len(spoken) > 1 and (passage := field_called(names, "context")):
            background.append(passage)
        speaker = field_called(names, chosen) if (chosen := self._given.reading.speaker_column) else None
        plan = _Plan(
            layout,
            _verdict_field(sample, layout),
            [speaker] if speaker else all_named(names, "speakers"),
            [name for name in background if name not in spoken],
            [name for name in names if plain_name(name).rstrip("0123456789") == "distractor"],
        )
        if len(self._plans) == _MOST_PLANS:
            self._plans.clear()
        self._plans[names] = plan
        if len(layout.flag) > len(decided.flags.get("text_column", "")):
            decided.shape, decided.flags["text_column"] = layout.shape, layout.flag
        decided.fields.update(dict.fromkeys(names))
        decided.used.update(spoken, plan.speakers, plan.background, plan.distractors, [plan.verdict, layout.addition])
        decided.used.update(["distractors", "references", "thread", "labels", *self._given.reading.label_names])
        return plan

    def _items(self, row: Row, layout: Layout) -> list[Any]:
        if len(layout.cells) == 1:
            return layout.cells[0].items(row[layout.cells[0].name])
        *earlier, prompt, reply = (cell.items(row[cell.name]) for cell in layout.cells)
        if layout.addition and prompt and (addition := str(row.get(layout.addition) or "")).strip():
            prompt = [*prompt[:-1], f"{prompt[-1]}\n{addition}"]
        items = [item for each in earlier for item in each]
        last = layout.cells[-1]
        if last.is_marked and _ONLY_TEXT.issuperset(map(type, reply)):
            reply = [" ".join(reply)]  # Ubuntu's replies are several messages
        elif last.is_list and reply and _ONLY_TEXT.issuperset(map(type, reply)):
            if first_named([layout.cells[-2].name], "prompt") and len(prompt) == len(reply):
                return items + [text for pair in zip(prompt, reply, strict=True) for text in pair]
            reply = reply[-1:] if plain_name(last.name) in ("candidates", "chosen") else reply[:1]
        items += prompt
        if items and len(reply) > 1 and _text(items[-1]) in map(_text, reply):
            return reply  # it repeats the prompt
        return items + reply

    def _conversation(self, items: list[Item], layout: Layout) -> list[Record]:
        given = self._given
        if not self._is_order_known:
            self._find_order(items, layout)
        messages = list(self._messages(items, layout))
        if messages[-1].id and conversations.is_tree(parents := conversations.parents_of(messages)):
            paths = conversations.along_replies(messages, parents, given)
            return [path._replace(thread=f"{given.thread}:{self._count}") for path in paths] or [Record([])]
        messages, order = conversations.spoken(messages, given), self._order
        longest = conversations.LONG_DIALOGUE if order and order.is_time else None
        runs = order.arranged(messages, given) if order else [messages]
        records = [record for run in runs for record in conversations.in_sequence(run, given, longest)] or [Record([])]
        # DailyDialog's multi-reference test set
        responses = [item.get("responses") if isinstance(item, dict) else None for item in items]
        if any(responses) and len(responses) == len(records[0].turns):
            given.decided.used.add("responses")
            return [records[0]._replace(references=_references(responses))]
        return records

    def _messages(self, items: list[Item], layout: Layout) -> Iterator[Message]:
        key = None
        for number, item in enumerate(items, 1):
            if isinstance(item, str):
                require_unicode(item)
                yield Message(item)
                continue
            texts, fields = self._message_fields.get(tuple(item)) or self._fields_of(item, layout, number)
            key = self._order.key(item, key) if self._order else None
            yield fields.message(item, next((item[name] for name in texts if item[name] is not None), None), key)

    def _fields_of(self, item: Row, layout: Layout, number: int) -> tuple[list[str], MessageFields]:
        names, reading = tuple(item), self._given.reading
        # Not "speaker": in task-oriented corpora, the speaker SYSTEM is a party to the dialogue.
        role = first_named(names, "role") or field_called(names, "from")
        speaker = role or first_named(names, "speaker")
        if reading.speaker_column:
            speaker = field_called(names, reading.speaker_column)
            if not (speaker or self._message_fields):
                chosen_fields(names, "speaker_column", reading.speaker_column)  # which refuses it, unless it is `none`
        texts = [name for name in [field_called(names, layout.text_key)] if name and layout.text_key]
        texts = texts or all_named(names, "text")
        known = (speaker, first_named(names, "time"), first_named(names, "date"))
        others = [name for name in names if name not in known and isinstance(item[name], str) and " " in item[name]]
        if not texts and (not speaker or (others and not self._message_fields)):
            raise UserError(
                f"turn {number} has no text among its keys, {listed(names)}. "
                f"Name it with --text_column={layout.cells[0].name}.{others[0] if others else 'KEY'}"
            )
        parent = None if reading.parent_column == NONE else first_named(names, "parent")
        if reading.parent_column not in ("", NONE):
            parent = field_called(names, reading.parent_column)
        self._given.decided.used.update(texts[:1])
        if speaker and layout.cells[0].is_list:
            self._given.decided.flags.setdefault("speaker_column", speaker)
        if len(self._message_fields) == _MOST_PLANS:
            self._message_fields.clear()
        self._message_fields[names] = texts, MessageFields(names, self._given, speaker, role, parent)
        return self._message_fields[names]

    def _find_order(self, first: list[Item], layout: Layout) -> None:
        """From the first records: whether messages have times or numbers, and whether they follow them."""
        self._is_order_known, lists = True, []
        for row in self._sample:
            try:
                lists.append([item for item in self._items(row, layout) if isinstance(item, dict)])
            except (UserError, KeyError):  # it has other fields, or is refused when its turn comes
                continue
        messages = [item for each in lists for item in each] or [item for item in first if isinstance(item, dict)]
        names = list({name: None for item in messages for name in item})
        self._order = order = order_of(names, messages, lambda: messages, self._given.reading.order_column)
        if order:
            for number, items in enumerate(lists):
                previous = None
                for item in items:
                    if (key := order.key(item, previous)) is not None:
                        order.observe(number, previous, key)
                        previous = key
            order.report(self._given)

    def _with_other_fields(self, record: Record, row: Row, plan: _Plan) -> Record:
        count, speakers = len(record.turns), record.speakers
        for values in (values_in(row[name]) for name in plan.speakers if not any(speakers)):
            if values and len(values) - count in (0, 1):  # other corpora list the parties under these keys
                speakers = values
        distractors = row.get("distractors") or [
            " ".join(plan.layout.cells[-1].items(row[name])) for name in plan.distractors
        ]
        if not isinstance(distractors, list) or not _ONLY_TEXT.issuperset(map(type, distractors)):
            raise UserError('"distractors" is not a list of strings')
        require_unicode("".join(distractors))
        thread = row.get("thread")
        return Record(
            record.turns,
            distractors or (),
            str(thread) if isinstance(thread, str | int) and "turns" in row else record.thread,
            _references(row["references"]) if row.get("references") else record.references,
            speakers,
            self._labels(record, row),
            background_of(row, plan.background) if plan.background else (),
        )

    def _labels(self, record: Record, row: Row) -> dict[str, Sequence[str]]:
        """From our "labels", from a list beside the turns, or from one value for the whole dialogue."""
        ours = row["labels"] if isinstance(row.get("labels"), dict) else {}
        labels, count, wanted = dict(record.labels), len(record.turns), self._given.reading.label_names
        self._given.decided.fields.update(dict.fromkeys(ours))
        self._given.decided.used.update(wanted or ours)
        for name in wanted or (ours if "turns" in row else ()):
            field = name if name in ours or name in row else field_called(row, name)
            value = ours.get(name, row.get(field or ""))
            if value is None or any(labels.get(name, ())):
                continue
            values = values_in(value)
            if values is not None and len(values) - count not in (0, 1):
                if not wanted:
                    continue
                raise UserError(f"{name!r} has {len(values)} values for {count} turns")
            words = {} if name in ours else label_values(list(row), name)
            labels[name] = [
                words.get(each, each) for each in map(label_of, [value] * count if values is None else values)
            ]
        return labels

    def _judged(self, record: Record, verdict: object, plan: _Plan) -> list[Record]:
        """A false reply is left out. Its context is kept, unless the record before had the same."""
        if (said := str(verdict).strip().lower()) not in _IS_TRUE:
            raise UserError(f"the label is {said!r}, not 0 or 1")
        context, previous = record.turns[:-1], self._last_context
        self._last_context = context
        if _IS_TRUE[said]:
            return [record]
        self._given.skipped["false replies (their contexts are kept)"] += 1
        is_ubuntu = plan.layout.cells[0].is_marked  # there, every row stays a dialogue
        return [record.before(len(context))] if is_ubuntu or (len(context) > 1 and context != previous) else []


def as_row(value: object) -> Row:
    if isinstance(value, list):
        return {"turns": value}
    if not isinstance(value, dict):
        raise UserError(f"not a JSON object or list. A dialogue looks like {_EXAMPLE}")
    return {"turns": value} if is_tree_root(value) else value


def no_turns_in(names: Sequence[str], likely: str | None) -> str:
    if likely:
        return f'"{likely}" is not a list. A dialogue looks like {_EXAMPLE}'
    return (
        f'no "turns" key, nor another field known to hold turns, among {listed(names) or "none at all"}. '
        "Name the field of the text with --text_column, or several in order as --text_column=FIRST,SECOND"
    )


def _verdict_field(sample: list[Row], layout: Layout) -> str | None:
    """A `label` may be a class. It judges the reply if it is true or false, or is 0 or 1 beside a reply's field."""
    if not (name := first_named(sample[0], "verdict")):
        return None
    values = {str(row[name]).strip().lower() for row in sample}
    is_pair = len(layout.cells) > 1
    is_verdict = values <= {"true", "false"} or (is_pair and (values <= _IS_TRUE.keys() or layout.cells[0].is_marked))
    return name if is_verdict else None


def _references(value: Any) -> list[Sequence[str]]:
    try:
        # TFDS holds each turn's references as lines of one string.
        references = [each.splitlines() if isinstance(each, str) else each or [] for each in value]
        require_unicode("".join(map("".join, references)))
    except TypeError:
        raise UserError('"references" is not a list of lists of strings') from None
    return references


def _text(item: Item) -> object:
    return item if isinstance(item, str) else item.get(first_named(item, "text") or "")
