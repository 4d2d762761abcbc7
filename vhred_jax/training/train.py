"""Starting, resuming and finishing a run."""

import contextlib
import dataclasses
import itertools
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from vhred_jax.config import Config
from vhred_jax.corpus.overview import describe
from vhred_jax.corpus.prepared import Prepared
from vhred_jax.corpus.sources import located
from vhred_jax.corpus.speakers import FEWEST_TURNS, Cast
from vhred_jax.corpus.tokenizers import TOKENIZERS, Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.corpus.vectors import with_vectors
from vhred_jax.devices import heap, hosts
from vhred_jax.devices.runtime import environment
from vhred_jax.errors import UserError
from vhred_jax.evaluation.sums import perplexity
from vhred_jax.model.dialogue import model_for
from vhred_jax.runs.checkpoints import PARAMS, TRAINING, Checkpoint, Checkpoints, digest
from vhred_jax.runs.folder import RunFolder, RunRecord
from vhred_jax.runs.trained import TrainedModel, check_fit
from vhred_jax.training.first_weights import initial_params
from vhred_jax.training.loop import Loop
from vhred_jax.training.overview import describe_speakers, describe_tokens
from vhred_jax.training.progress import Progress
from vhred_jax.training.recorder import Recorder
from vhred_jax.training.signals import deferred_signals
from vhred_jax.training.stepper import Stepper
from vhred_jax.training.validation import Validator
from vhred_jax.training.warm_start import open_donor, warm_start

log = logging.getLogger(__name__)


def train(config: Config, data: Prepared, workdir: str | Path, pause_at: int | None = None) -> Progress:
    """Train in `workdir`: from the beginning if it holds no run, or on from where the same run stopped."""
    config = dataclasses.replace(config, data=located(config.data))
    folder = RunFolder(workdir)
    fingerprints = data.fingerprints(config.has_speakers)
    _check_hosts_agree(config, fingerprints)
    with contextlib.ExitStack() as held:
        # JAX keeps every program, and some dozens of runs in one process would use up its memory mappings.
        held.callback(jax.clear_caches)
        opening = _Opening(config, data, fingerprints, folder)
        start = hosts.from_primary(lambda: opening.open(held))
        progress = Progress.from_json(start["progress"])
        if progress.stop_reason:
            log.info("The run in %s is already finished, and nothing was changed. %s", folder, _outcome(progress))
            return progress

        tokenizer = TOKENIZERS[config.tokenizer](start["tokenizer"])
        model, corpora, seen = model_for(config, tokenizer.size), data.tokenized(tokenizer), data.seen("validation")
        describe(data)
        describe_tokens(config, tokenizer, corpora, seen)
        if (cast := Cast(tuple(start["speakers"]))).names:
            corpora = {split: each.spoken_by(cast.numbers(_speakers(data, split))) for split, each in corpora.items()}
            describe_speakers(cast, corpora)
        began = time.perf_counter()  # first weights learn from the corpus, so their time counts as training
        arrays = start["arrays"] or hosts.from_primary(
            lambda: opening.initial_arrays(tokenizer, cast, corpora["train"])
        )
        stepper = Stepper(model, corpora.pop("train"), arrays, progress)
        step_bytes = stepper.compile(began)
        log.info(
            "Training %s (%s parameters) on %d x %s for about %s steps. A step needs %.2f GB.",
            config.model,
            f"{sum(each.size for each in jax.tree.leaves(arrays[PARAMS])):,}",
            jax.device_count(),
            jax.devices()[0].device_kind,
            f"{stepper.plan.estimated_steps:,}",
            step_bytes / 1e9,
        )
        del start, arrays  # the devices have their own copy
        heap.release_freed_memory()

        received_signal = held.enter_context(deferred_signals())
        hosts.from_primary(lambda: opening.create_if_new(tokenizer, cast, stepper))
        recorder = held.enter_context(contextlib.closing(Recorder(folder, progress)))
        validator = Validator(model, corpora["validation"], seen) if len(seen) else None
        held.enter_context(heap.settled_for_steps(step_bytes))
        Loop(config, progress, stepper, validator, recorder, received_signal).run(pause_at)
    if progress.stop_reason:
        log.info("Finished the run in %s. %s", folder, _outcome(progress))
    return progress


