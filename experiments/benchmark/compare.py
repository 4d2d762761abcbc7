"""Time vhred-jax and the PyTorch baseline in turn, on the same corpus and allocator settings.

Usage: python experiments/benchmark/compare.py CORPUS_DIR [--parts=train,cells,decode,race] [--device=cpu|cuda]

It prints the tables of docs/speed.md, which gives the method. With every part it takes about an hour on two cores,
half of it the baseline's race.
"""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from processes import BASELINE, HERE, VHRED, print_head, print_row, run, spread

STEPS = {"small": 40, "base": 25, "large": 6}
CELLS = {
    "GRU": [],
    "LSTM": ["--decoder=lstm"],
    "gated GRU": ["--conditioning=gated"],
}
RACE_BOUND, BASELINE_EPOCHS = 41.0, 7


class Timing(NamedTuple):
    tokens_per_second: float
    tokens: float
    peak_gb: float


def timed(*arguments: object) -> Timing:
    """Of a program that prints its own timing."""
    printed, _, peak_gb = run(*arguments)
    figures = json.loads(printed)
    return Timing(figures["tokens_per_second"], figures["tokens"], peak_gb)


def train(args: argparse.Namespace, workdir: str, flagfile: Path, *flags: str) -> tuple[list[dict[str, Any]], Any]:
    """A whole `vhred train` from a cold cache: its metrics.jsonl, and how the process went."""
    flags = (f"--data={args.corpus}", f"--workdir={workdir}", f"--flagfile={flagfile}", *flags)
    finished = run(*VHRED, "train", *flags, VHRED_CACHE=f"{workdir}/cache")
    return list(map(json.loads, Path(workdir, "metrics.jsonl").read_text().splitlines())), finished


def training_speed(args: argparse.Namespace, workdir: str, size: str, *flags: str) -> Timing:
    steps = STEPS[size] * args.length
    (first, *_, last), finished = train(
        args, workdir, HERE / f"{size}.flags", f"--steps={steps + 1}", "--log_every=1", *flags
    )
    tokens = last["tokens"] - first["tokens"]
    return Timing(tokens / (last["train_seconds"] - first["train_seconds"]), tokens, finished.peak_gb)


def scratches(count: int) -> Iterator[str]:
    for _ in range(count):
        with tempfile.TemporaryDirectory() as folder:
            yield folder


def print_both(name: str, rounds: list[tuple[Timing, Timing]], *more: str) -> None:
    sides = list(zip(*rounds, strict=True))
    speeds = [[each.tokens_per_second for each in side] for side in sides]
    ratio = statistics.median(speeds[1]) / statistics.median(speeds[0])
    tokens = " / ".join(f"{side[0].tokens:,.0f}" for side in sides)
    print_row(name, *map(spread, speeds), f"{ratio:.2f}", tokens, *more)


def compare_training(args: argparse.Namespace) -> None:
    print_head("Training", "Baseline, tokens/s", "Ours, tokens/s", "Ratio", "Tokens timed", "Peak GB")
    for size in args.sizes.split(","):
        flags = (f"--size={size}", f"--steps={STEPS[size] * args.length}", f"--device={args.device}")
        rounds = [
            (timed(BASELINE, "train", args.corpus, *flags), training_speed(args, workdir, size))
            for workdir in scratches(args.rounds)
        ]
        peaks = (max(each.peak_gb for each in side) for side in zip(*rounds, strict=True))
        print_both(f"`{size}`", rounds, " / ".join(f"{each:.2f}" for each in peaks))


def compare_cells(args: argparse.Namespace) -> None:
    """How much of its own arithmetic each decoder gets done in a second."""
    print_head("Decoder at `base`", "Tokens/s", "MFLOP a token", "GFLOP/s")
    for name, flags in CELLS.items():
        speeds = []
        for workdir in scratches(args.rounds):
            speeds.append(training_speed(args, workdir, "base", *flags).tokens_per_second)
            flops = float(run(HERE / "inference.py", "flops", args.corpus, workdir).printed)
        print_row(name, spread(speeds), f"{flops / 1e6:.1f}", f"{flops * statistics.median(speeds) / 1e9:.0f}")


def compare_decoding(args: argparse.Namespace) -> None:
    print_head("At `base`", "Baseline, tokens/s", "Ours, tokens/s", "Ratio", "Tokens timed")
    for workdir in scratches(1):
        train(args, workdir, HERE / "base.flags", "--steps=150", "--learning_rate=3e-3")
        run(HERE / "inference.py", "export", args.corpus, workdir)
        for job, steps in {"sample": 20, "beam": 10, "score": 4}.items():
            length = f"--steps={steps * args.length}"
            theirs = (BASELINE, job, args.corpus, length, f"--weights={workdir}", f"--device={args.device}")
            ours = (HERE / "inference.py", job, args.corpus, workdir, length)
            rounds = [(timed(*theirs), timed(*ours)) for _ in range(args.rounds)]
            print_both(job, rounds)


def compare_race(args: argparse.Namespace) -> None:
    print_head("Race", "Validation bound", "Training seconds", "Whole command", "Times sooner")
    if not (baseline := args.baseline_seconds):
        finished = run(BASELINE, "race", args.corpus, f"--epochs={BASELINE_EPOCHS}", f"--device={args.device}")
        last = json.loads(finished.printed.splitlines()[-1])
        baseline = last["train_seconds"]
        print_row("Baseline", f"{last['perplexity_bound']:.2f}", f"{baseline:,.1f}", f"{finished.seconds:,.1f}", 1)
    for seed, workdir in enumerate(scratches(args.rounds), args.first_seed):
        (*_, last), finished = train(args, workdir, HERE.parent / "race.flags", f"--seed={seed}")
        flags = ("--split=validation", "--importance_samples=1", "--noreply_metrics", "--json")
        bound = json.loads(run(*VHRED, "evaluate", f"--workdir={workdir}", *flags).printed)["perplexity_bound"]
        sooner = f"{baseline / last['train_seconds']:.0f}" if bound <= RACE_BOUND else "not reached"
        print_row(
            f"Ours, seed {seed}", f"{bound:.2f}", f"{last['train_seconds']:.1f}", f"{finished.seconds:.1f}", sooner
        )


PARTS = {"train": compare_training, "cells": compare_cells, "decode": compare_decoding, "race": compare_race}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", help="a folder with train.jsonl and validation.jsonl")
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--sizes", default=",".join(STEPS), help="of the part `train`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--first_seed", type=int, default=11, help="of the race, whose settings were tuned on seed 0")
    parser.add_argument("--baseline_seconds", type=float, help="of the baseline's race on this machine, if known")
    args = parser.parse_args()
    if unknown := {*args.parts.split(",")} - PARTS.keys() | {*args.sizes.split(",")} - STEPS.keys():
        parser.error(f"there is no part or size {unknown.pop()!r}")
    args.length = 1 if args.device == "cpu" else 8  # a GPU needs more steps for a steady figure
    os.environ["JAX_PLATFORMS"] = args.device
    for part in args.parts.split(","):
        PARTS[part](args)


if __name__ == "__main__":
    main()
