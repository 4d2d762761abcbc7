"""The `vhred` command."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags as absl_flags

from vhred_jax import __version__
from vhred_jax.cli.commands import COMMANDS
from vhred_jax.cli.flags import help_text, parse
from vhred_jax.errors import Interrupted, UserError
from vhred_jax.terminal import show_messages

_HELP = {"--help", "-h", "-help", "--helpfull", "--helpshort"}
_SIGNALLED = 128  # plus the signal's number, as shells report it


def main() -> None:
    _hush_orbax()
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if sys.stdin:
        sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    show_messages()
    absl_flags.FLAGS.mark_as_parsed()  # our flags live in registries of their own; libraries read this one
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        return _SIGNALLED + interruption.signal_number
    except KeyboardInterrupt:
        return _SIGNALLED + signal.SIGINT
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNALLED + signal.SIGPIPE
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


def _hush_orbax() -> None:
    """A failed save or load, which we report in one line, makes Orbax print a traceback for every pending array."""
    for logger in ("absl", "asyncio"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)

    def unless_orphaned(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = unless_orphaned


def _dispatch(arguments: Sequence[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        print(f"vhred-jax {__version__}")
    elif name in _HELP or name == "help":
        summaries = "\n".join(f"  {each:10} {command.run.__doc__}" for each, command in COMMANDS.items())
        print(f"Usage: vhred COMMAND [--flag=value ...]\n\n{summaries}\n\n`vhred COMMAND --help` lists its flags.")
    elif name not in COMMANDS:
        raise UserError(f"Unknown command {name!r}. The commands are {', '.join(COMMANDS)}.")
    elif _HELP.intersection(rest):
        command = COMMANDS[name]
        print(f"Usage: vhred {name} [--flag=value ...]\n\n{command.run.__doc__}\n\n{help_text(command.flags)}")
    else:
        return COMMANDS[name].run(parse(rest, COMMANDS[name].flags))
    return 0
