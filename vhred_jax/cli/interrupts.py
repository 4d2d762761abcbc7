"""Answering Ctrl-C while XLA compiles or runs, which KeyboardInterrupt does not stop."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator

_SECONDS_TO_CLEAN_UP = 2
_STATUS = 128 + signal.SIGINT


@contextlib.contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    """KeyboardInterrupt gets a moment to remove temporary files, and then the process ends wherever it is.

    Code that has set its own handler, as training does in order to save, takes as long as it needs.
    """
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)  # gets each signal's number at once, whatever the main thread is doing
    threading.Thread(target=_end_if_stuck, args=[signals], daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(_STATUS)  # an orderly exit would wait for XLA's threads


def _end_if_stuck(signals: int) -> None:
    while True:
        (number,) = os.read(signals, 1)
        if number == signal.SIGINT and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            time.sleep(_SECONDS_TO_CLEAN_UP)
            os._exit(_STATUS)
