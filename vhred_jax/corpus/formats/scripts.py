"""A message a line, after a name or a time: scripts, WhatsApp exports and IRC logs. It may go on over more lines."""

import itertools
import re
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats import conversations, transcripts
from vhred_jax.corpus.formats.base import Format, Input, Row, filled, mostly
from vhred_jax.corpus.formats.messages import ASIDE, NOTICE, SPEECH, Message
from vhred_jax.corpus.formats.names import PLACEHOLDERS
from vhred_jax.corpus.formats.ordering import Order
from vhred_jax.corpus.records import Record

TIMED = re.compile(
    r"""[\u200e\u200f]? [\[(]?
    (?: (?P<date>\d{1,4}[./-]\d{1,2}[./-]\d{1,4} | (?:\d{1,2}\ )?[A-Z][a-z]{2,8}\.?\ (?:\d{1,2},?\ )?\d{4})
        \.?,? (?:T|\s+) (?:[^\W\d]{1,5}\s)? )?                          # a word such as "at" may follow
    (?P<clock>\d{1,2}(?(date)[:.]|:)\d\d(?:[:.]\d\d)?) (?:\.\d+)?
    (?P<half>\s?[AaPp]\.?\s?[Mm]\b\.?)? (?:Z|[+-]\d\d:?\d\d)? [\])]? (?:\ [-–|])? \s""",
    re.VERBOSE,
)
_SENDER = re.compile(r" *(?:<(?P<nick>[^<>]{1,40})>\s|(?P<name>[^:\t\"“]{1,60}?)(?::\s|：|\t(?:[^\t]*\t)?))")
_SCENE = re.compile(
    r"[\[(]?\s*((?i:scene)\b|ACT\b|INT\.|EXT\.).*|[-=*_#]{3,}(\s.*[-=*_#]{3,})?"
    r"|#*\s*(?i:dialog(ue)?|conversation|chat|episode) #?\d+:?|<\|endoftext\|>"
)
_DIRECTION = re.compile(r"\(.*\)|\[.*\]")


def _read(document: Document, given: Input) -> Iterator[Record]:
    if _is_log(document):
        given.decided.shape = "a message a line, after its time and sender"
        return _read_log(document, given)
    given.decided.shape = "a message a line, after its speaker"
    return _read_script(document, given)


def _timed_rows(document: Document, given: Input | None = None) -> Iterator[Row]:
    first = next(filter(None, map(TIMED.match, document.head)))
    row: Row = {}
    for line in document.lines():
        found = TIMED.match(line)
        if found and bool(found["date"]) == bool(first["date"]):
            if row:
                yield row
            half = re.sub(r"\W", "", found["half"] or "")
            time = f"{(found['date'] or '').strip()} {found['clock'].replace('.', ':')} {half}".strip()
            sender = _SENDER.match(line, found.end())
            name = (sender["nick"] or sender["name"]).strip("\u200e\u202a\u202c\u202f ~@") if sender else ""
            row = {"time": time, "speaker": name, "lines": [line[(sender or found).end() :]]}
        elif row and not line.startswith(("===", "---")):  # which IRC puts before its notices
            row["lines"].append(line)
        elif given and line.strip():
            given.skipped["lines that nobody speaks"] += 1
    if row:
        yield row


def _read_log(document: Document, given: Input) -> Iterator[Record]:
    order = Order(["time"], True, False, lambda: _timed_rows(document))
    messages, previous = [], None
    for row in _timed_rows(document, given):
        text = "".join(row["lines"]).strip().removesuffix("<This message was edited>").rstrip("\u200e ")
        if (key := order.key(row, previous)) is not None:
            order.observe(0, previous, key)
            previous = key
        is_speech = row["speaker"] and not PLACEHOLDERS.fullmatch(text)
        messages.append(Message(text, row["speaker"], SPEECH if is_speech else NOTICE, key))
    messages = conversations.spoken(messages[::-1] if order.is_newest_first else messages, given)
    # An app writes a log in order, so times that jump back are those of another time zone.
    times = [message.key for message in messages if message.key is not None]
    if times != sorted(times):
        given.decided.remarks["logs have times out of order, and keep the file's order"] += 1
    is_one_dialogue = all(line.count("\t") == 3 for line in document.head if line.strip())  # Ubuntu v1
    return conversations.in_sequence(
        messages, given, conversations.LONG_DIALOGUE if is_one_dialogue else conversations.LONG_LOG
    )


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


def _is_log(document: Document) -> bool:
    lines = [line for line in document.head if line.strip()]
    timed = [found for line in lines if (found := TIMED.match(line))]
    has_senders = mostly((_SENDER.match(found.string, found.end()) for found in timed), 0.3)
    return has_senders and (5 * len(timed) > len(lines) or bool(timed[0]["date"] and TIMED.match(lines[0])))


def _recognises(document: Document, reading: Reading) -> bool:
    if _is_log(document):
        return True
    lines = [line for line in filled(document.head) if not (_SCENE.fullmatch(line) or _DIRECTION.fullmatch(line))]
    names = _names(lines)
    if transcripts.only_roles(names) and transcripts.named(lines[0]):
        return True
    return 5 * len(names) >= 2 * len(lines) and len(set(names)) > 1 and transcripts.are_names(names)


SCRIPT = Format("script", _recognises, _read)
