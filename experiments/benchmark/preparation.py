"""Time corpus preparation and batching at scale.

Usage: python experiments/benchmark/preparation.py SOURCE [--dialogues=100000,1000000] [--tokenizer=subword]

The corpus is made from SOURCE's dialogues, repeated with one word of every turn changed, so that no two
are alike and the number of distinct words keeps growing. "Bare" only parses the JSON and tokenises each turn.
"Preparing" is all that we do with it: reading, finding duplicates, splitting, fitting the tokeniser and storing
the tokens. Each start is a whole `vhred train --preset=tiny --steps=1`, timed up to its report on the tokens, with
its peak memory up to its end.
"""

import argparse
import dataclasses
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from processes import print_head, print_row

from vhred_jax.batching.planner import Cursor
from vhred_jax.config import Config, Reading
from vhred_jax.corpus.prepared import prepare
from vhred_jax.corpus.records import Record, Skipped
from vhred_jax.corpus.sources import open_source
from vhred_jax.corpus.tokenizers import Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import Bundle, stack
from vhred_jax.parts.slots import Parts
from vhred_jax.training.step import Learner
from vhred_jax.training.stepper import Feed, Position

_BATCHINGS: dict[str, tuple[int, dict[str, Any]]] = {
    "Batching, tokens/s": (1, {}),
    "For eight GPUs": (8, {"batch_tokens": 65_536, "tuned_for": "accelerator"}),
}


def write_corpus(source: str, dialogues: int, path: Path) -> None:
    rng, originals = random.Random(0), [record.turns for _, record in open_source(source, Reading()).records(Skipped())]
    with path.open("w", encoding="utf-8") as file:
        for turns in itertools.islice(itertools.cycle(originals), dialogues):
            file.write(Record([f"{turn} w{int(10 ** rng.uniform(2, 6))}" for turn in turns]).to_line())


def time_start(config: Config, workdir: Path) -> tuple[float, float]:
    """Seconds until the tokens are ready, and peak memory in GB."""
    flags = [f"--{name}={getattr(config, name)}" for name in ("data", "tokenizer", "vocabulary_size")]
    command = [sys.executable, "-m", "vhred_jax", "train", "--preset=tiny", "--steps=1", f"--workdir={workdir}", *flags]
    started, process = time.perf_counter(), subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    said = [(time.perf_counter() - started, line) for line in process.stderr or ()]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("".join(line for _, line in said))
    return next(seconds for seconds, line in said if line.startswith("Tokens")), usage.ru_maxrss * 1024 / 1e9


def time_bare(path: Path, tokenizer: Tokenizer) -> float:
    started = time.perf_counter()
    with path.open(encoding="utf-8") as file:
        while lines := list(itertools.islice(file, 1000)):
            tokenizer.encode([turn for line in lines for turn in json.loads(line)["turns"]])
    return time.perf_counter() - started


def batching_speed(config: Config, corpus: TokenCorpus, devices: int = 1) -> float:
    """Decoded tokens a second, from choosing a step's turns to the array that the devices get."""
    feed = Feed(config, Learner.of(config, config.vocabulary_size, Parts(), devices), corpus, range(devices))
    _, first = feed.inputs(Position(0, 0, Cursor()))  # which shuffles the epoch
    position, started = first, time.perf_counter()
    while time.perf_counter() - started < 2:
        inputs, position = feed.inputs(position)
        stack(list(map(Bundle.of, inputs)))
    return (position.decoded_tokens - first.decoded_tokens) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--dialogues", default="100000,1000000")
    parser.add_argument("--tokenizer", default="subword")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VHRED_CACHE"] = f"{scratch}/cache"
        # Every start comes first: a child's peak memory would include what this process had grown to.
        starts = {}
        for dialogues in map(int, args.dialogues.split(",")):
            config = Config(data=f"{scratch}/{dialogues}.jsonl", tokenizer=args.tokenizer)
            write_corpus(args.source, dialogues, Path(config.data))
            starts[dialogues] = config, [time_start(config, Path(scratch, f"{dialogues}-{n}")) for n in (1, 2)]
        print_head("Dialogues", "Bare s", "Preparing s", "First start s", "Second s", "Peak GB", *_BATCHINGS)
        for dialogues, (config, ((first, first_gb), (second, second_gb))) in starts.items():
            os.environ["VHRED_CACHE"], started = f"{scratch}/empty-cache", time.perf_counter()
            data = prepare(config.data, config)
            tokenizer = data.fit_tokenizer(config.tokenizer, config.vocabulary_size)
            corpus, preparing = data.tokenized(tokenizer)["train"], time.perf_counter() - started
            seconds = (time_bare(Path(config.data), tokenizer), preparing, first, second)
            batching = [
                f"{batching_speed(dataclasses.replace(config, **flags), corpus, devices):,.0f}"
                for devices, flags in _BATCHINGS.values()
            ]
            peak = f"{max(first_gb, second_gb):.2f}"
            print_row(f"{dialogues:,}, {config.tokenizer}", *(f"{each:.1f}" for each in seconds), peak, *batching)


if __name__ == "__main__":
    main()
