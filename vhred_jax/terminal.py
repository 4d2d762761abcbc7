"""Messages and progress, on standard error."""

import logging
import sys
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30


class _BesideProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


class _ProgressLines(tqdm):
    """For log files: a whole line now and then, where a terminal would redraw the bar."""

    def display(self, msg: str | None = None, pos: Any = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)

    def clear(self, nolock: bool = False) -> None:
        pass


def show_messages() -> None:
    logger = logging.getLogger("vhred_jax")
    logger.handlers, logger.propagate = [_BesideProgressBar()], False
    logger.setLevel(logging.INFO)


def progress_bar(description: str, total: float, unit: str, initial: float = 0, layout: str | None = None) -> tqdm:
    """A bar that is silent where messages are."""
    interactive = sys.stderr.isatty()
    return (tqdm if interactive else _ProgressLines)(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=True,
        bar_format=layout,
        disable=not logging.getLogger("vhred_jax").isEnabledFor(logging.INFO),
        mininterval=0.2 if interactive else _SECONDS_BETWEEN_LINES,
        miniters=0,
        delay=0 if interactive else _SECONDS_BETWEEN_LINES,
        smoothing=0,
        dynamic_ncols=interactive,
        leave=False,
    )
