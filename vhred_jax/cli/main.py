"""The `vhred` command."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence

from absl import flags as absl_flags
from tqdm import tqdm

from vhred_jax import __version__
from vhred_jax.api.process import allow_tuning
from vhred_jax.cli.commands import COMMANDS, sweeping
from vhred_jax.cli.flags import help_text, parse
from vhred_jax.cli.interrupts import ending_on_ctrl_c
from vhred_jax.errors import Interrupted, UserError, is_out_of_memory
from vhred_jax.terminal import escaped, escaping_output, show_messages

_HELP = {"--help", "-h", "-help", "--helpfull", "--helpshort"}
_SIGNALLED = 128  # plus the signal's number, as shells report it


def main() -> None:
    """Run the command line in a process of its own, which it may therefore tune."""
    allow_tuning()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which Python 3.14 reports as leaked after a signal
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    if sys.stdin:
        sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        with ending_on_ctrl_c():
            sys.exit(run(sys.argv[1:]))
    except Exception:  # a fault of ours, whose message can quote the user's files too
        sys.exit(escaped(traceback.format_exc().rstrip()))


@escaping_output()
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
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNALLED + signal.SIGPIPE
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        print(f"Error: {_memory_advice(error)}", file=sys.stderr)
        return 1


def _memory_advice(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
    problem = f"Out of memory ({cause})." if cause else "Out of memory."
    return (
        f"{problem} To train, raise --accumulate, or lower --batch_tokens or the layers' sizes. To evaluate or "
        "generate, lower --importance_samples, --samples or --beam_width."
    )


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
        files = " [FLAGFILE ...]" if name == "sweep" else ""
        print(f"Usage: vhred {name} [--flag=value ...]{files}\n\n{command.run.__doc__}\n\n{help_text(command.flags)}")
    else:
        flags = sweeping.gathered(rest) if name == "sweep" else rest
        return COMMANDS[name].run(parse(flags, COMMANDS[name].flags))
    return 0
