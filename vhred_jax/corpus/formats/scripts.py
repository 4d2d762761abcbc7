"""A message a line, after a name as in a script, or after a time as in a log. It may go on over more lines."""

import itertools
import re
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats import conversations, logs, transcripts
from vhred_jax.corpus.formats.base import Format, Input, filled, mostly
from vhred_jax.corpus.formats.messages import ASIDE, SPEECH, Message
from vhred_jax.corpus.records import Record

_SCENE = re.compile(
    r"[\[(]?\s*((?i:scene)\b|ACT\b|INT\.|EXT\.).*|[-=*_#]{3,}(\s.*[-=*_#]{3,})?"
    r"|#*\s*(?i:dialog(ue)?|conversation|chat|episode) #?\d+:?|<\|endoftext\|>"
)
_DIRECTION = re.compile(r"\(.*\)|\[.*\]")


def _read(document: Document, given: Input) -> Iterator[Record]:
    if logs.is_log(document):
        given.decided.shape = "a message a line, after its time and sender"
        return logs.read_log(document, given)
    given.decided.shape = "a message a line, after its speaker"
    return _read_script(document, given)


def _read_script(document: Document, given: Input) -> Iterator[Record]:
    for speeches in _scenes(document, given):
        messages = [
            Message("\n".join(lines).strip(), name, ASIDE if name.lower() == "system" else SPEECH)
            for name, lines in speeches
        ]
        yield from conversations.in_sequence(conversations.spoken(messages, given), given)


def _scenes(document: Document, given: Input) -> Iterator[list[tuple[str, list[str]]]]:
    """Each dialogue's speakers with their lines."""
    only_roles = transcripts.only_roles(_names(document.head))
    # Many scripts have a blank line after every speech. Then only headings part dialogues, or wider gaps.
    blocks = [len(_names(list(lines))) for _, lines in itertools.groupby(document.head, lambda line: not line.strip())]
    parting_gap = 2 if mostly(count == 1 for count in blocks if count) else 1
    speeches: list[tuple[str, list[str]]] = []
    gap = 0
    for line in map(str.strip, document.lines()):
        if not line:
            gap += 1
            continue
        found = transcripts.named(line)
        if found and only_roles and not transcripts.is_role(found[0]):
            found = None
        is_heading = _SCENE.fullmatch(line)
        if speeches and (is_heading or (gap >= parting_gap and (found or not only_roles))):
            yield speeches
            speeches = []
        if found and not is_heading:
            speeches.append((found[0], [found[1]]))
        elif speeches and not _DIRECTION.fullmatch(line) and (only_roles or not gap):
            speeches[-1][1].extend([""] * gap + [line])
        else:
            given.skipped["headings, stage directions and other lines that nobody speaks"] += 1
        gap = 0
    if speeches:
        yield speeches


def _names(lines: list[str]) -> list[str]:
    return [found[0] for line in lines if (found := transcripts.named(line)) and not _SCENE.fullmatch(line.strip())]


def _recognises(document: Document, reading: Reading) -> bool:
    if logs.is_log(document):
        return True
    lines = [line for line in filled(document.head) if not (_SCENE.fullmatch(line) or _DIRECTION.fullmatch(line))]
    names = _names(lines)
    if transcripts.only_roles(names) and transcripts.named(lines[0]):
        return True
    return 5 * len(names) >= 2 * len(lines) and len(set(names)) > 1 and transcripts.are_names(names)


SCRIPT = Format("script", _recognises, _read)
