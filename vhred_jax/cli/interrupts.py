"""Answering Ctrl-C while the main thread is inside XLA, where Python cannot raise KeyboardInterrupt."""

import os
import signal
import threading
import time

_SECONDS_TO_CLEAN_UP = 2


def end_promptly_on_ctrl_c() -> None:
    """KeyboardInterrupt gets a moment to remove temporary files, and then the process ends wherever it is.

    Code that has set its own handler, as training does in order to save, takes as long as it needs.
    """
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)  # gets each signal's number at once, whatever the main thread is doing

    def watch() -> None:
        while True:
            (number,) = os.read(signals, 1)
            if number == signal.SIGINT and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                time.sleep(_SECONDS_TO_CLEAN_UP)
                os._exit(128 + signal.SIGINT)

    threading.Thread(target=watch, name="ctrl-c", daemon=True).start()
