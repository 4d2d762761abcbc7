"""Evaluating several runs for one table. Results are cached, as a report is made again whenever a run is added."""

import importlib.metadata
import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vhred_jax.config import Decoding, Scoring
from vhred_jax.corpus.cache import cached
from vhred_jax.corpus.permissions import PRIVATE
from vhred_jax.corpus.vectors import load_vectors
from vhred_jax.evaluation.estimates import Estimate, Evaluation, fingerprint
from vhred_jax.parts.slots import ModelParts
from vhred_jax.reporting.opened_run import OpenedRun
from vhred_jax.reporting.seeds import group_by_seed, run_names
from vhred_jax.reporting.table import Table
from vhred_jax.runs.selection import Selection
from vhred_jax.source_code import source_sha256

log = logging.getLogger(__name__)

_STORED = "evaluation.json"
_LIBRARIES = ("jax", "jaxlib", "flax", "numpy", "sacrebleu", "sentencepiece")


def tabulate(runs: Sequence[OpenedRun], selections: Sequence[Selection], scoring: Scoring, decoding: Decoding) -> Table:
    vectors = load_vectors(scoring.vectors).sha256 if scoring.vectors and scoring.reply_metrics else None
    evaluations = [
        _evaluated(run, selection, scoring, decoding, vectors) for run, selection in zip(runs, selections, strict=True)
    ]
    return Table(run_names(runs), evaluations, group_by_seed(runs, evaluations))


def _code_of(run: OpenedRun) -> list[str] | None:
    """Hashes and versions of all the code that evaluates this run. None where that is not known, so nothing is cached.

    A user's own parts may import anything, so a model that has some is not known.
    """
    if (source := source_sha256()) is None or run.writer.trained.model.parts != ModelParts():
        return None
    return [source, *map(importlib.metadata.version, _LIBRARIES)]


def _evaluated(
    run: OpenedRun, selection: Selection, scoring: Scoring, decoding: Decoding, vectors_sha256: str | None
) -> Evaluation:
    def evaluate() -> Evaluation:
        log.info("Evaluating %s.", run.folder)
        return run.evaluate(selection, scoring, decoding)

    def store(folder: Path) -> None:
        found = evaluate()
        metrics = {name: each._replace(resampled=each.resampled.tolist()) for name, each in found.metrics.items()}
        (folder / _STORED).touch(PRIVATE)
        (folder / _STORED).write_text(json.dumps([found.facts, metrics]))

    trained = run.writer.trained
    if (code := _code_of(run)) is None:
        return evaluate()
    key = {
        "code": code,
        "run": [trained.step, trained.parameters_sha256, vars(run.config), run.record.files_sha256],
        "dialogues": [
            selection.split,
            fingerprint(selection.records),
            selection.seen.tolist(),
            selection.seen_is_known,
        ],
        "settings": [vars(scoring), vars(decoding), vectors_sha256],
    }
    facts, metrics = json.loads((cached("evaluation", key, store) / _STORED).read_text())
    return Evaluation(
        facts, {name: Estimate(value, np.array(resampled), mark) for name, (value, resampled, mark) in metrics.items()}
    )