@dataclasses.dataclass
class _Opening:
    """The primary's work before the first step."""

    config: Config
    data: Prepared
    fingerprints: dict[str, str]
    folder: RunFolder
    donor: TrainedModel | None = None

    def open(self, held: contextlib.ExitStack) -> dict[str, Any]:
        """Lock the folder, and return what to start from. A new run has no arrays yet."""
        config = self.config
        held.enter_context(self.folder.locked())
        if self.folder.holds_run():
            return self._resume()
        if config.init_from:
            self.donor = open_donor(config)
            tokenizer = self.donor.tokenizer
        else:
            tokenizer = self.data.fit_tokenizer(config.tokenizer, config.vocabulary_size)
        return _start(tokenizer, self._cast(), Progress().to_json(), None)

    def initial_arrays(self, tokenizer: Tokenizer, cast: Cast, corpus: TokenCorpus) -> dict[str, Any]:
        model = model_for(self.config, tokenizer.size)
        params = initial_params(model, corpus)
        if self.config.vectors:
            counts = corpus.token_counts(model.vocabulary_size)
            params["embedding"] = with_vectors(params["embedding"], self.config.vectors, tokenizer, counts)
        return {PARAMS: warm_start(params, self.config, cast, self.donor) if self.donor else params}

    def create_if_new(self, tokenizer: Tokenizer, cast: Cast, stepper: Stepper) -> None:
        """Only now, so that a run which cannot start does not claim the folder for its settings."""
        if self.folder.holds_run():
            return
        arrays = stepper.arrays()
        files = self.folder.write_inputs(tokenizer, cast, self.data)
        Checkpoints(self.folder.checkpoints).save(Checkpoint(0, arrays, Progress().to_json()), keep=())
        self.folder.write_record(
            RunRecord(self.config, self.fingerprints, files, digest(arrays[PARAMS]), environment())
        )

    def _resume(self) -> dict[str, Any]:
        record, checkpoints = self.folder.read_record(), Checkpoints(self.folder.checkpoints)
        if changes := record.changed_settings(self.config) + record.changed_data(self.fingerprints):
            raise UserError(
                f"{self.folder} holds another run: {'; '.join(changes)}. Choose a new --workdir, and add "
                f"--init_from={self.folder} to train on from this one's weights."
            )
        tokenizer, newest = self.folder.read_tokenizer(record), checkpoints.load_newest_sound([PARAMS, TRAINING])
        check_fit(model_for(self.config, tokenizer.size), newest.arrays[PARAMS], self.folder)
        if not newest.progress["stop_reason"]:
            checkpoints.set_aside_after(newest.step)
            log.info("Resuming from step %d.", newest.step)
        return _start(tokenizer, self.folder.read_cast(record), newest.progress, newest.arrays)

    def _cast(self) -> Cast:
        if not self.config.has_speakers:
            return Cast()
        if not (cast := Cast.fit(_speakers(self.data, "train"), self.config.speakers)).names:
            raise UserError(
                f"--speakers={self.config.speakers} needs a corpus that says who speaks, and {self.data.source.name} "
                f"names nobody with {FEWEST_TURNS} training turns. Drop it, or name a table's --speaker_column."
            )
        return cast


def _start(tokenizer: Tokenizer, cast: Cast, progress: dict[str, Any], arrays: Any) -> dict[str, Any]:
    """In the plain types that pass between hosts."""
    return {"tokenizer": tokenizer.to_bytes(), "speakers": list(cast.names), "progress": progress, "arrays": arrays}


def _speakers(data: Prepared, split: str) -> Iterator[str]:
    return itertools.chain.from_iterable(data.speakers(split))


def _check_hosts_agree(config: Config, fingerprints: dict[str, str]) -> None:
    own = {f"--{name}": value for name, value in vars(config).items() if name != "data"}
    first, *others = hosts.gather(own | {f"the {split} data": sha for split, sha in fingerprints.items()})
    for process, other in enumerate(others, 1):
        if differing := [name for name in first if first[name] != other[name]]:
            raise UserError(f"Process {process} differs from process 0 in {', '.join(differing)}.")


def _outcome(progress: Progress) -> str:
    ending, stopping = f"It ended at step {progress.step}: {progress.stop_reason}.", progress.stopping
    if stopping.best_cost is None:
        return ending
    best = perplexity(stopping.best_cost)
    return f"{ending} Its best validation perplexity bound is {best:.2f}, at step {stopping.best_step}."
