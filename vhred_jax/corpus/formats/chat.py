"""JSON with a dialogue per value: ours, `messages`, ShareGPT, plain lists, Schema-Guided Dialogue and MultiWOZ."""

from collections.abc import Iterator
from typing import Any

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import NOT_TURNS, Format, Input, plain_name
from vhred_jax.corpus.formats.json_values import looks_like_json, values_of
from vhred_jax.corpus.records import Record, Skipped, merge_speakers
from vhred_jax.errors import UserError

TURN_LISTS = ("turns", "messages", "conversations", "conversation", "dialogue", "dialog", "utterances", "log")
_TEXTS = ("content", "value", "text", "utterance", "message", "parts")
_ROLES = ("role", "from")  # not "speaker": in task-oriented corpora, the speaker SYSTEM is a party to the dialogue
_TEXT_ONLY = frozenset({str})
_EXAMPLE = '{"turns": ["hi", "hello"]}'


def record_of(value: Any, key: str, skipped: Skipped) -> Record:
    """One dialogue. `key` names its list of turns, where the usual names do not."""
    turns = _turn_list(value, key) if isinstance(value, dict) else value
    if not isinstance(turns, list):
        raise UserError("not a JSON object or list")
    fields = value if isinstance(value, dict) else {}
    distractors, references = fields.get("distractors") or (), fields.get("references") or ()
    speakers = fields.get("speakers")
    if not isinstance(speakers, list) or len(speakers) - len(turns) not in (0, 1):
        speakers = ()  # other corpora list the parties under this key
    if not _TEXT_ONLY.issuperset(map(type, turns)):
        responses = [message.get("responses") if isinstance(message, dict) else None for message in turns]
        merged = merge_speakers(_messages(turns, skipped))
        turns, speakers = merged.turns, merged.speakers
        references = references or (responses if any(responses) and len(responses) == len(turns) else ())
    try:
        text = "".join(turns)
        if distractors or references:
            # TFDS holds each turn's references as lines of one string.
            references = [each.splitlines() if isinstance(each, str) else each or [] for each in references]
            text += "".join(distractors) + "".join(map("".join, references))
        text.encode()
    except UnicodeEncodeError:
        raise UserError("the text holds half of a Unicode surrogate pair") from None
    except TypeError:
        raise UserError('"distractors" is not a list of strings, or "references" not a list of such lists') from None
    return Record(turns, distractors, "", references, speakers)


def _turn_list(value: dict[str, Any], key: str) -> list[Any]:
    if len(value) == 1 and not key and isinstance(turns := value.get("turns"), list):
        return turns
    wanted = (plain_name(key),) if key else TURN_LISTS
    named = [name for name in value if plain_name(name) in wanted]
    lists = [name for name in named if isinstance(value[name], list)]
    if len(lists) > 1:
        raise UserError(f'both "{lists[0]}" and "{lists[1]}" could hold the turns; choose with --text_column')
    if not lists:
        raise UserError(
            f'"{named[0]}" is not a list' if named else f'no "{key or "turns"}" key, nor another list of turns'
        )
    return value[lists[0]]


def _messages(messages: list[Any], skipped: Skipped) -> Iterator[tuple[object, str]]:
    for number, message in enumerate(messages, 1):
        if isinstance(message, str):
            yield None, message
            continue
        if not isinstance(message, dict):
            raise UserError(f"turn {number} is not a string or an object")
        fields = {plain_name(name): each for name, each in message.items()}
        role = next((fields[name] for name in _ROLES if name in fields), None)
        contents = [fields[name] for name in _TEXTS if name in fields]
        if isinstance(role, str) and role.lower() in NOT_TURNS:
            skipped["system and tool messages"] += 1
        elif not contents and role is None:
            raise UserError(f"turn {number} has none of the keys {', '.join(_TEXTS)}")
        elif (text := _text_of(next((each for each in contents if each is not None), None), skipped)).strip():
            yield fields.get("speaker") if role is None else role, text
        else:
            skipped["messages without text"] += 1


def _text_of(content: Any, skipped: Skipped) -> str:
    if isinstance(content, dict):
        content = content.get("parts", [content])
    if not isinstance(content, list):
        return "" if content is None else str(content)
    parts = [part.get("text") if isinstance(part, dict) else part for part in content]
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        skipped["message parts that are not text"] += len(parts) - len(texts)
    return " ".join(texts)


def _read(given: Input) -> Iterator[Record]:
    for line, value in values_of(given.document):
        try:
            yield record_of(value, given.reading.text_column, given.skipped)
        except UserError as problem:
            raise given.document.error(line, f"{problem}. A dialogue looks like {_EXAMPLE}.") from None


def _recognises(document: Document, reading: Reading) -> bool:
    return looks_like_json(document)


JSON = Format("json", _recognises, _read)
