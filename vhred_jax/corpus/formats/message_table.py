"""A message a row, in CSV, TSV or Parquet; or, in Parquet, a list of turns a row."""

import datetime
import math
from collections.abc import Iterator
from typing import Any

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import NOT_TURNS, Format, Input, filled, plain_name
from vhred_jax.corpus.formats.chat import TURN_LISTS, record_of
from vhred_jax.corpus.formats.grouping import grouped
from vhred_jax.corpus.formats.rows import SEPARATORS, Table, cells_of, find_table, is_parquet
from vhred_jax.corpus.records import Record, merge_speakers
from vhred_jax.errors import UserError

_UNITS = ("dialogue", "dialog", "conversation", "conv", "chat", "thread", "session", "episode")
_COUNTERS = ("id", "idx", "index", "number", "num", "no")
# Plain names, in tiers. Two columns of one tier are ambiguous; an earlier tier wins over a later one.
_NAMES: dict[str, list[set[str]]] = {
    "text": [{"text", "message", "utterance", "content", "body", "messagetext"}, {"line", "msg"}],
    "dialogue": [{unit + counter for unit in _UNITS for counter in _COUNTERS}, set(_UNITS)],
    "speaker": [
        {"speaker", "role", "from", "sender", "author"},
        {"speakerid", "speakeridx", "senderid", "authorid"},
        {"user", "username", "userid"},
    ],
    "order": [
        {"turn", "position", "order", "sequence", "seq"}
        | {unit + each for unit in ("turn", "utterance") for each in _COUNTERS},
        {"timestamp", "time", "date", "datetime", "createdat", "sentat"},
    ],
}
_STRAY_TIMES = 0.05  # a file with fewer of its dialogues out of time order is in order, and those times are wrong


def _column(table: Table, role: str, reading: Reading) -> int | None:
    names, chosen = list(map(plain_name, table.header)), getattr(reading, f"{role}_column")
    for tier in [{plain_name(chosen)}] if chosen else _NAMES[role]:
        found = [column for column, name in enumerate(names) if name in tier]
        if len(found) > 1 and (chosen or role != "order"):
            both = " and ".join(repr(table.header[column]) for column in found[:2])
            raise UserError(
                f"{table.document.name}: both {both} could be the {role} column. Choose with --{role}_column."
            )
        if found:
            return found[0] if len(found) == 1 else None
    if chosen or role in ("text", "dialogue"):
        raise UserError(
            f"{table.document.name} has no {repr(chosen) if chosen else role} column. Name one with --{role}_column; "
            f"it has {', '.join(table.header)}."
        )
    return None


def _table(document: Document, reading: Reading) -> Table | None:
    """The best guess at a header, so that a table with unusual names is asked about and not read as plain text."""
    known = {role: set().union(*tiers) for role, tiers in _NAMES.items()}
    chosen = {plain_name(each) for each in (reading.text_column, reading.dialogue_column) if each}
    text, dialogue = known["text"] | chosen, known["dialogue"] | chosen

    def is_complete(names: list[str]) -> bool:
        return len(names) > 1 and bool(text.intersection(names) and dialogue.intersection(names))

    def is_likely(names: list[str]) -> bool:
        return len(names) > 1 and bool((text | dialogue | known["speaker"]).intersection(names))

    if is_parquet(document):
        return find_table(document, lambda names: True)
    if table := find_table(document, is_complete):
        return table
    lines = filled(document.head)
    if (table := find_table(document, is_likely)) and _is_rectangular(
        document.head[table.first_line - 1 :], table.separator
    ):
        return table
    for separator in SEPARATORS if len(lines) > 2 else ():
        if _is_rectangular(lines, separator) and all(
            cell.strip().replace(" ", "_").isidentifier() for cell in cells_of(lines[0], separator)
        ):
            return Table(document, cells_of(lines[0], separator), separator, 1)
    return None


