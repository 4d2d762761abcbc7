"""Scoring any system's replies, and comparing runs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import vhred_jax.source_code  # noqa: F401 - it notes when the package was imported
from vhred_jax.api.run import PathLike, Run, load
from vhred_jax.config import Decoding, Reading, Scoring
from vhred_jax.errors import UserError
from vhred_jax.parts.files import GivenParts, parts_for_run

if TYPE_CHECKING:
    from vhred_jax.evaluation.estimates import Evaluation
    from vhred_jax.evaluation.score import Texts
    from vhred_jax.reporting.table import Table
    from vhred_jax.runs.selection import Selection

Runs = Run | PathLike | Sequence[Run | PathLike]


def score_replies(
    replies: Texts,
    references: Texts,
    dialogues: Sequence[int] | None = None,
    vectors: PathLike = "",
    data: PathLike = "",
) -> Evaluation:
    """The reply metrics of any system. Each context has one reply or a list, and one reference or a list.

    `dialogues` says which dialogue each context is from, for the intervals. `vectors` names a GloVe or word2vec
    file. `data` names the training corpus, which gives the word frequencies and, without `vectors`, the vectors.
    """
    from vhred_jax.evaluation.score import score_texts

    return score_texts(replies, references, dialogues, str(vectors), str(data))


def score_files(
    replies: PathLike,
    references: PathLike | Sequence[PathLike],
    vectors: PathLike = "",
    data: PathLike = "",
    split: str = "",
    reading: Reading = Reading(),
) -> Evaluation:
    """`score_replies` on files. Each file of `references` adds to every context's.

    `split` and `reading` are about references that are a corpus.
    """
    from vhred_jax.evaluation.reply_files import read_pairs

    names = [str(references)] if isinstance(references, str | Path) else list(map(str, references))
    return score_replies(*read_pairs(str(replies), names, split, reading), vectors, data)


def compare(
    runs: Runs,
    selections: Sequence[Selection] | None = None,
    scoring: Scoring = Scoring(),
    decoding: Decoding = Decoding(),
) -> Table:
    """The metrics of these runs, and of the runs in these folders, side by side.

    Runs that differ only by their seed count as one model, and each model is tested against the first.
    """
    from vhred_jax.reporting.evaluations import tabulate

    return tabulate(*_with_selections(runs, selections), scoring, decoding)


def report(
    runs: Runs,
    out: PathLike | Sequence[PathLike],
    selections: Sequence[Selection] | None = None,
    scoring: Scoring = Scoring(),
    decoding: Decoding = Decoding(),
    metrics: str | Sequence[str] = (),
    data_name: str = "",
) -> None:
    """Write a page (.html) or its table (.md, .tex, .csv) to each path of `out`.

    `metrics` are the table's columns. `data_name` is what the page calls `selections` that are not of the runs' data.
    """
    from vhred_jax.corpus.permissions import PRIVATE, PUBLIC
    from vhred_jax.evaluation.catalog import checked_names
    from vhred_jax.reporting.exports import EXPORTS
    from vhred_jax.reporting.files import check_targets, mode_allowed_by_runs, write_report_file

    paths, columns = check_targets([out] if isinstance(out, str | Path) else out), checked_names(metrics)
    opened, selections = _with_selections(runs, selections)
    table = compare(opened, selections, scoring, decoding)
    for path in paths:
        if export := EXPORTS.get(path.suffix.lower()):
            write_report_file(path, export(table, columns), PUBLIC)
        else:
            from vhred_jax.reporting.page import page  # only here, as the plotting library is slow to import

            quoted = _fullest(selections)
            is_own = _is_own_data(opened[quoted], selections[quoted])
            other_data = "" if is_own else data_name or "other data"
            text = page(table, columns, opened, selections[quoted], other_data, decoding)
            # The page quotes dialogues, and nothing here says who may read those that are not the run's own.
            write_report_file(path, text, mode_allowed_by_runs(opened) if is_own else PRIVATE)


def open_runs(given: Runs, checkpoint: str = "best", parts: GivenParts = None, tuned_for: str = "auto") -> list[Run]:
    """A folder that is no run stands for the runs below it that were not named before. Each takes its own `parts`."""
    from vhred_jax.runs.listing import find_runs

    def opened(workdir: PathLike) -> Run:
        stored = load(workdir).record.parts
        return load(workdir, checkpoint, parts_for_run(parts, stored.files_sha256) if stored.named else None, tuned_for)

    runs: list[Run] = []
    for each in [given] if isinstance(given, str | Path | Run) else given:
        if isinstance(each, Run):
            runs.append(each)
            continue
        path = Path(each).expanduser()
        below = find_runs(path)
        if not below or below == [path]:
            runs.append(opened(each))
        else:
            named = {run.folder.path.resolve() for run in runs}
            runs += [opened(found) for found in below if found.resolve() not in named]
    if not runs:
        raise UserError("Give one or more runs, or a folder of runs.")
    return runs


def _with_selections(runs: Runs, selections: Sequence[Selection] | None) -> tuple[list[Run], Sequence[Selection]]:
    opened = open_runs(runs)
    if selections and len(selections) != len(opened):
        raise UserError(f"Give a selection for each run: there are {len(selections)} for {len(opened)} runs.")
    return opened, selections or [run.select() for run in opened]


def _fullest(selections: Sequence[Selection]) -> int:
    """The place of a selection of the first one's dialogues, with their speakers and background if one has them."""
    turns = [each.turns for each in selections[0].records]
    same = [place for place, each in enumerate(selections) if [record.turns for record in each.records] == turns]
    return max(same, key=lambda place: selections[place].has_speakers + selections[place].has_background)


def _is_own_data(run: Run, selection: Selection) -> bool:
    try:
        return run.select(split=selection.split).records == selection.records
    except UserError:
        return False
