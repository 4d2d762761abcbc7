"""What the commands do, as functions. Heavy imports wait until the arguments have passed, so mistakes fail at once."""

from __future__ import annotations

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vhred_jax import __version__
from vhred_jax.config import Cluster, Config, Decoding, Reading, Scoring
from vhred_jax.corpus.records import Given
from vhred_jax.errors import UserError
from vhred_jax.presets import config_of, make_config, overridden

if TYPE_CHECKING:
    from vhred_jax.corpus.prepared import Prepared
    from vhred_jax.decoding.conversation import Conversation
    from vhred_jax.decoding.generate import Generated
    from vhred_jax.decoding.writer import Writer
    from vhred_jax.evaluation.figures import Evaluation
    from vhred_jax.evaluation.per_reply import ReplyScore
    from vhred_jax.evaluation.score import Texts
    from vhred_jax.inference.programs import Latents
    from vhred_jax.reporting.table import Table
    from vhred_jax.runs.folder import RunRecord
    from vhred_jax.runs.selection import Selection

PathLike = str | Path


class Run:
    """A run folder, opened for use. Its files are read when first needed."""

    def __init__(self, workdir: PathLike, checkpoint: str = "best") -> None:
        from vhred_jax.runs.folder import RunFolder

        if checkpoint not in ("best", "latest"):
            raise UserError(f"--checkpoint={checkpoint} is not allowed: it must be one of best, latest.")
        self.folder, self.checkpoint = RunFolder(workdir), checkpoint

    @functools.cached_property
    def record(self) -> RunRecord:
        return self.folder.read_record()

    @property
    def config(self) -> Config:
        return self.record.config

    @functools.cached_property
    def writer(self) -> Writer:
        start_jax()
        from vhred_jax.decoding.writer import Writer
        from vhred_jax.runs.trained import load_trained

        return Writer(load_trained(self.folder.path, self.checkpoint))

    def reply(self, context: Given, decoding: Decoding = Decoding()) -> str:
        """The next turn after these."""
        return next(self.generate([context], decoding)).replies[0]

    def generate(self, contexts: Iterable[Given], decoding: Decoding = Decoding()) -> Iterator[Generated]:
        """The replies to each context, in order. `contexts` may be a stream of any length."""
        writer = self.writer
        from vhred_jax.decoding.generate import generate

        return generate(writer, contexts, decoding)

    def chat(self, decoding: Decoding = Decoding()) -> Conversation:
        decoding.require_one_reply_to_a_context("a chat")
        writer = self.writer
        from vhred_jax.decoding.conversation import Conversation

        return Conversation(writer, decoding)

    def score(self, dialogues: Iterable[Given], scoring: Scoring = Scoring()) -> list[list[ReplyScore]]:
        """For each dialogue, the likelihood of every turn but its first."""
        trained = self.writer.trained
        from vhred_jax.evaluation.per_reply import reply_scores

        return reply_scores(trained, dialogues, scoring)

    def latents(self, dialogues: Iterable[Given]) -> list[Latents]:
        """For each dialogue, the prior and posterior of every turn but its first."""
        trained = self.writer.trained
        from vhred_jax.evaluation.per_reply import reply_latents

        return reply_latents(trained, dialogues)

    def select(self, data: PathLike = "", split: str = "", reading: Reading = Reading()) -> Selection:
        """The dialogues to evaluate on. By default, the test split of the run's own data."""
        from vhred_jax.runs.selection import dialogues_to_score

        return dialogues_to_score(self.folder, str(data), split, reading)

    def evaluate(
        self, selection: Selection | PathLike = "", scoring: Scoring = Scoring(), decoding: Decoding = Decoding()
    ) -> Evaluation:
        """Every figure of docs/evaluation.md, on what `select` gave, or gives for this source."""
        from vhred_jax.corpus.vectors import load_vectors
        from vhred_jax.evaluation.reply_metrics import Yardsticks

        decoding.require_one_reply_to_a_context("evaluation")
        selection, yardsticks = self.select(selection) if isinstance(selection, str | Path) else selection, None
        if self.config.has_speakers and not selection.has_speakers:
            raise UserError(
                f"{self.folder} was trained with --speakers, and this selection has none: use its own select()."
            )
        if scoring.reply_metrics:
            vectors = load_vectors(scoring.vectors) if scoring.vectors else None
            yardsticks = Yardsticks.of(self.folder.read_lexicon(self.record), "the training text", vectors)
        writer = self.writer
        from vhred_jax.evaluation.evaluate import evaluate

        return evaluate(writer, selection, scoring, decoding, yardsticks)


