"""The terminal's side of `vhred chat`. Replies go to standard output, one a line; all else to standard error."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from vhred_jax.errors import UserError

if TYPE_CHECKING:
    from vhred_jax.decoding.conversation import Conversation

HELP = """\
/again          another reply, in place of the last
/several [N]    N other replies (5 by default); the first joins the dialogue
/temperature T  sample at this temperature from now on
/label [L]      reply with these labels from now on, such as act:question; alone, with any
/background [T] begin a new dialogue with this persona or document
/reset          forget the dialogue
/quit           leave, as Ctrl-D does
A message that begins with / is written with //."""


def chat(conversation: "Conversation") -> int:
    """The exit status: 1 if a script's line was refused."""
    if not sys.stdin:
        raise UserError("Standard input is closed, so there is nothing to reply to.")
    is_typed, status = sys.stdin.isatty(), 0
    if is_typed:
        conversation.say("warm up")  # compiles now, so that the first message does not wait
        conversation.reset()
        print("Type a message, or /help.", file=sys.stderr)
    for number, line in enumerate(_typed_lines() if is_typed else sys.stdin, 1):
        if (line := line.strip().lstrip("\ufeff")).lower() in ("/quit", "/exit"):
            break
        try:
            for reply in _replies_to(line, conversation):
                print(" ".join(reply.splitlines()), flush=True)  # a model that writes bytes can write line breaks
        except UserError as error:
            print(error if is_typed else f"Error: line {number}: {error}", file=sys.stderr)
            status = int(not is_typed)
    return status


def _typed_lines() -> Iterator[str]:
    import readline  # noqa: F401 - gives input() line editing and history

    while True:
        try:
            yield input("> ")
        except EOFError:
            print(file=sys.stderr)
            return


def _replies_to(line: str, conversation: "Conversation") -> list[str]:
    if not line.startswith("/") or line.startswith("//"):
        return conversation.say(line.removeprefix("/")) if line else []
    rest = "".join(line.split(maxsplit=1)[1:])
    match line.lower().split():
        case ["/again"]:
            return conversation.again()
        case ["/several"]:
            return conversation.again(5)
        case ["/several", count] if count.isdecimal() and len(count) < 10:
            return conversation.again(int(count))
        case ["/temperature", value]:
            conversation.decoding = dataclasses.replace(conversation.decoding, temperature=_number(value))
        case ["/label", *_]:
            conversation.steer(dataclasses.replace(conversation.decoding, label=rest))
        case ["/background", *_]:
            conversation.reset([rest] if rest else [])
        case ["/reset"]:
            conversation.reset()
        case ["/help"]:
            print(HELP, file=sys.stderr)
        case _:
            raise UserError(f"{line[:40]!r} is not a command. /help lists them.")
    return []


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UserError(f"{text[:40]!r} is not a number.") from None
