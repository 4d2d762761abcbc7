"""Our own format: JSON Lines, one `{"turns": ["hi", "hello"]}` a line."""

import json
from collections.abc import Iterable
from pathlib import Path

import charset_normalizer

from vhred_jax.errors import UserError

Dialogue = list[str]

_EXAMPLE = '{"turns": ["hi", "hello"]}'


def read_jsonl(path: Path, encoding: str = "") -> list[Dialogue]:
    """Every dialogue of the file, text unchanged. Blank lines and other keys are ignored."""
    dialogues = []
    # Not splitlines(): JSON strings may hold U+2028 and its like.
    for number, line in enumerate(_read_text(path, encoding).replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        # Files joined with `cat` have byte-order marks in the middle too.
        if line := line.lstrip("\ufeff").strip():
            try:
                dialogues.append(_parse(line))
            except UserError as problem:
                raise UserError(f"{path}:{number}: {problem}. Each line must look like {_EXAMPLE}.") from None
    return dialogues


def to_jsonl(dialogues: Iterable[Dialogue]) -> bytes:
    return "".join(json.dumps({"turns": turns}, ensure_ascii=False) + "\n" for turns in dialogues).encode()


def _read_text(path: Path, encoding: str) -> str:
    content = path.read_bytes()
    if not encoding:
        match = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        encoding = match.encoding if match else "utf_8"
    try:
        return content.decode(encoding)
    except LookupError:
        raise UserError(f"--encoding={encoding} is not a text encoding that Python knows.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}:{line}: byte 0x{content[error.start]:02X} is not {encoding} text. "
            "If this is a text file, name its encoding with --encoding."
        ) from None


def _parse(line: str) -> Dialogue:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise UserError(f"not valid JSON ({error.msg}, column {error.colno})") from None
    except (RecursionError, ValueError):
        raise UserError("the JSON is nested too deeply or holds an enormous number") from None
    if not isinstance(record, dict):
        raise UserError("not a JSON object")
    found = [value for key, value in record.items() if key.strip().lower() == "turns"]
    if len(found) != 1:
        raise UserError('more than one "turns" key' if found else 'no "turns" key')
    turns = found[0]
    if not isinstance(turns, list):
        raise UserError('"turns" is not a list')
    for number, turn in enumerate(turns, 1):
        if not isinstance(turn, str):
            raise UserError(f"turn {number} is not a string")
        try:
            turn.encode()
        except UnicodeEncodeError:
            raise UserError(f"turn {number} holds half of a Unicode surrogate pair") from None
    return turns