def load(workdir: PathLike, checkpoint: str = "best") -> Run:
    """Open a run folder, with its `best` or `latest` weights."""
    run = Run(workdir, checkpoint)
    run.folder.read_record()
    return run


def train(workdir: PathLike, preset: str = "default", cluster: Cluster = Cluster(), **settings: Any) -> Run:
    """Train a model, or resume the same run. `settings` are fields of `Config`, on top of the preset."""
    settings = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    config = make_config(preset, **settings)
    data = _training_data(config)
    folder = Run(workdir).folder
    begun = folder.read_record() if preset == "default" and folder.holds_run() else None
    if begun and begun.environment["versions"]["vhred-jax"] != __version__:  # whose preset may have been another
        config = config_of(overridden(vars(begun.config) | {"data": config.data}, settings))
    else:
        donor = None
        if config.init_from and preset == "default":  # once the run has begun, it no longer needs the other's folder
            donor = begun.config if begun else load(config.init_from).config
        config = make_config(preset, data.summary["splits"]["train"]["words"], donor, **settings)
    return _train(config, data, workdir, cluster)


def resume(workdir: PathLike, data: PathLike = "", cluster: Cluster = Cluster()) -> Run:
    """Resume a run with its stored settings. `data` says where its data is now, if that has moved."""
    stored = load(workdir).config
    config = dataclasses.replace(stored, data=str(data) or stored.data)
    return _train(config, _training_data(config), workdir, cluster)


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
    references: PathLike,
    vectors: PathLike = "",
    data: PathLike = "",
    split: str = "",
    reading: Reading = Reading(),
) -> Evaluation:
    """`score_replies` on files. `split` and `reading` are about references that are a corpus."""
    from vhred_jax.evaluation.reply_files import read_pairs

    return score_replies(*read_pairs(str(replies), str(references), split, reading), vectors, data)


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


def start_jax(deterministic: bool = True, cluster: Cluster = Cluster()) -> None:
    # On some Intel CPUs XLA logs a false error for every program that it loads from the cache. Real ones are raised.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from vhred_jax.devices import hosts, runtime

    runtime.configure_process(deterministic)
    hosts.join(cluster)
    runtime.warn_of_unused_gpu()


def _with_selections(
    runs: Sequence[Run | PathLike], selections: Sequence[Selection] | None
) -> tuple[list[Run], Sequence[Selection]]:
    if isinstance(runs, str) or not runs:
        raise UserError("Give a list of one or more runs.")
    opened = [each if isinstance(each, Run) else load(each) for each in runs]
    return opened, selections or [run.select() for run in opened]


def _same_turns(one: Selection, other: Selection) -> bool:
    return [each.turns for each in one.records] == [each.turns for each in other.records]


def _training_data(config: Config) -> Prepared:
    from vhred_jax.corpus.prepared import prepare

    data = prepare(config.data, config)
    data.require_replies("train")
    return data


def _train(config: Config, data: Prepared, workdir: PathLike, cluster: Cluster) -> Run:
    start_jax(config.deterministic, cluster)
    from vhred_jax.devices import hosts
    from vhred_jax.training.train import train

    if not hosts.is_primary():
        logging.getLogger("vhred_jax").setLevel(logging.ERROR)
    with hosts.leaving_together():
        train(config, data, workdir)
    return Run(workdir)
