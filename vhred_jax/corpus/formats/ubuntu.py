"""Ubuntu v2 CSV: a context with a labelled reply, or with the true reply and distractors."""

from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input, filled, plain_name
from vhred_jax.corpus.formats.markers import END_OF_MESSAGE, END_OF_TURN, split_turns
from vhred_jax.corpus.formats.rows import Table, cells_of, find_table
from vhred_jax.corpus.records import Record

_REPLIES = ("groundtruthutterance", "utterance", "response")
_IS_TRUE = {"1": True, "1.0": True, "1,0": True, "true": True, "0": False, "0.0": False, "0,0": False, "false": False}
_LABELLED, _RANKED = ["Context", "Utterance", "Label"], ["Context", "Ground Truth Utterance", *["Distractor"] * 9]


def _is_header(names: list[str]) -> bool:
    is_labelled = "label" in names and any(name in names for name in _REPLIES)
    return "context" in names and (is_labelled or _REPLIES[0] in names)


def _table(document: Document) -> Table | None:
    if table := find_table(document, _is_header):
        return table
    # Read as plain marked lines, a copy without its header would teach the false replies.
    rows = [cells_of(line, ",") for line in filled(document.head)[:20]]
    if rows and all(END_OF_MESSAGE in row[0] and END_OF_MESSAGE in row[1] for row in rows if len(row) > 1):
        if all(len(row) == len(_LABELLED) and row[2].strip() in _IS_TRUE for row in rows):
            return Table(document, _LABELLED, ",")
        if all(len(row) == len(_RANKED) and row[0].strip().endswith(END_OF_TURN) for row in rows):
            return Table(document, _RANKED, ",")
    return None


def _read(given: Input) -> Iterator[Record]:
    if not (table := _table(given.document)):
        raise given.document.error(1, f"no header like {','.join(_LABELLED)} or {','.join(_RANKED[:3])}_0.")
    names = list(map(plain_name, table.header))
    context, reply = names.index("context"), next(names.index(name) for name in _REPLIES if name in names)
    distractors = [column for column, name in enumerate(names) if name.startswith("distractor")]

    def as_turn(text: object) -> str:
        return " ".join(split_turns(str(text or ""), END_OF_TURN))

    for line, row in table.rows():
        turns = split_turns(str(row[context] or ""), END_OF_TURN)
        label = str(row[names.index("label")]).strip().lower() if "label" in names else "1"
        if label not in _IS_TRUE:
            raise given.document.error(line, f"the label is {label!r}, not 0 or 1.")
        if _IS_TRUE[label]:
            yield Record([*turns, as_turn(row[reply])], [as_turn(row[column]) for column in distractors])
        else:
            given.skipped["false replies (their contexts are kept)"] += 1
            yield Record(turns)


def _recognises(document: Document, reading: Reading) -> bool:
    return _table(document) is not None


UBUNTU = Format("ubuntu", _recognises, _read)
