"""The command that serves a model."""

import os

from vhred_jax.cli.commands.replying import ChatFlags
from vhred_jax.cli.flags import Given
from vhred_jax.cli.options import Command, TrainedOptions
from vhred_jax.config.inference import chat_decoding
from vhred_jax.serving import server
from vhred_jax.serving.config import KEY_VARIABLE, Serving


def serve(given: Given) -> int:
    """Serve a chat page, and OpenAI's chat protocol."""
    chosen, serving, defaults = given.make(TrainedOptions), given.make(Serving), chat_decoding(**given.of(ChatFlags))
    server.serve(chosen.open(), serving, defaults, os.environ.get(KEY_VARIABLE, ""), given.values.get("seed"))
    return 0


COMMANDS = {"serve": Command(serve, (TrainedOptions, Serving, ChatFlags))}
