"""Show that a run that is killed again and again ends bit for bit where an undisturbed one does.

Usage: python experiments/kill_and_resume.py [--kills=20] [--steps=1500] [flags of `vhred train`]

Every second kill waits for a checkpoint to be half written.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from vhred_jax.runs.checkpoints import PARAMS, TRAINING, Checkpoints, digest
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.logs import read_metrics
from vhred_jax.runs.trained import load_trained

DEFAULT_FLAGS = ["--preset=tiny", "--dropout=0.1", "--checkpoint_every=25", "--validate_every=200", "--log_every=7"]
CLOCK_METRICS = ("train_seconds", "tokens_per_second")


class Kill(NamedTuple):
    logged_step: int
    during_save: bool


def start(flags: list[str], workdir: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "vhred_jax", "train", *flags, f"--workdir={workdir}"]
    return subprocess.Popen(command, stderr=subprocess.PIPE)


def finish(flags: list[str], workdir: Path) -> None:
    process = start(flags, workdir)
    _, said = process.communicate()
    if process.returncode:
        raise RuntimeError(said.decode())


def kill_and_resume(flags: list[str], workdir: Path, kills: int, last_step: int, seed: int) -> list[Kill]:
    """Run to the end, with SIGKILLs spread over the first four fifths of the steps."""
    rng, folder, done = random.Random(seed), RunFolder(workdir), []

    def logged_step() -> int:
        return max((line["step"] for line in read_metrics(folder)), default=0)

    def half_written() -> set[Path]:
        return set(folder.checkpoints.glob("*orbax-checkpoint-tmp*"))

    for number, step in enumerate(sorted(rng.sample(range(1, last_step * 4 // 5), kills))):
        target, process = max(step, logged_step() + 1), start(flags, workdir)
        while process.poll() is None and logged_step() < target:
            time.sleep(0.005)
        stale = half_written()
        while number % 2 and process.poll() is None and not half_written() - stale:
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.01 if number % 2 else 0.05))
        process.kill()
        _, said = process.communicate()
        if process.returncode > 0:
            raise RuntimeError(said.decode())
        if process.returncode:
            done.append(Kill(logged_step(), bool(half_written() - stale)))
    finish(flags, workdir)
    return done


def ending_of(workdir: Path) -> dict[str, Any]:
    """All that a finished run holds, apart from the clock's readings."""
    folder = RunFolder(workdir)
    last = Checkpoints(folder.checkpoints).load_newest_sound([PARAMS, TRAINING])
    del last.progress["train_seconds"]
    return {
        "parameters": digest(last.arrays[PARAMS]),
        "best parameters": digest(load_trained(workdir, "best").params),
        "optimiser and carried states": digest(last.arrays[TRAINING]),
        "data position and early stopping": last.progress,
        "metrics.jsonl": [line | dict.fromkeys(CLOCK_METRICS) for line in read_metrics(folder)],
        "trace.csv": folder.trace.read_text(),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--kill_seed", type=int, default=0)
    args, extra = parser.parse_known_args()
    flags = [*DEFAULT_FLAGS, f"--steps={args.steps}", *extra]
    with tempfile.TemporaryDirectory() as scratch:
        calm, killed = Path(scratch, "calm"), Path(scratch, "killed")
        finish(flags, calm)
        kills = kill_and_resume(flags, killed, args.kills, args.steps, args.kill_seed)
        expected, found = ending_of(calm), ending_of(killed)
    print(f"{len(kills)} kills, {sum(kill.during_save for kill in kills)} of them during a save.")
    print("After steps:", *(kill.logged_step for kill in kills))
    for name, value in expected.items():
        print(f"{name}: {'identical' if found[name] == value else 'DIFFERENT'}")
    return int(found != expected)


if __name__ == "__main__":
    sys.exit(main())
