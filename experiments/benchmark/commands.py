"""Time every path that users call, through the command line and through Python, on a usual input and ten times it.

Usage: python experiments/benchmark/commands.py WORKDIR [--rounds=3]

WORKDIR is a finished run whose data is still there, such as the one from `make demo`. It is not changed.
The inputs are dialogues of its training split, cut to eight turns. A command's first time is from an empty cache.
Python's figure is for a call on a run that is open and warm.
"""

import argparse
import functools
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from processes import VHRED, print_head, print_row, run, spread

import vhred_jax
from vhred_jax import Decoding, Scoring
from vhred_jax.api.process import allow_tuning
from vhred_jax.corpus.prepared import prepare
from vhred_jax.corpus.records import Record
from vhred_jax.runs.checkpoints import PARAMS, TRAINING, Checkpoints

Case = tuple[str, list[str], Callable[[], object] | None]  # its name, the command's arguments, and the call
SAMPLES = 10


def seconds_of(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def write(path: Path, dialogues: list[list[str]]) -> Path:
    path.write_text("".join(Record(turns).to_line() for turns in dialogues), "utf-8")
    return path


def cases(opened: vhred_jax.Run, dialogues: list[list[str]], scratch: Path) -> Iterator[Case]:
    workdir = f"--workdir={opened.folder}"
    yield "`--help`", ["train", "--help"], None
    yield "`chat`, up to its first reply", ["chat", workdir], lambda: opened.chat().say("Hello!")

    def generate(contexts: list[list[str]], decoding: Decoding) -> object:
        return list(opened.generate(contexts, decoding))

    for count, method in itertools.product((1, 10_000), ("sample", "greedy", "beam")):
        contexts = [turns[: 1 + place % 3] for place, turns in zip(range(count), itertools.cycle(dialogues))]
        flags = ["generate", workdir, f"--input={write(scratch / f'{count}.jsonl', contexts)}", f"--method={method}"]
        yield f"`generate`, {method}, {count:,}", flags, functools.partial(generate, contexts, Decoding(method))
    for count in (100, 1000):
        data = write(scratch / f"dialogues-{count}.jsonl", dialogues[:count])
        flags = [workdir, f"--data={data}", f"--importance_samples={SAMPLES}"]
        evaluate = functools.partial(opened.evaluate, data, Scoring(SAMPLES))
        yield f"`evaluate`, {SAMPLES} samples, {count:,} dialogues", ["evaluate", *flags], evaluate
        replies = scratch / f"replies-{count}.txt"
        replies.write_text("".join(f"{turn}\n" for turns in dialogues[:count] for turn in turns[:-1]), "utf-8")
        score = functools.partial(vhred_jax.score_files, replies, data)
        yield f"`score`, {count:,} dialogues", ["score", f"--replies={replies}", f"--references={data}"], score
        page = scratch / "report.html"
        report = functools.partial(vhred_jax.report, [opened], page, [opened.select(data)], Scoring(SAMPLES))
        yield f"`report`, {count:,} dialogues", ["report", *flags, f"--out={page}"], report


def time_storage(opened: vhred_jax.Run, scratch: Path, rounds: int) -> None:
    from vhred_jax.training.train import train

    checkpoint = Checkpoints(opened.folder.checkpoints).load_newest_sound([PARAMS, TRAINING])
    saves = [seconds_of(lambda: Checkpoints(scratch / "saved").save(checkpoint, ())) for _ in range(rounds)]
    print(f"\nSaving a checkpoint, beside training: {spread(saves, 2)} s")
    config, data, resumes = opened.config, prepare(opened.config.data, opened.config), []
    train(config, data, scratch / "paused", pause_at=1)
    for step in range(2, 2 + rounds):
        program = (
            "import sys, vhred_jax; from vhred_jax.api import process; process.allow_tuning(); process.start_jax();"
            "from vhred_jax.training.train import train;"
            "from vhred_jax.corpus.prepared import prepare; c = vhred_jax.load(sys.argv[1]).config;"
            f"train(c, prepare(c.data, c), sys.argv[1], pause_at={step})"
        )
        resumes.append(run("-c", program, scratch / "paused").seconds)
    print(f"Resuming in a new process, with one step and a save: {spread(resumes, 1)} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    allow_tuning()  # as the command line does
    with tempfile.TemporaryDirectory() as folder:
        scratch, opened = Path(folder), vhred_jax.load(args.workdir)
        os.environ["VHRED_CACHE"] = str(scratch / "cache")
        dialogues = [record.turns[:8] for record in prepare(opened.config.data, opened.config).records("train")]
        print_head("Path", "Command, first s", "Again s", "Python s")
        for number, (name, arguments, call) in enumerate(cases(opened, dialogues, scratch)):
            command = functools.partial(run, *VHRED, *arguments, typed="Hello!\n", VHRED_CACHE=f"{scratch}/{number}")
            first, *again = (command().seconds for _ in range(1 + args.rounds))
            calls = [seconds_of(call) for _ in range(1 + args.rounds)][1:] if call else []
            print_row(
                name,
                f"{first:.1f}",
                f"{statistics.median(again):.1f}",
                f"{statistics.median(calls):.2f}" if calls else "",
            )
        conversation = opened.chat()
        messages = itertools.islice(itertools.chain.from_iterable(dialogues), 200)
        waits = [1000 * seconds_of(functools.partial(conversation.say, message)) for message in messages]
        print(f"\nA reply in a chat of 200 messages: {spread(waits)} ms")
        time_storage(opened, scratch, args.rounds)


if __name__ == "__main__":
    main()
