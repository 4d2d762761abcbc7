"""The commands that measure and compare."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING

import vhred_jax
from vhred_jax.api.measuring import open_runs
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
from vhred_jax.evaluation.catalog import checked_names
from vhred_jax.settings import Settings

if TYPE_CHECKING:
    from vhred_jax.runs.selection import Selection


@dataclasses.dataclass(frozen=True)
class MetricOptions(Settings):
    metrics: str = output_setting("", "The metrics to show, separated by commas, or `all`. By default, the main ones.")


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
    workdir: tuple[str, ...] = run_setting(  # type: ignore[assignment]
        (),
        "Runs, or folders of runs. Repeat it, or separate them by commas. Runs that differ only by their seed count "
        "as one model, and each model is tested against the first. Required.",
    )


@dataclasses.dataclass(frozen=True)
class ReportOptions(CompareOptions):
    out: str = output_setting(
        "report.html", "Files, separated by commas: the page as .html, its table as .md, .tex or .csv."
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
        if not (any(self.replies) and any(self.references)):
            raise UserError("--replies and --references are required: name a file for each.")


def evaluate(given: Given) -> int:
    """Score held-out dialogues: perplexity, what the latent does, and the quality of generated replies."""
    chosen, scoring, decoding = given.make(EvaluateOptions), given.make(Scoring), given.make(Decoding)
    metrics, run = _metrics(given), chosen.open()
    evaluation = run.evaluate(run.select(chosen.data, chosen.split, given.make(Reading)), scoring, decoding)
    printing.print_evaluation(evaluation, metrics, given.make(PrintOptions).json)
    return 0


def score(given: Given) -> int:
    """Measure any system's replies against references."""
    from vhred_jax.reporting.table import Table

    chosen, metrics, as_json = given.make(ScoreOptions), _metrics(given), given.make(PrintOptions).json
    files = [name for name in (*chosen.against, *chosen.replies) if name]
    shared = (chosen.references, chosen.vectors, chosen.data, chosen.split, given.make(Reading))
    evaluations = [vhred_jax.score_files(name, *shared) for name in files]
    if len(files) > 1:
        printing.print_comparison(Table(files, evaluations), metrics, as_json)
    else:
        printing.print_evaluation(evaluations[0], metrics, as_json)
    return 0


def compare(given: Given) -> int:
    """Evaluate models side by side, averaged over their seeds, and test each against the first."""
    metrics, scoring, decoding = _metrics(given), given.make(Scoring), given.make(Decoding)
    runs, selections = _runs_and_selections(given.make(CompareOptions), given.make(Reading))
    table = vhred_jax.compare(runs, selections, scoring, decoding)
    printing.print_comparison(table, metrics, given.make(PrintOptions).json)
    return 0


def report(given: Given) -> int:
    """Write one HTML page on one or several runs, or its table as Markdown, LaTeX or CSV."""
    chosen, metrics = given.make(ReportOptions), _metrics(given)
    scoring, decoding = given.make(Scoring), given.make(Decoding)
    runs, selections = _runs_and_selections(chosen, given.make(Reading))
    out = re.findall(r"(.+?(?:\.[a-zA-Z]+(?=,)|$)),?", chosen.out)  # only a comma after a suffix ends a file's name
    vhred_jax.report(runs, out or [""], selections, scoring, decoding, metrics, chosen.data)
    return 0


def _metrics(given: Given) -> list[str]:
    return checked_names(given.make(MetricOptions).metrics)


def _runs_and_selections(chosen: CompareOptions, reading: Reading) -> tuple[list[vhred_jax.Run], list["Selection"]]:
    runs = open_runs(
        [path for listed in chosen.workdir for path in _paths_in(listed)],
        chosen.checkpoint,
        chosen.parts,
        chosen.tuned_for,
    )
    return runs, [run.select(chosen.data, chosen.split, reading) for run in runs]


def _paths_in(listed: str) -> list[str]:
    """Commas separate them, except within the name of one that exists, such as `lr=1e-3,seed=1`."""
    parts, paths = listed.split(","), []
    while parts:
        length = next((length for length in range(len(parts), 1, -1) if _exists(",".join(parts[:length]))), 1)
        paths.append(",".join(parts[:length]))
        del parts[:length]
    return list(filter(None, paths))


def _exists(name: str) -> bool:
    try:
        return Path(name).expanduser().exists()
    except OSError:  # a long list of runs is too long for one name
        return False


_MEASURING = (MetricOptions, Scoring, Decoding, Reading)
COMMANDS = {
    "evaluate": Command(evaluate, (EvaluateOptions, PrintOptions, *_MEASURING)),
    "score": Command(score, (ScoreOptions, PrintOptions, MetricOptions, Reading)),
    "compare": Command(compare, (CompareOptions, PrintOptions, *_MEASURING)),
    "report": Command(report, (ReportOptions, *_MEASURING)),
}
