"""One message, from a JSON object or a table's row."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vhred_jax.corpus.formats.base import Input, Row, plain_name
from vhred_jax.corpus.formats.names import (
    ASIDES,
    DAILYDIALOG_FIELDS,
    DAILYDIALOG_LABELS,
    NOT_SPEAKERS,
    NOTICES,
    all_named,
    field_called,
    first_named,
    repair_for,
)
from vhred_jax.corpus.records import Skipped
from vhred_jax.errors import UserError

SPEECH, FALSE_REPLY, ASIDE, NOTICE = range(4)
_SPEAKER_KEYS = ("role", "name", "username", "nickname", "id")  # where the speaker is an object
_PROSE_PARTS = (None, "text", "input_text", "output_text")
_NESTS = ("meta", "metadata")  # objects in which a message may keep its labels
_FROM_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


class Message(NamedTuple):
    text: str
    speaker: str = ""
    kind: int = SPEECH
    key: float | None = None  # its turn number or time
    id: str = ""
    parent: str = ""  # the id of the message that it replies to
    labels: Sequence[str] = ()  # those that the reading names
    reply: str = ""  # where a row holds a message and its reply
    background: Sequence[str] = ()


class MessageFields:
    """Which fields hold what, in messages that have these names."""

    def __init__(
        self, names: Sequence[str], given: Input, speaker: str | None, role: str | None, parent: str | None
    ) -> None:
        self._speaker, self._role, self._parent = speaker, role, parent
        self.id = first_named(names, "id") if parent else None
        self._weight, self._kinds = first_named(names, "weight"), all_named(names, "kind")
        self._labels = [field_called(names, name) or name for name in given.reading.label_names]
        self._label_values = [label_values(names, name) for name in self._labels]
        self._repair, self._skipped = repair_for(names), given.skipped
        self.has_only_text_and_speaker = not (
            role or parent or self._weight or self._kinds or self._labels or self._repair
        )
        given.decided.fields.update(dict.fromkeys(names))
        given.decided.used.update([speaker, role, parent, self.id, self._weight, *self._labels])

    def message(self, row: Row, content: object, key: float | None) -> Message:
        text = content if isinstance(content, str) else text_of(content, self._skipped)
        speaker = name_of(row.get(self._speaker)) if self._speaker else ""
        if self._repair:
            text, speaker = self._repair(text), self._repair(speaker)
        own_id, parent = (id_of(row.get(self.id or "")), id_of(row.get(self._parent))) if self._parent else ("", "")
        labels = self._labels_of(row) if self._labels else ()
        return Message(speech(text), speaker, self._kind(row, speaker), key, own_id, parent, labels)

    def _kind(self, row: Row, speaker: str) -> int:
        if self._role and name_of(row.get(self._role)).lower() in ASIDES:
            return ASIDE
        if self._weight and row.get(self._weight) in (0, "0", "0.0"):
            return FALSE_REPLY
        if speaker in NOT_SPEAKERS or (self._kinds and any(NOTICES.fullmatch(str(row.get(n))) for n in self._kinds)):
            return NOTICE
        return SPEECH

    def _labels_of(self, row: Row) -> list[str]:
        nested: Row = next((row[nest] for nest in _NESTS if isinstance(row.get(nest), dict)), {})
        labels = [label_of(row.get(name, nested.get(name))) for name in self._labels]
        return [values.get(label, label) for label, values in zip(labels, self._label_values, strict=True)]


def speech(text: str) -> str:
    """A message's text, checked, and without EmpatheticDialogues' stand-in for a comma."""
    if not text.isascii():
        require_unicode(text)
    return text.replace("_comma_", ",")


def require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError("the text holds half of a Unicode surrogate pair") from None


def text_of(content: object, skipped: Skipped) -> str:
    """Chat APIs give a message as a list of parts, and Telegram as a list of styled stretches."""
    if isinstance(content, dict):
        content = content.get("parts") or content.get(first_named(content, "text") or "", [content])
    if isinstance(content, bytes):
        return content.decode(errors="replace")
    if not isinstance(content, list):
        return "" if content is None else str(content)
    parts = [part.get("text") if isinstance(part, dict) else part for part in content]
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        skipped["message parts that are not text"] += len(parts) - len(texts)
    is_styled = any(
        isinstance(part, dict) and part.get("text") and part.get("type") not in _PROSE_PARTS for part in content
    )
    return ("" if is_styled else " ").join(texts)


def name_of(value: object) -> str:
    if isinstance(value, str) and value.isascii():
        return value.strip()
    if isinstance(value, dict):
        value = next((value[key] for key in _SPEAKER_KEYS if value.get(key)), None)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    name = "" if value is None else str(value).strip()
    return name.encode(errors="replace").decode()


def key_of(value: object) -> str:
    """A Chinese or Japanese keyboard may give the same id in full-width characters."""
    key = name_of(value)
    return key if key.isascii() else key.translate(_FROM_FULL_WIDTH)


def id_of(value: object) -> str:
    """Pandas writes a column of ids with gaps as 7.0, and Reddit puts a kind before a parent's."""
    return key_of(value).removesuffix(".0").removeprefix("t1_").removeprefix("t3_")


def label_of(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(name_of, value))
    return name_of(value)


def label_values(names: Sequence[str], label: str) -> Mapping[str, str]:
    """Words for the numbers in copies of DailyDialog."""
    is_dailydialog = set(map(plain_name, names)) >= DAILYDIALOG_FIELDS
    return DAILYDIALOG_LABELS.get(plain_name(label), {}) if is_dailydialog else {}
