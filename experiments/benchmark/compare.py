"""Time vhred-jax and the PyTorch baseline in turn, on the same corpus and allocator settings.

Usage: python experiments/benchmark/compare.py CORPUS_DIR [--parts=train,cells,decode,race] [--device=cpu|cuda]

It prints the tables of docs/speed.md, which gives the method. With every part it takes an hour or two on two cores,
half of it the baseline's race. On a CPU without bfloat16 products, give --precisions=float32.
"""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from processes import BASELINE, HERE, VHRED, print_head, print_row, run, spread

STEPS = {"small": 40, "base": 24, "large": 8}
CELLS = {
    "GRU": [],
    "LSTM": ["--decoder=lstm"],
    "gated GRU": ["--conditioning=gated"],
}
PRECISIONS = {"cpu": "float32,bfloat16", "cuda": "float32,tf32,bfloat16"}
DECODED_DIALOGUES = {"sample": 640, "beam": 320, "score": 128}
BASELINE_BATCH = {"cpu": 32, "cuda": 512}  # dialogues that it decodes at once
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


def train(
    args: argparse.Namespace, workdir: str, flagfile: Path, *flags: str, **environment: str
) -> tuple[list[dict[str, Any]], Any]:
    """A whole `vhred train`: its metrics.jsonl, and how the process went."""
    flags = (f"--data={args.corpus}", f"--workdir={workdir}", f"--flagfile={flagfile}", *flags)
    finished = run(*VHRED, "train", *flags, **environment)
    return list(map(json.loads, Path(workdir, "metrics.jsonl").read_text().splitlines())), finished


def training_speed(args: argparse.Namespace, workdir: str, size: str, *flags: str) -> Timing:
    """Without the first fifth, which includes compiling."""
    steps = STEPS[size] * args.length
    flags = (f"--steps={steps + steps // 4}", f"--log_every={steps // 4}", f"--validate_every={2 * steps}", *flags)
    (first, *_, last), finished = train(args, workdir, HERE / f"{size}.flags", *flags)
    tokens = last["tokens"] - first["tokens"]
    return Timing(tokens / (last["train_seconds"] - first["train_seconds"]), tokens, finished.peak_gb)


def scratches(count: int) -> Iterator[str]:
    for _ in range(count):
        with tempfile.TemporaryDirectory() as folder:
            yield folder


def speeds(timings: Iterable[Timing]) -> list[float]:
    return [each.tokens_per_second for each in timings]


def ratio(ours: Iterable[Timing], theirs: Iterable[Timing]) -> float:
    return statistics.median(speeds(ours)) / statistics.median(speeds(theirs))


def compare_training(args: argparse.Namespace) -> None:
    names = ("Baseline, tokens/s", "Ours, tokens/s", "Ratio", "Over its fastest", "Peak GB")
    print_head("Training", "Precision", *names)
    for size in args.sizes.split(","):
        flags = (f"--size={size}", f"--steps={STEPS[size] * args.length}", f"--device={args.device}")
        theirs, ours = ({precision: [] for precision in args.precisions} for _ in range(2))  # type: ignore[var-annotated]
        for precision in args.precisions * args.rounds:
            theirs[precision].append(timed(BASELINE, "train", args.corpus, *flags, f"--precision={precision}"))
            ours[precision] += [training_speed(args, each, size, f"--precision={precision}") for each in scratches(1)]
        for precision, own in ours.items():
            sides = (theirs[precision], own)
            ratios = (ratio(own, theirs[precision]), min(ratio(own, each) for each in theirs.values()))
            peaks = " / ".join(f"{max(each.peak_gb for each in side):.2f}" for side in sides)
            rates = (spread(speeds(side)) for side in sides)
            print_row(f"`{size}`", precision, *rates, *(f"{each:.2f}" for each in ratios), peaks)


def compare_cells(args: argparse.Namespace) -> None:
    """How much of its own arithmetic each decoder gets done in a second."""
    print_head("Decoder at `base`", "Tokens/s", "MFLOP a token", "GFLOP/s")
    for name, flags in CELLS.items():
        rates = []
        for workdir in scratches(args.rounds):
            rates.append(training_speed(args, workdir, "base", *flags).tokens_per_second)
            flops = float(run(HERE / "inference.py", "flops", args.corpus, workdir).printed)
        print_row(name, spread(rates), f"{flops / 1e6:.1f}", f"{flops * statistics.median(rates) / 1e9:.0f}")


