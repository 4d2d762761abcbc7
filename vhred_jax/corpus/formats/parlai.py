"""ParlAI's two text layouts: numbered lines, and `text:`/`labels:` fields. A line is a message and its reply."""

import re
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input, filled
from vhred_jax.corpus.records import Dialogue, Record

_NUMBERED = re.compile(r"(\d{1,9}) (.*)")
_FIELDED = re.compile(r"(?:^|\t)text:")
_PERSONA = re.compile(r"(your|partner's) persona:", re.IGNORECASE)
_NO_MESSAGE = ("", "__SILENCE__")


def _read(given: Input) -> Iterator[Record]:
    turns: Dialogue = []
    for number, line in enumerate(given.document.lines(), 1):
        begins = ends = False
        if numbered := _NUMBERED.match(line.lstrip(" ")):
            begins, texts = int(numbered[1]) == 1, numbered[2].split("\t")[:2]  # then come a reward and candidates
        elif _FIELDED.search(line):
            fields = dict(field.partition(":")[::2] for field in line.rstrip("\n").split("\t"))
            reply = fields.get("labels", fields.get("eval_labels", "")).split("|")[0]
            ends, texts = fields.get("episode_done", "").strip().lower() in ("true", "1"), [fields["text"], reply]
        elif line.strip():
            raise given.document.error(number, "a ParlAI line starts with its number, or has a text: field.")
        else:
            continue
        if begins and turns:
            yield Record(turns)
            turns = []
        for text in texts:
            lines = text.replace("__PIPE__", "|").split("\\n")
            spoken = [each for each in lines if not _PERSONA.match(each.strip())]
            given.skipped["persona lines"] += len(lines) - len(spoken)
            if (turn := "\n".join(spoken).strip()) not in _NO_MESSAGE:
                turns.append(turn)
        if ends and turns:
            yield Record(turns)
            turns = []
    if turns:
        yield Record(turns)


def _recognises(document: Document, reading: Reading) -> bool:
    lines = filled(document.head)
    is_numbered = all(map(_NUMBERED.match, lines)) and any(line.startswith("1 ") for line in lines[:1])
    return any("\t" in line for line in lines) and (is_numbered or all(map(_FIELDED.search, lines)))


PARLAI = Format("parlai", _recognises, _read)
