"""The commands. Each imports JAX only once its flags and data have passed, so that mistakes fail at once."""

import dataclasses
import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from vhred_jax.cli.flags import Given
from vhred_jax.cli.options import (
    ConvertOptions,
    EvaluateOptions,
    GenerateOptions,
    ReproduceOptions,
    ResumeOptions,
    TrainOptions,
)
from vhred_jax.config import Cluster, Config, Decoding, Reading, Scoring
from vhred_jax.corpus.records import json_line
from vhred_jax.errors import UserError
from vhred_jax.presets import make_config
from vhred_jax.settings import Settings


def train(given: Given) -> int:
    """Train a model, or resume the same run."""
    options = TrainOptions(**given.of(TrainOptions))
    config = make_config(options.preset, **given.of(Config))
    # Only typed flags: one flagfile may serve several models.
    for name, declared in Config.declarations().items():
        if name in given.typed and declared.models and config.model not in declared.models:
            raise UserError(f"--{name} has no meaning with --model={config.model}: drop one.")
    return _train(config, options.workdir, Cluster(**given.of(Cluster)))


def resume(given: Given) -> int:
    """Resume a run with its stored settings."""
    from vhred_jax.runs.folder import RunFolder

    options = ResumeOptions(**given.of(ResumeOptions))
    stored = RunFolder(options.workdir).read_record().config
    config = dataclasses.replace(stored, data=options.data or stored.data)
    return _train(config, options.workdir, Cluster(**given.of(Cluster)))


def _train(config: Config, workdir: str, cluster: Cluster) -> int:
    from vhred_jax.corpus.prepared import prepare

    data = prepare(config.data, config)
    data.require_replies("train")
    _start_jax(config.deterministic, cluster)
    from vhred_jax.devices import hosts
    from vhred_jax.training.train import train

    if not hosts.is_primary():
        logging.getLogger("vhred_jax").setLevel(logging.ERROR)
    with hosts.leaving_together():
        train(config, data, workdir)
    return 0


def evaluate(given: Given) -> int:
    """Score held-out dialogues: perplexity, its bound, and what the latent does."""
    from vhred_jax.runs.folder import RunFolder
    from vhred_jax.runs.selection import dialogues_to_score

    options, scoring = EvaluateOptions(**given.of(EvaluateOptions)), Scoring(**given.of(Scoring))
    reading = Reading(**given.of(Reading))
    split, dialogues, seen = dialogues_to_score(RunFolder(options.workdir), options.data, options.split, reading)
    _start_jax()
    from vhred_jax.evaluation.evaluate import evaluate
    from vhred_jax.runs.logs import to_json
    from vhred_jax.runs.trained import load_trained

    figures = {"split": split} | evaluate(load_trained(options.workdir, options.checkpoint), dialogues, scoring, seen)
    print(to_json(figures) if options.json else _table(figures))
    return 0


def generate(given: Given) -> int:
    """Write replies to contexts, a JSON line for each."""
    from vhred_jax.runs.folder import RunFolder
    from vhred_jax.runs.selection import contexts_to_answer

    options, decoding = GenerateOptions(**given.of(GenerateOptions)), Decoding(**given.of(Decoding))
    RunFolder(options.workdir).read_record()
    contexts = contexts_to_answer(options.input, options.split, Reading(**given.of(Reading)))
    _start_jax()
    from vhred_jax.decoding.generate import generate
    from vhred_jax.runs.trained import load_trained

    trained = load_trained(options.workdir, options.checkpoint)
    for context, replies in zip(contexts, generate(trained, contexts, decoding), strict=True):
        sys.stdout.write(json_line({"context": context, "replies": replies}))
    return 0


def convert(given: Given) -> int:
    """Describe any source, and write its dialogues in our JSON Lines or as a TensorFlow dataset."""
    from vhred_jax.corpus import convert, overview
    from vhred_jax.corpus.prepared import prepare

    options = ConvertOptions(**given.of(ConvertOptions))
    if options.out:
        convert.check_free(options.out)
    prepared = prepare(options.data, Reading(**given.of(Reading)))
    overview.describe(prepared)
    if options.out:
        logging.getLogger(__name__).info("Wrote %s.", convert.write(prepared, options.out))
    else:
        convert.write_lines(prepared, sys.stdout)
    return 0


def reproduce(given: Given) -> int:
    """Rerun a stored run, and report a match or the first step that differs."""
    from vhred_jax.runs.folder import RunFolder

    options = ReproduceOptions(**given.of(ReproduceOptions))
    _start_jax(RunFolder(options.workdir).read_record().config.deterministic)
    from vhred_jax.training.reproduce import reproduce

    steps, difference, changes = reproduce(options.workdir, options.steps, options.data, options.tolerance)
    if difference:
        print("Step {} is the first that differs: {} was {} and is now {}.".format(*difference))
    else:
        print(f"All {steps} steps match", f"within {options.tolerance:g}." if options.tolerance else "exactly.")
    print("Since the run began:", "; ".join(changes) + "." if changes else "same data, versions and hardware.")
    return 1 if difference else 0


def _start_jax(deterministic: bool = True, cluster: Cluster | None = None) -> None:
    from vhred_jax.devices import hosts, runtime

    runtime.configure_process(deterministic)
    if cluster:
        hosts.join(cluster)
    runtime.warn_of_unused_gpu()


def _table(figures: dict[str, Any]) -> str:
    shown = {name: f"{x:.3f}" if isinstance(x, float) else x for name, x in figures.items() if x is not None}
    width = max(map(len, shown))
    return "\n".join(f"{name:{width}}  {value}" for name, value in shown.items())


class Command(NamedTuple):
    run: Callable[[Given], int]
    flags: tuple[type[Settings], ...]


COMMANDS = {
    "train": Command(train, (TrainOptions, Config, Cluster)),
    "evaluate": Command(evaluate, (EvaluateOptions, Scoring, Reading)),
    "generate": Command(generate, (GenerateOptions, Decoding, Reading)),
    "convert": Command(convert, (ConvertOptions, Reading)),
    "resume": Command(resume, (ResumeOptions, Cluster)),
    "reproduce": Command(reproduce, (ReproduceOptions,)),
}
