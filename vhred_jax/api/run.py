"""A trained run, opened for use."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vhred_jax.api.process import start_jax
from vhred_jax.config import TUNINGS, Config, Decoding, Reading, Scoring
from vhred_jax.config.inference import chat_decoding
from vhred_jax.corpus.records import Given, checked_record
from vhred_jax.errors import UserError
from vhred_jax.parts.files import GivenParts, load_parts
from vhred_jax.parts.slots import LOSS_WEIGHTS

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from vhred_jax.arrays import Params
    from vhred_jax.batching.padding import PaddedBatch
    from vhred_jax.corpus.lexicon import Lexicon
    from vhred_jax.corpus.tokenizers import Tokenizer
    from vhred_jax.decoding.conversation import Conversation
    from vhred_jax.decoding.generate import Generated
    from vhred_jax.decoding.writer import Writer
    from vhred_jax.evaluation.estimates import Evaluation
    from vhred_jax.evaluation.per_reply import Latents, ReplyScore
    from vhred_jax.model.base import BaseModel
    from vhred_jax.runs.record import RunRecord
    from vhred_jax.runs.selection import Selection

PathLike = str | Path


class Run:
    """A run folder or its export, opened for use. Its files are read when first needed."""

    def __init__(
        self, workdir: PathLike, checkpoint: str = "best", parts: GivenParts = None, tuned_for: str = "auto"
    ) -> None:
        from vhred_jax.runs.export import open_run

        if checkpoint not in ("best", "latest"):
            raise UserError(f"--checkpoint={checkpoint} is not allowed: it must be one of best, latest.")
        if tuned_for not in TUNINGS:
            raise UserError(f"--tuned_for={tuned_for} is not allowed: it must be one of {', '.join(TUNINGS)}.")
        self.folder, self.checkpoint = open_run(workdir), checkpoint
        self._parts, self._tuned_for = parts, tuned_for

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

        return Writer(load_trained(self.folder.path, self.checkpoint, load_parts(self._parts), self._tuned_for))

    @property
    def model(self) -> BaseModel:
        """The Flax module, in float32: `model.apply({"params": run.params}, run.batch(dialogues), key)`."""
        return self.writer.trained.runner.model

    @property
    def params(self) -> Params:
        """The weights, as nested dicts of NumPy arrays."""
        return {name: each for name, each in self.writer.trained.params.items() if name != LOSS_WEIGHTS}

    @property
    def tokenizer(self) -> Tokenizer:
        return self.writer.trained.tokenizer

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """The values that each label can be given, commonest first. Empty for a run without `labels`."""
        return self.folder.read_fields(self.record).label_values

    def batch(self, dialogues: Iterable[Given], turns: int | None = None, length: int | None = None) -> PaddedBatch:
        """The dialogues as padded arrays. Fixed `turns` and `length` (in tokens) give every batch one shape."""
        from vhred_jax.batching.padding import pad_dialogues

        return pad_dialogues(self.writer.trained.tokenized(list(map(checked_record, dialogues))), turns, length)

    def reply(self, context: Given, decoding: Decoding = Decoding(), z: ArrayLike | None = None) -> str:
        """The next turn after these, under the latent `z` if that is given."""
        import numpy as np

        return next(self.generate([context], decoding, None if z is None else np.asarray(z)[None])).replies[0]

    def generate(
        self, contexts: Iterable[Given], decoding: Decoding = Decoding(), z: ArrayLike | None = None
    ) -> Iterator[Generated]:
        """The replies to each context, in order. `contexts` may be a stream of any length.

        `z` [contexts, latent_size] gives each context's latent, which is otherwise drawn.
        """
        writer = self.writer
        from vhred_jax.decoding.generate import generate

        return generate(writer, contexts, decoding, z)

    def chat(self, decoding: Decoding = chat_decoding(), background: Sequence[str] = ()) -> Conversation:
        """`background` is a persona or a document, for a run that was trained with them."""
        decoding.require_one_reply_to_a_context("a chat")
        writer = self.writer
        from vhred_jax.decoding.conversation import Conversation

        return Conversation(writer, decoding, background)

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
        from vhred_jax.evaluation.reply_metrics import WordData

        decoding.require_one_reply_to_a_context("evaluation")
        selection, word_data = self.select(selection) if isinstance(selection, str | Path) else selection, None
        if self.config.has_speakers and not selection.has_speakers:
            raise UserError(
                f"{self.folder} was trained with --speakers, and this selection has none: use its own select()."
            )
        if self.config.reads_background and not selection.has_background:
            raise UserError(f"{self.folder} reads background, and this selection has none: use its own select().")
        classifier = None
        if scoring.reply_metrics:
            classifier = self.folder.read_label_classifier(self.record)
            vectors = load_vectors(scoring.vectors) if scoring.vectors else None
            word_data = WordData.of(*self._lexicon(selection), vectors)
        writer = self.writer
        from vhred_jax.evaluation.evaluate import evaluate

        evaluation = evaluate(writer, selection, scoring, decoding, word_data, classifier)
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
        return load(path, parts=self._parts, tuned_for=self._tuned_for)

    def _lexicon(self, selection: Selection) -> tuple[Lexicon, str]:
        """For the reply metrics, with the text that it is from."""
        from vhred_jax.corpus.chunks import WordChunk
        from vhred_jax.corpus.lexicon import Lexicon

        if lexicon := self.folder.read_lexicon(self.record):
            return lexicon, "the training text"
        chunk = WordChunk.of(selection.records)
        lexicon = Lexicon.fit(dict(chunk.word_counts()), [chunk], least_count=1)
        return lexicon, "the scored dialogues, as the run has no lexicon"


def load(workdir: PathLike, checkpoint: str = "best", parts: GivenParts = None, tuned_for: str = "auto") -> Run:
    """Open a run folder or an export, with its `best` or `latest` weights.

    A run that was trained with its own cell, encoder or latent family needs those `parts`, or their file.
    """
    run = Run(workdir, checkpoint, parts, tuned_for)
    run.folder.read_record()
    return run
