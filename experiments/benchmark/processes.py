"""Running both sides of a benchmark as processes of their own, and summing up their timings."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
BASELINE = HERE.parent / "baseline/torch_vhred.py"
VHRED = ("-m", "vhred_jax")
# What `vhred` asks of glibc for itself. It speeds up the baseline as well, which gets it from outside.
ALLOCATOR = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**62)}


class Finished(NamedTuple):
    printed: str
    seconds: float
    peak_gb: float  # resident on the host


def run(*arguments: object, typed: str = "", **environment: str) -> Finished:
    """Run Python with these arguments."""
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    environment = os.environ | (ALLOCATOR if arguments[0] == BASELINE else {}) | environment
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=out, stderr=err, text=True)
        with process.stdin as stdin:  # type: ignore[union-attr]
            stdin.write(typed)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{err.read()}")
        return Finished(out.read(), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, then the least and the greatest."""
    median, least, most = (f"{each:,.{digits}f}" for each in (statistics.median(values), min(values), max(values)))
    return f"{median} ({least} to {most})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
