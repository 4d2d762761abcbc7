"""Reading records of any shape, whether they come from JSON, a table or TFDS."""

import itertools
from collections.abc import Iterator

from vhred_jax.corpus.formats.base import Input, NumberedRows, Row
from vhred_jax.corpus.formats.cells import is_tree_root
from vhred_jax.corpus.formats.dialogue_rows import DialogueRows
from vhred_jax.corpus.formats.layouts import layout_of
from vhred_jax.corpus.formats.message_rows import MessageRows
from vhred_jax.corpus.formats.names import all_named, first_named, only_named
from vhred_jax.corpus.formats.split_column import rows_in_split
from vhred_jax.corpus.records import Record
from vhred_jax.errors import UserError

SAMPLE_SIZE = 200  # records, from which the shape is told


def read_rows(rows: NumberedRows, given: Input) -> Iterator[Record]:
    if given.split_column[0]:
        rows = rows_in_split(rows, given)
    stream = rows()
    first = list(itertools.islice(stream, SAMPLE_SIZE))
    sample = [row for _, row in first]
    if sample and isinstance(sample[0], dict):
        objects = [row for row in sample if isinstance(row, dict)]
        try:
            texts = message_fields(objects, given)
            messages = MessageRows(rows, objects, texts, given) if texts else None
        except UserError as problem:
            raise UserError(f"{given.name}:{first[0][0]}: {problem}.") from None
        if messages:
            yield from messages.records()
            return
    dialogues = DialogueRows(sample, given)
    for line, row in itertools.chain(first, stream):
        try:
            yield from dialogues.records(row)
        except UserError as problem:
            raise UserError(f"{given.name}:{line}: {problem}.") from None


def message_fields(sample: list[Row], given: Input) -> list[str]:
    """The fields of the text, if each record is only a part of a dialogue."""
    if (isinstance(sample[0].get("turns"), list) and not given.reading.text_column) or is_tree_root(sample[0]):
        return []
    names = list({name: None for row in sample for name in row})
    alike = sample if given.reading.text_column else [row for row in sample if row.keys() == sample[0].keys()]
    layout = layout_of(alike, given.reading.text_column)
    if not layout:
        numbers = {name for name in names if all(str(row.get(name)).isdigit() for row in sample)}
        worded = [name for name in all_named(names, "text") if name not in numbers]
        text = only_named(worded or names, "text", "text_column")
        return [text] if text and not (len(names) == 1 and first_named(names, "turns")) else []
    texts = [cell.name for cell in layout.cells]
    others = [name for name in names if name not in texts]
    if any(cell.holds_turns for cell in layout.cells):
        is_styled_text = len(texts) == 1 and any(isinstance(row.get(texts[0]), str) for row in sample)
        return texts if is_styled_text and layout.cells[0].is_list and not layout_of(sample, "") else []
    if len(texts) == 1:
        return texts
    if len(texts) > 2 or layout.addition or first_named(names, "verdict"):
        return []
    is_grouped = given.reading.dialogue_column or first_named(others, "dialogue")
    return texts if is_grouped else []
