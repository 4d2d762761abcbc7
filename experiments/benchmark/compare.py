"""Time training here and in the PyTorch baseline, in turn, on the same corpus and allocator settings.

Usage: python experiments/benchmark/compare.py CORPUS_DIR [--size=base] [--rounds=3] [--steps=30] [--device=cpu]

Both sides leave out their first step, which compiles or warms up, and both count batching. Ours is a
whole `vhred train`, read from its metrics.jsonl. Peak memory is each process's resident set.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
# What `vhred` asks of glibc for itself. It speeds up the baseline as well.
ALLOCATOR = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


class Timing(NamedTuple):
    tokens_per_second: float
    peak_gb: float


def run(arguments: list[str], device: str) -> tuple[str, float]:
    """A Python program's output and its peak memory in GB."""
    environment = os.environ | ALLOCATOR | {"JAX_PLATFORMS": device}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen([sys.executable, *arguments], env=environment, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{' '.join(arguments)} failed:\n{err.read()}")
        return out.read(), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def time_baseline(args: argparse.Namespace) -> Timing:
    flags = [f"--size={args.size}", f"--steps={args.steps}", f"--device={args.device}"]
    printed, peak = run([str(HERE.parent / "baseline/torch_vhred.py"), "train", args.corpus, *flags], args.device)
    return Timing(json.loads(printed)["tokens_per_second"], peak)


def time_ours(args: argparse.Namespace) -> Timing:
    with tempfile.TemporaryDirectory() as workdir:
        flags = [f"--flagfile={HERE / args.size}.flags", f"--steps={args.steps + 1}", "--log_every=1"]
        _, peak = run(
            ["-m", "vhred_jax", "train", f"--data={args.corpus}", f"--workdir={workdir}", *flags], args.device
        )
        first, *_, last = map(json.loads, Path(workdir, "metrics.jsonl").read_text().splitlines())
    return Timing((last["tokens"] - first["tokens"]) / (last["train_seconds"] - first["train_seconds"]), peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", help="a folder with train.jsonl and validation.jsonl")
    parser.add_argument("--size", choices=sorted(path.stem for path in HERE.glob("*.flags")), default="base")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()

    rounds = []
    for number in range(1, args.rounds + 1):
        print(f"Round {number} of {args.rounds}", file=sys.stderr)
        rounds.append((time_baseline(args), time_ours(args)))
    medians = []
    for name, timings in zip(("PyTorch baseline", "vhred-jax"), zip(*rounds, strict=True), strict=True):
        speeds, peaks = zip(*timings, strict=True)
        medians.append(statistics.median(speeds))
        spread = f"{min(speeds):,.0f} to {max(speeds):,.0f}"
        print(f"{name:16} {medians[-1]:7,.0f} scored tokens/s ({spread}), peak memory {max(peaks):.2f} GB")
    print(f"Ratio of medians: {medians[1] / medians[0]:.2f}")


if __name__ == "__main__":
    main()
