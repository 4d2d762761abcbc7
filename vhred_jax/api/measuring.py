"""Scoring any system's replies, and comparing runs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vhred_jax.api.run import PathLike, Run, load
from vhred_jax.config import Decoding, Reading, Scoring
from vhred_jax.errors import UserError

if TYPE_CHECKING:
    from vhred_jax.evaluation.figures import Evaluation
    from vhred_jax.evaluation.score import Texts
    from vhred_jax.reporting.table import Table
    from vhred_jax.runs.selection import Selection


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
    runs: Sequence[Run | PathLike],
    selections: Sequence[Selection] | None = None,
    scoring: Scoring = Scoring(),
    decoding: Decoding = Decoding(),
) -> Table:
    """The runs' figures side by side, each with its paired test against the first run's."""
    from vhred_jax.reporting.evaluations import tabulate

    return tabulate(*_with_selections(runs, selections), scoring, decoding)


def report(
    runs: Sequence[Run | PathLike],
    out: PathLike | Sequence[PathLike],
    selections: Sequence[Selection] | None = None,
    scoring: Scoring = Scoring(),
    decoding: Decoding = Decoding(),
) -> None:
    """Write a page (.html) or its table (.md, .tex, .csv) to each path of `out`."""
    from vhred_jax.reporting.files import check_targets, write_report

    paths = check_targets([out] if isinstance(out, str | Path) else out)
    opened, selections = _with_selections(runs, selections)
    named = (each for each in selections if each.has_speakers and _same_turns(each, selections[0]))
    write_report(paths, compare(opened, selections, scoring, decoding), opened, next(named, selections[0]), decoding)


def _with_selections(
    runs: Sequence[Run | PathLike], selections: Sequence[Selection] | None
) -> tuple[list[Run], Sequence[Selection]]:
    if isinstance(runs, str) or not runs:
        raise UserError("Give a list of one or more runs.")
    opened = [each if isinstance(each, Run) else load(each) for each in runs]
    return opened, selections or [run.select() for run in opened]


def _same_turns(one: Selection, other: Selection) -> bool:
    return [each.turns for each in one.records] == [each.turns for each in other.records]