def _is_rectangular(lines: list[str], separator: str) -> bool:
    header, *widths = (len(cells_of(line, separator)) for line in filled(lines)[:50])
    return header > 1 and widths.count(header) >= 0.8 * len(widths)


def _sort_key(value: Any) -> float | None:
    """Numbers and ISO times. A date like 01/02/2024 has two readings, and gets none."""
    try:
        return number if math.isfinite(number := float(value)) else None
    except (TypeError, ValueError):
        try:
            time = datetime.datetime.fromisoformat(str(value).strip())
        except ValueError:
            return None
        return (time if time.tzinfo else time.replace(tzinfo=datetime.UTC)).timestamp()


def _read_messages(table: Table, given: Input) -> Iterator[Record]:
    reading, skipped, names = given.reading, given.skipped, list(map(plain_name, table.header))
    text, dialogue, speaker, order = (_column(table, role, reading) for role in _NAMES)
    assert text is not None and dialogue is not None
    folder = names.index("folder") if "folder" in names else None  # Ubuntu's dialogue names repeat in each folder
    has_roles = speaker is not None and names[speaker] == "role"
    last_keys: dict[Any, float] = {}
    out_of_order: set[Any] = set()

    def messages() -> Iterator[tuple[Any, ...]]:
        for line, row in table.rows():
            name, said = _text(row[dialogue]).strip(), _text(row[text])
            who = None if speaker is None else _text(row[speaker]).strip()
            if not said.strip():
                skipped["messages without text"] += 1
            elif has_roles and str(who).lower() in NOT_TURNS:
                skipped["system and tool messages"] += 1
            elif not name:
                raise table.document.error(line, f"this message has no {table.header[dialogue]!r}.")
            else:
                name = name if folder is None else f"{row[folder]}/{name}"
                if (key := None if order is None else _sort_key(row[order])) is not None:
                    if key < last_keys.get(name, key):
                        out_of_order.add(name)
                    last_keys[name] = key
                elif reading.order_column:
                    raise table.document.error(line, f"{reading.order_column!r} is not a number or an ISO 8601 time.")
                yield name, key, who, said

    is_guessed_time = order is not None and not reading.order_column and names[order] in _NAMES["order"][1]
    for rows in grouped(messages(), 4):
        if len(out_of_order) > is_guessed_time * _STRAY_TIMES * len(last_keys) and all(
            row[1] is not None for row in rows
        ):
            rows.sort(key=lambda row: row[1])
        yield merge_speakers(row[2:] for row in rows)


def _text(cell: Any) -> str:
    return (
        cell
        if isinstance(cell, str)
        else ""
        if cell is None
        else cell.decode(errors="replace")
        if isinstance(cell, bytes)
        else str(cell)
    )


def _read(given: Input) -> Iterator[Record]:
    if not (table := _table(given.document, given.reading)):
        raise given.document.error(
            1, "no header with a dialogue and a text column. Give --dialogue_column and --text_column."
        )
    if is_parquet(table.document) and _holds_lists(table, given.reading):
        return _read_lists(table, given)
    return _read_messages(table, given)


def _holds_lists(table: Table, reading: Reading) -> bool:
    wanted = (plain_name(reading.text_column),) if reading.text_column else TURN_LISTS
    _, first = next(table.rows(), (0, []))
    return any(
        isinstance(cell, list) and plain_name(name) in wanted for name, cell in zip(table.header, first, strict=False)
    )


def _read_lists(table: Table, given: Input) -> Iterator[Record]:
    for number, row in table.rows():
        try:
            yield record_of(dict(zip(table.header, row, strict=True)), given.reading.text_column, given.skipped)
        except UserError as problem:
            raise UserError(f"{table.document.name}, row {number}: {problem}.") from None


def _recognises(document: Document, reading: Reading) -> bool:
    return _table(document, reading) is not None


TABLE = Format("table", _recognises, _read)