def compare_decoding(args: argparse.Namespace) -> None:
    """Ours is always in float32."""
    columns = (f"Baseline in {precision}" for precision in args.precisions)
    print_head("Tokens/s at `base`", *columns, "Ours", "Over its fastest", "Tokens timed")
    batch = BASELINE_BATCH[args.device]
    for workdir in scratches(1):
        train(args, workdir, HERE / "base.flags", "--steps=150", "--learning_rate=3e-3")
        run(HERE / "inference.py", "export", args.corpus, workdir)
        for job, dialogues in DECODED_DIALOGUES.items():
            work = (f"--batch={batch}", f"--steps={dialogues * args.length // batch}")
            baseline = (BASELINE, job, args.corpus, *work, f"--weights={workdir}", f"--device={args.device}")
            commands: list[tuple[object, ...]] = [
                (*baseline, f"--precision={precision}") for precision in args.precisions
            ]
            commands.append((HERE / "inference.py", job, args.corpus, workdir, *work))
            *theirs, ours = zip(*([timed(*each) for each in commands] for _ in range(args.rounds)), strict=True)
            rates, least = (spread(speeds(side)) for side in (*theirs, ours)), min(ratio(ours, each) for each in theirs)
            print_row(job, *rates, f"{least:.2f}", f"{theirs[0][0].tokens:,.0f} / {ours[0].tokens:,.0f}")


def compare_race(args: argparse.Namespace) -> None:
    print_head("Race", "Validation bound", "Training seconds", "Whole command", "Times sooner than its fastest")
    baseline = args.baseline_seconds or min(baseline_race(args, precision) for precision in args.precisions)
    for seed, workdir in enumerate(scratches(args.rounds), args.first_seed):
        flags = (HERE.parent / "race.flags", f"--seed={seed}")
        (*_, last), finished = train(args, workdir, *flags, VHRED_CACHE=f"{workdir}/empty")
        scoring = ("--split=validation", "--importance_samples=1", "--noreply_metrics", "--json")
        bound = json.loads(run(*VHRED, "evaluate", f"--workdir={workdir}", *scoring).printed)["perplexity_bound"]
        sooner = f"{baseline / last['train_seconds']:.1f}" if bound <= RACE_BOUND else "not reached"
        print_row(
            f"Ours, seed {seed}", f"{bound:.2f}", f"{last['train_seconds']:.1f}", f"{finished.seconds:.1f}", sooner
        )


def baseline_race(args: argparse.Namespace, precision: str) -> float:
    flags = (f"--epochs={BASELINE_EPOCHS}", f"--device={args.device}", f"--precision={precision}")
    finished = run(BASELINE, "race", args.corpus, *flags)
    last = json.loads(finished.printed.splitlines()[-1])
    figures = (f"{last['perplexity_bound']:.2f}", f"{last['train_seconds']:,.1f}", f"{finished.seconds:,.1f}")
    print_row(f"Baseline, {precision}", *figures, "")
    return last["train_seconds"]


PARTS = {"train": compare_training, "cells": compare_cells, "decode": compare_decoding, "race": compare_race}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", help="a folder with train.jsonl and validation.jsonl")
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--sizes", default=",".join(STEPS), help="of the part `train`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precisions", help="by default, all that the device has")
    parser.add_argument("--first_seed", type=int, default=11, help="of the race, whose settings were tuned on seed 0")
    parser.add_argument("--baseline_seconds", type=float, help="of the baseline's race on this machine, if known")
    args = parser.parse_args()
    if unknown := {*args.parts.split(",")} - PARTS.keys() | {*args.sizes.split(",")} - STEPS.keys():
        parser.error(f"there is no part or size {unknown.pop()!r}")
    args.precisions = (args.precisions or PRECISIONS[args.device]).split(",")
    args.length = 1 if args.device == "cpu" else 8  # a GPU needs more steps for a steady figure
    os.environ["JAX_PLATFORMS"] = args.device
    for part in args.parts.split(","):
        PARTS[part](args)


if __name__ == "__main__":
    main()
