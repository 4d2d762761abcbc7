"""Dialogues from a program, as a source. They are written as JSON Lines and read back, so they fare as a file would."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath

from vhred_jax.config import SPLITS, Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.records import Given, Record
from vhred_jax.corpus.sources import Source, source_of_documents
from vhred_jax.corpus.split_names import UNSPLIT, split_named_by
from vhred_jax.corpus.spool import Spool
from vhred_jax.errors import UserError

NAME = "the given data"

Dialogues = Iterable[Given] | Mapping[str, Iterable[Given]]


def source_in_memory(dialogues: Dialogues, reading: Reading) -> Source:
    if isinstance(dialogues, Mapping):
        if unknown := [name for name in dialogues if split_named_by(PurePosixPath(str(name))) == UNSPLIT]:
            raise UserError(
                f"{unknown[0]!r} is not a split. Give a list of dialogues, or the keys {', '.join(SPLITS)}."
            )
        named = {str(name): each for name, each in dialogues.items()}
    else:
        named = {"dialogues": dialogues}
    if not named:
        raise UserError("No dialogues were given.")
    documents = [
        Document(name, PurePosixPath(name), Spool(_lines(each, name)).open, "utf_8", float("inf"))
        for name, each in named.items()
    ]
    return source_of_documents(NAME, documents, reading)


def _lines(dialogues: Iterable[Given], name: str) -> Iterator[bytes]:
    if isinstance(dialogues, str | bytes) or not isinstance(dialogues, Iterable):
        raise UserError(f"{name} must be a list of dialogues, not a {type(dialogues).__name__}.")
    for number, dialogue in enumerate(dialogues, 1):
        if isinstance(dialogue, str | bytes) or not isinstance(dialogue, Iterable):
            kind = type(dialogue).__name__
            raise UserError(f'{name}:{number}: a dialogue is a list of turns, such as ["hi", "hello"], not a {kind}.')
        if isinstance(dialogue, Record):
            line = dialogue.to_line(with_speakers=True, with_labels=True, with_background=True, with_thread=True)
        else:
            fields = dict(dialogue) if isinstance(dialogue, Mapping) else {"turns": list(dialogue)}
            line = json.dumps(fields, default=_as_json) + "\n"
        yield line.encode(errors="backslashreplace")


def _as_json(value: object) -> object:
    """Arrays, times and the like, which datasets hold beside the text."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
