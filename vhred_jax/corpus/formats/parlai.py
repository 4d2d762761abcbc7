"""ParlAI's two text layouts: numbered lines, and `text:`/`labels:` fields. A line is a message and its reply."""

import re
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input, filled, mostly
from vhred_jax.corpus.records import Record

_NUMBERED = re.compile(r"(\d{1,9}) (.*)")
_FIELDED = re.compile(r"(?:^|\t)text:")
_PERSONA = re.compile(r"your persona:|(?=partner's persona:)", re.IGNORECASE)  # the partner's lines stay marked
_REPLY_FIELDS = ("labels", "eval_labels", "label")
_NO_MESSAGE = ("", "__SILENCE__", "<SILENCE>")
_FACT = re.compile(r"\S+ R_\w+ \S+")  # what a database answers in bAbI's dialogues


def _read(document: Document, given: Input) -> Iterator[Record]:
    given.decided.shape = "a message and its reply a line"
    turns: list[str] = []
    background: list[str] = []
    for number, line in enumerate(document.lines(), 1):
        begins = ends = False
        if numbered := _NUMBERED.match(line.lstrip(" ")):
            begins, texts = int(numbered[1]) == 1, numbered[2].split("\t")[:2]  # then come a reward and candidates
        elif _FIELDED.search(line):
            ends, texts = _fields(document, number, line, given)
        elif line.strip():
            raise document.error(number, "a ParlAI line starts with its number, or has a text: field.")
        else:
            continue
        if begins and (turns or background):
            yield Record(turns, background=background)
            turns, background = [], []
        for text in texts:
            spoken = []
            for each in text.replace("__PIPE__", "|").replace("\\t", "\t").split("\\n"):
                if persona := _PERSONA.match(each.strip()):
                    background.append(each.strip()[persona.end() :].strip())
                elif " R_" in each and _FACT.fullmatch(each.strip()):
                    background.append(each.strip())
                else:
                    spoken.append(each)
            if (turn := "\n".join(spoken).strip()) not in _NO_MESSAGE:
                turns.append(turn)
        if ends and turns:
            yield Record(turns, background=background)
            turns, background = [], []
    if turns:
        yield Record(turns, background=background)


def _fields(document: Document, number: int, line: str, given: Input) -> tuple[bool, list[str]]:
    """Whether the line ends its dialogue, and its message and reply."""
    cells = [cell.partition(":") for cell in line.rstrip("\n").split("\t") if cell.strip()]
    fields = {name.strip(): value for name, _, value in cells}
    if not all(colon for _, colon, _ in cells) or re.search(r" (labels|episode_done):", "\t".join(fields.values())):
        raise document.error(number, "a ParlAI line has fields such as text:hi and labels:hello, parted by tabs.")
    given.decided.fields.update(dict.fromkeys(fields))
    given.decided.used.update(["text", "episode_done", *_REPLY_FIELDS])
    reply = next((fields[name] for name in _REPLY_FIELDS if name in fields), "").split("|")[0]
    return fields.get("episode_done", "").strip().lower() in ("true", "1"), [fields["text"], reply]


def _recognises(document: Document, reading: Reading) -> bool:
    """A file with some broken lines too, so that they are reported."""
    lines = filled(document.head)
    is_numbered = mostly(map(_NUMBERED.match, lines), 0.6) and any(line.startswith("1 ") for line in lines[:1])
    has_fields = mostly(map(_FIELDED.search, lines), 0.5)
    return any("\t" in line or " labels:" in line for line in lines) and (is_numbered or has_fields)


PARLAI = Format("parlai", _recognises, _read)
