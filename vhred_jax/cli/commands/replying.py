"""The commands that write replies."""

import dataclasses
import sys
from typing import Any

from vhred_jax.cli.flags import Given
from vhred_jax.cli.options import (
    SPLIT_CHOICES,
    Command,
    TrainedOptions,
    data_setting,
)
from vhred_jax.config import Decoding, Reading
from vhred_jax.config.inference import CHAT_DEFAULTS, chat_decoding
from vhred_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class GenerateOptions(TrainedOptions):
    input: str = data_setting("", "The contexts: each dialogue of it gets replies. Required.")
    split: str = data_setting(
        "", "By default all of a source without splits, or else its test split.", choices=SPLIT_CHOICES
    )
    contexts: str = data_setting(
        "whole",
        "What is answered: each whole dialogue, what precedes its last turn, or what precedes each turn but its first.",
        choices=("whole", "before_last", "before_each"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.input:
            raise UserError('--input is required: name a file of contexts, each like {"turns": ["hi"]}.')


def _chat_default(name: str) -> Any:
    return dataclasses.field(default=CHAT_DEFAULTS[name], metadata={"declaration": Decoding.declarations()[name]})


@dataclasses.dataclass(frozen=True)
class ChatFlags(Decoding):
    """The flags of `Decoding`, so that help shows chat's defaults."""

    temperature: float = _chat_default("temperature")
    top_p: float = _chat_default("top_p")
    no_repeat_ngram: int = _chat_default("no_repeat_ngram")


def generate(given: Given) -> int:
    """Write replies to contexts, a JSON line for each."""
    from vhred_jax.runs.selection import contexts_of, records_to_answer

    chosen, decoding = given.make(GenerateOptions), given.make(Decoding)
    run = chosen.open()
    contexts = contexts_of(records_to_answer(chosen.input, chosen.split, given.make(Reading)), chosen.contexts)
    sys.stdout.writelines(generated.to_line() for generated in run.generate(contexts, decoding))
    return 0


def chat(given: Given) -> int:
    """Talk to a model, at a terminal or through a pipe."""
    from vhred_jax.cli.chat import chat

    chosen, decoding = given.make(TrainedOptions), chat_decoding(**given.of(Decoding))
    return chat(chosen.open().chat(decoding))


COMMANDS = {
    "generate": Command(generate, (GenerateOptions, Decoding, Reading)),
    "chat": Command(chat, (TrainedOptions, ChatFlags)),
}
