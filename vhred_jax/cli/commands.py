"""The commands. Each turns its flags into settings, makes one call of the library, and prints the result."""

import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from vhred_jax import api
from vhred_jax.cli import options, printing
from vhred_jax.cli.flags import Given
from vhred_jax.config import Cluster, Config, Decoding, Reading, Scoring
from vhred_jax.errors import UserError
from vhred_jax.presets import make_config
from vhred_jax.settings import Settings


def train(given: Given) -> int:
    """Train a model, or resume the same run."""
    chosen = given.make(options.TrainOptions)
    config = make_config(chosen.preset, **given.of(Config))
    # Only typed flags: one flagfile may serve several models.
    for name in Config.declarations():
        if name in given.typed and (choice := config.why_unused(name)):
            raise UserError(f"--{name} has no meaning with {choice}: drop it, or change that.")
    api.train(chosen.workdir, chosen.preset, given.make(Cluster), **given.of(Config))
    return 0


def resume(given: Given) -> int:
    """Resume a run with its stored settings."""
    chosen = given.make(options.ResumeOptions)
    api.resume(chosen.workdir, chosen.data, given.make(Cluster))
    return 0


def evaluate(given: Given) -> int:
    """Score held-out dialogues: perplexity, what the latent does, and the quality of generated replies."""
    chosen, scoring, decoding = given.make(options.EvaluateOptions), given.make(Scoring), given.make(Decoding)
    run = api.load(chosen.workdir, chosen.checkpoint)
    evaluation = run.evaluate(run.select(chosen.data, chosen.split, given.make(Reading)), scoring, decoding)
    printing.print_evaluation(evaluation, given.make(options.PrintOptions).json)
    return 0


def generate(given: Given) -> int:
    """Write replies to contexts, a JSON line for each."""
    from vhred_jax.runs.selection import contexts_of, records_to_answer

    chosen, decoding = given.make(options.GenerateOptions), given.make(Decoding)
    run = api.load(chosen.workdir, chosen.checkpoint)
    contexts = contexts_of(records_to_answer(chosen.input, chosen.split, given.make(Reading)), chosen.contexts)
    sys.stdout.writelines(generated.to_line() for generated in run.generate(contexts, decoding))
    return 0


def chat(given: Given) -> int:
    """Talk to a model, at a terminal or through a pipe."""
    from vhred_jax.cli.chat import chat

    chosen, decoding = given.make(options.TrainedOptions), given.make(Decoding)
    return chat(api.load(chosen.workdir, chosen.checkpoint).chat(decoding))


def score(given: Given) -> int:
    """Measure any system's replies against references."""
    from vhred_jax.reporting.table import Table

    chosen, as_json = given.make(options.ScoreOptions), given.make(options.PrintOptions).json
    files = [name for name in (chosen.against, chosen.replies) if name]
    shared = (chosen.references, chosen.vectors, chosen.data, chosen.split, given.make(Reading))
    evaluations = [api.score_files(name, *shared) for name in files]
    if chosen.against:
        printing.print_comparison(Table(files, evaluations), as_json)
    else:
        printing.print_evaluation(evaluations[0], as_json)
    return 0


def compare(given: Given) -> int:
    """Evaluate runs side by side, with a paired test of each against the first."""
    runs, *how = _runs_to_compare(given, given.make(options.CompareOptions))
    printing.print_comparison(api.compare(runs, *how), given.make(options.PrintOptions).json)
    return 0


def report(given: Given) -> int:
    """Write one HTML page on one or several runs, or its table as Markdown, LaTeX or CSV."""
    chosen = given.make(options.ReportOptions)
    runs, *how = _runs_to_compare(given, chosen)
    api.report(runs, chosen.out.split(","), *how)
    return 0


def _runs_to_compare(given: Given, chosen: options.CompareOptions) -> tuple[Any, ...]:
    scoring, decoding = given.make(Scoring), given.make(Decoding)
    runs = [api.load(workdir, chosen.checkpoint) for workdir in chosen.workdir.split(",") if workdir]
    return runs, [run.select(chosen.data, chosen.split, given.make(Reading)) for run in runs], scoring, decoding


def convert(given: Given) -> int:
    """Describe any source, and write its dialogues in our JSON Lines or as a TensorFlow dataset."""
    from vhred_jax.corpus import convert, overview
    from vhred_jax.corpus.prepared import prepare

    chosen = given.make(options.ConvertOptions)
    if chosen.out:
        convert.check_free(chosen.out)
    prepared = prepare(chosen.data, given.make(Reading))
    overview.describe(prepared)
    if chosen.out:
        logging.getLogger(__name__).info("Wrote %s.", convert.write(prepared, chosen.out, chosen.keep_speakers))
    else:
        convert.write_lines(prepared, sys.stdout, chosen.keep_speakers)
    return 0


def reproduce(given: Given) -> int:
    """Rerun a stored run, and report a match or the first step that differs."""
    chosen = given.make(options.ReproduceOptions)
    api.start_jax(api.load(chosen.workdir).config.deterministic)
    from vhred_jax.training.reproduce import reproduce

    steps, difference, changes = reproduce(chosen.workdir, chosen.steps, chosen.data, chosen.tolerance)
    if difference:
        print("Step {} is the first that differs: {} was {} and is now {}.".format(*difference))
    else:
        print(f"All {steps} steps match", f"within {chosen.tolerance:g}." if chosen.tolerance else "exactly.")
    print("Since the run began:", "; ".join(changes) + "." if changes else "same data, versions and hardware.")
    return 1 if difference else 0


class Command(NamedTuple):
    run: Callable[[Given], int]
    flags: tuple[type[Settings], ...]


_MEASURING = (Scoring, Decoding, Reading)
COMMANDS = {
    "train": Command(train, (options.TrainOptions, Config, Cluster)),
    "evaluate": Command(evaluate, (options.EvaluateOptions, options.PrintOptions, *_MEASURING)),
    "generate": Command(generate, (options.GenerateOptions, Decoding, Reading)),
    "chat": Command(chat, (options.TrainedOptions, Decoding)),
    "score": Command(score, (options.ScoreOptions, options.PrintOptions, Reading)),
    "compare": Command(compare, (options.CompareOptions, options.PrintOptions, *_MEASURING)),
    "report": Command(report, (options.ReportOptions, *_MEASURING)),
    "convert": Command(convert, (options.ConvertOptions, Reading)),
    "resume": Command(resume, (options.ResumeOptions, Cluster)),
    "reproduce": Command(reproduce, (options.ReproduceOptions,)),
}
