"""The commands that measure and compare."""

import dataclasses
from typing import Any

import vhred_jax
from vhred_jax.cli import printing
from vhred_jax.cli.flags import Given
from vhred_jax.cli.options import (
    SPLIT_CHOICES,
    Command,
    PrintOptions,
    TrainedOptions,
    data_setting,
    output_setting,
    run_setting,
)
from vhred_jax.config import VECTORS_HELP, Decoding, Reading, Scoring
from vhred_jax.errors import UserError
from vhred_jax.settings import Settings


@dataclasses.dataclass(frozen=True)
class EvaluateOptions(TrainedOptions):
    data: str = data_setting("", "What to score; by default the run's own data.")
    split: str = data_setting(
        "",
        "By default test, but all of a source without splits that the run was not trained on.",
        choices=SPLIT_CHOICES,
    )


@dataclasses.dataclass(frozen=True)
class CompareOptions(EvaluateOptions):
    workdir: str = run_setting("", "Run folders, parted by commas. The others are tested against the first. Required.")


@dataclasses.dataclass(frozen=True)
class ReportOptions(CompareOptions):
    out: str = output_setting(
        "report.html", "Files, parted by commas: the page as .html, its table as .md, .tex or .csv."
    )


@dataclasses.dataclass(frozen=True)
class ScoreOptions(Settings):
    replies: tuple[str, ...] = data_setting(
        (),
        "Replies, one a line or in JSON Lines as `generate` prints them. Repeat it for more systems. Required.",
    )
    references: tuple[str, ...] = data_setting(
        (), "The true replies in the same order and forms, or the dialogues with them. Repeat it for more. Required."
    )
    against: tuple[str, ...] = data_setting((), "Another system's replies, to test these against.")
    split: str = data_setting(
        "", "Of references that are a corpus with splits; by default test.", choices=SPLIT_CHOICES
    )
    data: str = data_setting(
        "", "The training corpus, for word frequencies and vectors. By default, the references serve."
    )
    vectors: str = data_setting("", VECTORS_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.replies and self.references):
            raise UserError("--replies and --references are required: name a file for each.")


def evaluate(given: Given) -> int:
    """Score held-out dialogues: perplexity, what the latent does, and the quality of generated replies."""
    chosen, scoring, decoding = given.make(EvaluateOptions), given.make(Scoring), given.make(Decoding)
    run = vhred_jax.load(chosen.workdir, chosen.checkpoint)
    evaluation = run.evaluate(run.select(chosen.data, chosen.split, given.make(Reading)), scoring, decoding)
    printing.print_evaluation(evaluation, given.make(PrintOptions).json)
    return 0


def score(given: Given) -> int:
    """Measure any system's replies against references."""
    from vhred_jax.reporting.table import Table

    chosen, as_json = given.make(ScoreOptions), given.make(PrintOptions).json
    files = [name for name in (*chosen.against, *chosen.replies) if name]
    shared = (chosen.references, chosen.vectors, chosen.data, chosen.split, given.make(Reading))
    evaluations = [vhred_jax.score_files(name, *shared) for name in files]
    if len(files) > 1:
        printing.print_comparison(Table(files, evaluations), as_json)
    else:
        printing.print_evaluation(evaluations[0], as_json)
    return 0


def compare(given: Given) -> int:
    """Evaluate runs side by side, with a paired test of each against the first."""
    runs, *how = _runs_to_compare(given, given.make(CompareOptions))
    printing.print_comparison(vhred_jax.compare(runs, *how), given.make(PrintOptions).json)
    return 0


def report(given: Given) -> int:
    """Write one HTML page on one or several runs, or its table as Markdown, LaTeX or CSV."""
    chosen = given.make(ReportOptions)
    runs, *how = _runs_to_compare(given, chosen)
    vhred_jax.report(runs, chosen.out.split(","), *how)
    return 0


def _runs_to_compare(given: Given, chosen: CompareOptions) -> tuple[Any, ...]:
    scoring, decoding = given.make(Scoring), given.make(Decoding)
    runs = [vhred_jax.load(workdir, chosen.checkpoint) for workdir in chosen.workdir.split(",") if workdir]
    return runs, [run.select(chosen.data, chosen.split, given.make(Reading)) for run in runs], scoring, decoding


_MEASURING = (Scoring, Decoding, Reading)
COMMANDS = {
    "evaluate": Command(evaluate, (EvaluateOptions, PrintOptions, *_MEASURING)),
    "score": Command(score, (ScoreOptions, PrintOptions, Reading)),
    "compare": Command(compare, (CompareOptions, PrintOptions, *_MEASURING)),
    "report": Command(report, (ReportOptions, *_MEASURING)),
}
