"""Speakers' names in front of their words, as in `Ann: hi`, `<ann> hi` and `Human: hi`."""

import re
from collections.abc import Iterable, Sequence

from vhred_jax.corpus.formats.base import Row, mostly

_NAMED = re.compile(
    r"""\s* (?:\#\#\#\s*|\*\*)?                                         # Markdown
    (?: <(?P<nick>[^\s<>/]{1,30})>\s
      | (?P<name>\#?[^\W\d][\w.'’\#&-]{0,24} (?:\ [\w.'’\#&-]{1,25}){0,3})
        (?:\ ?[(\[][^()\[\]]{0,80}[)\]])? (?:\*\*)? \ ?                 # a direction, or a time
        (?: :(?:\*\*)?(?![/\d)]) | ： | \t ) )""",
    re.VERBOSE,
)
_ROLES = ("human", "user", "assistant", "system", "ai", "bot", "gpt")
_ROLE = "(" + "|".join(_ROLES) + "):"
_ROLE_AT_START = re.compile(rf"(?:^[ \t]*|###\s*){_ROLE}", re.IGNORECASE | re.MULTILINE)
_ROLE_IN_LINE = re.compile(r"(?:^|\s)(Human|User|Assistant|HUMAN|USER|ASSISTANT):")
_TEMPLATE_TOKENS = [  # of chat templates: ChatML, Zephyr, Llama, Gemma and Alpaca
    (re.compile(r"<\|im_start\|>(\w+)|<\|(system|user|assistant)\|>"), r"\n\1\2: "),
    (re.compile(r"<\|start_header_id\|>(\w+)<\|end_header_id\|>"), r"\n\1: "),
    (re.compile(r"\[INST\]|<start_of_turn>user|(?:\ABelow is an instruction.*\s*)?### Instruction:"), r"\nuser: "),
    (re.compile(r"\[/INST\]|<start_of_turn>model|### Response:"), r"\nassistant: "),
    (re.compile(r"<\|(im_end|end|endoftext|eot_id|(begin|end)_of_text)\|>|</?s>|<<SYS>>[^<]*<</SYS>>"), ""),
    (re.compile(r"<(bos|eos|end_of_turn)>|### Input:"), ""),
]
_IN_A_TEMPLATE = re.compile(r"\[INST\]|<\||<start_of_turn>|### Response:")
_LONGEST_NAME = 30


def named(line: str) -> tuple[str, str] | None:
    """The speaker and the words, if the line starts with a name."""
    found = _NAMED.match(line)
    return (found["nick"] or found["name"], line[found.end() :].strip()) if found else None


def are_names(values: Sequence[str]) -> bool:
    """Names are short and are not sentences. They come again, or else are capitalised like names."""
    distinct = set(values)
    if not distinct or any(len(each) > _LONGEST_NAME or each.endswith(tuple("?!。？！")) for each in distinct):
        return False
    return len(distinct) <= max(2, 0.6 * len(values)) or all(each.istitle() or each.isupper() for each in distinct)


def only_roles(names: Iterable[str]) -> bool:
    """Between a user and an assistant, a line such as "Ingredients: ..." is part of a message."""
    lower = [name.lower() for name in names]
    return bool(lower) and lower[0] in _ROLES and len(set(lower).intersection(_ROLES)) > 1


def is_role(name: str) -> bool:
    return name.lower() in _ROLES


def has_roles(text: str) -> bool:
    return len(_by_roles(text)) > 1


def are_transcripts(texts: Sequence[str]) -> bool:
    if mostly(map(has_roles, texts)):
        return True
    lines = [[named(line) for line in text.splitlines() if line.strip()] for text in texts]
    names = [found[0] for each in lines for found in each if found]
    has_two = (each and each[0] and len({found[0] for found in each if found}) > 1 for each in lines)
    return mostly(has_two, 0.6) and are_names(names)


def messages_in(transcript: str) -> list[Row]:
    """A line without a name goes on with the message before it."""
    if len(messages := _by_roles(transcript)) > 1:
        return messages
    speeches: list[tuple[str, list[str]]] = []
    for line in transcript.strip().splitlines():
        if found := named(line):
            speeches.append((found[0], [found[1]]))
        elif speeches:
            speeches[-1][1].append(line)
        else:
            speeches.append(("", [line]))
    return [{"speaker": name, "text": "\n".join(lines).strip()} for name, lines in speeches]


def _by_roles(text: str) -> list[Row]:
    for token, replacement in _TEMPLATE_TOKENS if _IN_A_TEMPLATE.search(text) else ():
        text = token.sub(replacement, text)
    for pattern in (_ROLE_AT_START, _ROLE_IN_LINE):
        before, *pieces = pattern.split(text)
        if not before.strip() and only_roles(pieces[::2]):
            return [{"role": role, "text": said.strip()} for role, said in zip(pieces[::2], pieces[1::2], strict=True)]
    return []
