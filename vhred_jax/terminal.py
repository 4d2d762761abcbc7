"""Messages and progress on standard error, and keeping text from controlling the terminal."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f](?!(?<=\r)\n)")  # all but tabs and line ends
_BAR_MOVEMENT = re.compile(r"\r|(\x1b\[A)+\Z")  # how tqdm begins a write: back to the line's start, or some lines up


def escaped(text: str) -> str:
    """With control characters written as JSON writes them, so that a line of JSON keeps its value."""
    return _CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


class _EscapingStream:
    """Otherwise the stream itself: `input` edits lines only if standard output has the terminal's descriptor."""

    def __init__(self, stream: TextIO, shows_bars: bool) -> None:
        self._stream, self._shows_bars = stream, shows_bars

    def write(self, text: str) -> int:
        movement = _BAR_MOVEMENT.match(text) if self._shows_bars else None
        start = movement.end() if movement else 0
        self._stream.write(text[:start] + escaped(text[start:]))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def escaping_output() -> Iterator[None]:
    """Escape all that is printed, since any of it can quote a file, a name or a model's reply."""
    with (
        contextlib.redirect_stdout(_EscapingStream(sys.stdout, shows_bars=False)),
        contextlib.redirect_stderr(_EscapingStream(sys.stderr, shows_bars=True)),
    ):
        yield


class _BesideProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(label + escaped(record.getMessage()), file=sys.stderr)


class _ProgressLines(tqdm):
    """For log files: a whole line now and then, where a terminal would redraw the bar."""

    def display(self, msg: str | None = None, pos: Any = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)

    def clear(self, nolock: bool = False) -> None:
        pass


def show_messages() -> None:
    """Print this package's messages and progress on standard error. Other loggers stay as they are."""
    logger = logging.getLogger("vhred_jax")
    logger.handlers, logger.propagate = [_BesideProgressBar()], False
    logger.setLevel(logging.INFO)


def progress_bar(description: str, total: float, unit: str, initial: float = 0, layout: str | None = None) -> tqdm:
    """A bar that is silent where messages are."""
    interactive = sys.stderr.isatty()
    return (tqdm if interactive else _ProgressLines)(
        desc=escaped(description),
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
