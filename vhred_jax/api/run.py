"""A trained run, opened for use."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from vhred_jax.api.process import start_jax
from vhred_jax.config import Config, Decoding, Reading, Scoring
from vhred_jax.corpus.records import Given
from vhred_jax.errors import UserError

if TYPE_CHECKING:
    from vhred_jax.corpus.lexicon import Lexicon
    from vhred_jax.decoding.conversation import Conversation
    from vhred_jax.decoding.generate import Generated
    from vhred_jax.decoding.writer import Writer
    from vhred_jax.evaluation.figures import Evaluation
    from vhred_jax.evaluation.per_reply import ReplyScore
    from vhred_jax.inference.programs import Latents
    from vhred_jax.runs.record import RunRecord
    from vhred_jax.runs.selection import Selection

PathLike = str | Path


class Run:
    """A run folder or its export, opened for use. Its files are read when first needed."""

    def __init__(self, workdir: PathLike, checkpoint: str = "best") -> None:
        from vhred_jax.runs.export import open_run

        if checkpoint not in ("best", "latest"):
            raise UserError(f"--checkpoint={checkpoint} is not allowed: it must be one of best, latest.")
        self.folder, self.checkpoint = open_run(workdir), checkpoint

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
        """Every metric of docs/evaluation.md, on what `select` gave, or gives for this source."""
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
            yardsticks = Yardsticks.of(*self._lexicon(selection), vectors)
        writer = self.writer
        from vhred_jax.evaluation.evaluate import evaluate

        evaluation = evaluate(writer, selection, scoring, decoding, yardsticks)
        if not selection.seen_is_known:
            evaluation.facts.update(unseen_dialogues=None, unseen_tokens=None)
        return evaluation

    def export(self, out: PathLike) -> Run:
        """Write the weights, settings and tokeniser as one zip to share, and open that."""
        from vhred_jax.runs.export import check_target, write_export

        check_target(path := Path(out).expanduser())
        trained = self.writer.trained
        from flax.traverse_util import flatten_dict

        write_export(self.folder, flatten_dict(trained.params, sep="/"), trained.step, path)
        return load(path)

    def _lexicon(self, selection: Selection) -> tuple[Lexicon, str]:
        """For the reply metrics, with the text that it is from."""
        from vhred_jax.corpus.chunks import WordChunk
        from vhred_jax.corpus.lexicon import Lexicon

        if lexicon := self.folder.read_lexicon(self.record):
            return lexicon, "the training text"
        chunk = WordChunk.of(selection.records)
        lexicon = Lexicon.fit(dict(chunk.word_counts()), [chunk], least_count=1)
        return lexicon, "the scored dialogues, as the run has no lexicon"


def load(workdir: PathLike, checkpoint: str = "best") -> Run:
    """Open a run folder or an export, with its `best` or `latest` weights."""
    run = Run(workdir, checkpoint)
    run.folder.read_record()
    return run
