"""Evaluating several runs for one table. Results are cached, as a report is made again whenever a run is added."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vhred_jax import __version__
from vhred_jax.config import Decoding, Scoring
from vhred_jax.corpus.cache import cached
from vhred_jax.evaluation.figures import Evaluation, Figure, fingerprint
from vhred_jax.reporting.table import Table
from vhred_jax.runs.selection import Selection

if TYPE_CHECKING:
    from vhred_jax.api.run import Run

log = logging.getLogger(__name__)

_STORED = "evaluation.json"


def tabulate(runs: Sequence["Run"], selections: Sequence[Selection], scoring: Scoring, decoding: Decoding) -> Table:
    evaluations = [_evaluated(*each, scoring, decoding) for each in zip(runs, selections, strict=True)]
    return Table(_short_names([run.folder.path.absolute() for run in runs]), evaluations)


def _short_names(paths: list[Path]) -> list[str]:
    shared = os.path.commonpath([path.parent for path in paths])
    # A name that is not valid text could not be written to a file.
    return [os.fsencode(path.relative_to(shared)).decode(errors="replace") for path in paths]


def _evaluated(run: "Run", selection: Selection, scoring: Scoring, decoding: Decoding) -> Evaluation:
    def build(folder: Path) -> None:
        log.info("Evaluating %s.", run.folder)
        found = run.evaluate(selection, scoring, decoding)
        figures = {name: each._replace(resampled=each.resampled.tolist()) for name, each in found.figures.items()}
        (folder / _STORED).write_text(json.dumps([found.facts, figures]))

    trained, vectors = run.writer.trained, Path(scoring.vectors).expanduser()
    key = [
        [__version__, trained.step, trained.parameters_sha256, vars(run.config), run.record.files_sha256],
        [selection.split, fingerprint(selection.records), vars(scoring), vars(decoding)],
        [str(vectors.absolute()), vectors.stat().st_mtime_ns] if vectors.is_file() else None,
    ]
    facts, figures = json.loads((cached("evaluation", key, build) / _STORED).read_text())
    return Evaluation(facts, {name: Figure(each[0], np.array(each[1]), each[2]) for name, each in figures.items()})
