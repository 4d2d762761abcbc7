"""Starting, resuming and finishing a run."""

import contextlib
import dataclasses
import logging
import time
from pathlib import Path

import jax

from vhred_jax.config import Config, ModelConfig
from vhred_jax.corpus.overview import describe
from vhred_jax.corpus.prepared import Prepared
from vhred_jax.corpus.sources import located
from vhred_jax.corpus.tokenizers import TOKENIZERS
from vhred_jax.corpus.turn_fields import TurnFields
from vhred_jax.devices import heap, hosts
from vhred_jax.evaluation.sums import perplexity
from vhred_jax.parts.files import blaming_parts
from vhred_jax.parts.slots import Parts
from vhred_jax.parts.stored import StoredParts
from vhred_jax.runs.checkpoints import PARAMS
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.record import IN_MEMORY, EarlierLength, Request, RunRecord
from vhred_jax.training.extras import with_extras
from vhred_jax.training.loop import Loop
from vhred_jax.training.opening import Opening
from vhred_jax.training.overview import describe_extras, describe_tokens
from vhred_jax.training.part_checks import check_parts
from vhred_jax.training.progress import Progress
from vhred_jax.training.recorder import Recorder
from vhred_jax.training.signals import deferred_signals
from vhred_jax.training.state import require_room
from vhred_jax.training.step import Learner
from vhred_jax.training.stepper import Stepper
from vhred_jax.training.validation import Validator

log = logging.getLogger(__name__)


def train(
    config: Config,
    data: Prepared,
    workdir: str | Path,
    pause_at: int | None = None,
    *,
    parts: Parts | None = None,
    request: Request | None = None,
    may_change_length: bool = False,
    earlier_lengths: tuple[EarlierLength, ...] = (),
) -> Progress:
    """Train in `workdir`: from the beginning if it holds no run, or on from where the same run stopped.

    A new run stores `request`. With `earlier_lengths` it repeats one whose length was changed along the way.
    """
    if config.data != IN_MEMORY:
        config = dataclasses.replace(config, data=located(config.data))
    folder, parts = RunFolder(workdir), parts or Parts()
    config = dataclasses.replace(config, background=config.reads_background and data.has_background)
    fingerprints = data.fingerprints(*config.extras_read)
    _check_hosts_agree(config, parts, fingerprints)
    with blaming_parts(), contextlib.ExitStack() as held:
        check_parts(parts, config.only(ModelConfig))
        wanted = RunRecord(
            config, fingerprints, {}, "", {}, request or Request(), earlier_lengths, StoredParts.of(parts)
        )
        opening = Opening(wanted, parts, data, folder, may_change_length)
        start = hosts.from_primary(lambda: opening.open(held))
        record, progress = RunRecord.from_json(start["record"], str(folder)), Progress.from_json(start["progress"])
        config = dataclasses.replace(config, steps=record.config.steps, epochs=record.config.epochs)
        if progress.is_finished(record.earlier_lengths):
            log.info("The run in %s is already finished, and nothing was changed. %s", folder, _outcome(progress))
            return progress

        tokenizer = TOKENIZERS[config.tokenizer](start["tokenizer"])
        fields = TurnFields.of(start["speakers"], dict(start["labels"]))
        learner = Learner.of(config, tokenizer.size, parts, jax.device_count(), fields.label_sizes)
        require_room(learner)
        corpora, seen = data.tokenized(tokenizer), start["seen"]
        describe(data)
        describe_tokens(config, tokenizer, corpora, seen)
        corpora = {split: with_extras(each, data, split, config, fields, tokenizer) for split, each in corpora.items()}
        describe_extras(config, fields, corpora)
        began = time.perf_counter()  # first weights learn from the corpus, so their time counts as training
        arrays = start["arrays"] or hosts.from_primary(
            lambda: opening.initial_arrays(learner, tokenizer, fields, corpora["train"])
        )
        stepper = Stepper(config, learner, corpora.pop("train"), arrays, progress, record.earlier_lengths)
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
        hosts.from_primary(lambda: opening.commit(tokenizer, fields, stepper, progress))
        recorder = held.enter_context(contextlib.closing(Recorder(folder, progress)))
        validator = Validator(config, learner.model, corpora["validation"], seen) if len(seen) else None
        held.enter_context(heap.settled_for_steps(step_bytes))
        Loop(config, progress, stepper, validator, recorder, received_signal).run(pause_at)
    if progress.stop_reason:
        log.info("Finished the run in %s. %s", folder, _outcome(progress))
    return progress


def _check_hosts_agree(config: Config, parts: Parts, fingerprints: dict[str, str]) -> None:
    own = {f"--{name}": value for name, value in vars(config).items() if name != "data"}
    own["--parts"] = [str(StoredParts.of(parts)), sorted(parts.files.values())]
    first, *others = hosts.gather(own | {f"the {split} data": sha for split, sha in fingerprints.items()})
    for process, other in enumerate(others, 1):
        if differing := [name for name in first if first[name] != other[name]]:
            raise hosts.SharedError(f"Process {process} differs from process 0 in {', '.join(differing)}.")


def _outcome(progress: Progress) -> str:
    ending, stopping = f"It ended at step {progress.step}: {progress.stop_reason}.", progress.stopping
    if stopping.best_cost is None:
        return ending
    best = perplexity(stopping.best_cost)
    return f"{ending} Its best validation perplexity bound is {best:.2f}, at step {stopping.best_step}."
