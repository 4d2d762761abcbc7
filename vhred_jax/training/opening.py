"""The primary's work before the first step: making the run, or finding where it stopped."""

import contextlib
import dataclasses
import logging
from typing import Any

import numpy as np

from vhred_jax.corpus.duplicates import DialogueHashes, seen_in
from vhred_jax.corpus.prepared import Prepared
from vhred_jax.corpus.tokenizers import Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.corpus.turn_fields import TurnFields
from vhred_jax.corpus.vectors import with_vectors
from vhred_jax.devices.runtime import environment
from vhred_jax.errors import UserError
from vhred_jax.model.build import build_model
from vhred_jax.parts.slots import Parts
from vhred_jax.runs.checkpoints import PARAMS, TRAINING, Checkpoint, Checkpoints, DamagedCheckpointError, digest
from vhred_jax.runs.folder import DONOR_HASHES, RunFolder, first_files
from vhred_jax.runs.record import IF_READ_DIFFERENTLY, RunRecord
from vhred_jax.runs.trained import check_fit
from vhred_jax.training.extras import fit_fields
from vhred_jax.training.first_weights import first_weights
from vhred_jax.training.progress import Progress
from vhred_jax.training.step import Learner
from vhred_jax.training.stepper import Stepper
from vhred_jax.training.warm_start import Donor, open_donor, warm_start

log = logging.getLogger(__name__)


class Opening:
    def __init__(
        self, wanted: RunRecord, parts: Parts, data: Prepared, folder: RunFolder, may_change_length: bool
    ) -> None:
        """`wanted` describes the run that was asked for, without the hashes that only making it gives."""
        self._wanted, self._config, self._data, self._folder = wanted, wanted.config, data, folder
        self._parts, self._may_change_length = parts, may_change_length
        self._file_mode = data.file_mode
        self._donor: Donor | None = None
        self._new_length: RunRecord | None = None  # not yet stored

    def open(self, held: contextlib.ExitStack) -> dict[str, Any]:
        """Lock the folder, and return what to start from. A new run has no arrays yet."""
        config = self._config
        if config.init_from and not self._folder.holds_run():
            self._donor = open_donor(config, self._parts)
            self._file_mode &= self._donor.file_mode
        held.enter_context(self._folder.locked(self._file_mode))
        if self._folder.holds_run():
            return self._resume()
        if self._donor:
            tokenizer, donor_hashes = self._donor.trained.tokenizer, self._donor.seen_hashes
        else:
            tokenizer, donor_hashes = self._data.fit_tokenizer(config.tokenizer, config.vocabulary_size), None
        return self._start(self._wanted, tokenizer, fit_fields(config, self._data), donor_hashes, None)

    def initial_arrays(
        self, learner: Learner, tokenizer: Tokenizer, fields: TurnFields, corpus: TokenCorpus
    ) -> dict[str, Any]:
        params = first_weights(learner, self._config.seed, corpus)
        if self._config.vectors:
            counts = corpus.token_counts(learner.model.vocabulary_size)
            params["embedding"] = with_vectors(params["embedding"], self._config.vectors, tokenizer, counts)
        return {PARAMS: warm_start(params, self._config, fields, self._donor) if self._donor else params}

    def commit(self, tokenizer: Tokenizer, fields: TurnFields, stepper: Stepper, progress: Progress) -> None:
        """Write only when the step has compiled, so that a run which cannot start does not claim the folder."""
        if not self._folder.holds_run():
            self._create(tokenizer, fields, stepper)
            return
        if self._new_length:
            if stepper.plan.is_over(progress.step, progress.decoded_tokens):
                epochs = progress.decoded_tokens / stepper.planner.epoch_tokens
                raise UserError(
                    f"{self._folder} has already done {progress.step} steps, or {epochs:.2f} epochs. --steps and "
                    "--epochs give the length of the whole run: ask for more."
                )
            self._folder.write_record(self._new_length)
            is_constant = self._config.schedule == "constant"
            log.info(
                "The run has a new length. Its learning rate %s.",
                "stays constant" if is_constant else "is from here on that of a run planned at this length",
            )
        self._folder.restrict(self._file_mode)

    def _create(self, tokenizer: Tokenizer, fields: TurnFields, stepper: Stepper) -> None:
        arrays = stepper.arrays()
        self._folder.check_usable()
        self._folder.restrict(self._file_mode)  # such as an empty checkpoints/ that the user made
        checkpoints = Checkpoints(self._folder.checkpoints, self._file_mode)
        checkpoints.save(Checkpoint(0, arrays, Progress().to_json()), keep=())
        try:
            checkpoints.load(0, [PARAMS])
        except DamagedCheckpointError as damage:
            raise UserError(f"The first checkpoint does not read back: {damage} Choose another --workdir.") from None
        record = dataclasses.replace(
            self._wanted,
            initial_parameters_sha256=digest(arrays[PARAMS]),
            environment=environment(stepper.compiler_options),
        )
        files = first_files(
            self._config, tokenizer, fields, self._data, self._donor.seen_hashes if self._donor else None
        )
        self._folder.create(record, files, self._file_mode)
        self._donor = None  # frees its weights

    def _resume(self) -> dict[str, Any]:
        folder, config = self._folder, self._config
        record, checkpoints = folder.read_record(), Checkpoints(folder.checkpoints)
        self._require_same_run(record)
        tokenizer, newest = folder.read_tokenizer(record), checkpoints.load_newest_sound([PARAMS, TRAINING])
        fields = folder.read_fields(record)
        check_fit(build_model(config, tokenizer.size, self._parts, fields.label_sizes), newest.arrays[PARAMS], folder)
        if self._may_change_length and (config.steps, config.epochs) != (record.config.steps, record.config.epochs):
            record = self._new_length = record.with_length(config.steps, config.epochs, newest.step)
        if not Progress.from_json(newest.progress).is_finished(record.earlier_lengths):
            checkpoints.set_aside_after(newest.step)
            log.info("Resuming from step %d.", newest.step)
        donor_hashes = folder.read_hashes(record, DONOR_HASHES)
        return self._start(record, tokenizer, fields, donor_hashes, newest)

    def _require_same_run(self, record: RunRecord) -> None:
        settings, data = record.changed_settings(self._config), record.changed_data(self._wanted.data_sha256)
        if record.parts.named != self._wanted.parts.named:
            settings["parts"] = f"--parts were {record.parts} and are now {self._wanted.parts}"
        others = {name: change for name, change in settings.items() if name not in ("steps", "epochs")}
        if self._may_change_length or record.has_had_length_of(self._config):
            settings = others
        if others or data:
            remedy = f"Choose a new --workdir, and add --init_from={self._folder} to train on from this one's weights."
        else:
            remedy = f"To change its length, run `vhred resume --workdir={self._folder}` with --steps or --epochs."
        if data and not settings and record.is_from_another_release:
            remedy += f" {IF_READ_DIFFERENTLY}"
        if changes := [*settings.values(), *data]:
            raise UserError(f"{self._folder} holds another run: {'; '.join(changes)}. {remedy}")

    def _start(
        self,
        record: RunRecord,
        tokenizer: Tokenizer,
        fields: TurnFields,
        donor_hashes: DialogueHashes | None,
        saved: Checkpoint | None,
    ) -> dict[str, Any]:
        """In the plain types that pass between hosts."""
        seen: np.ndarray = self._data.seen("validation")
        if donor_hashes is not None and len(seen):
            seen = seen | seen_in(
                donor_hashes, DialogueHashes.of([each.turns for each in self._data.records("validation")])
            )
        return {
            "record": record.to_json(),
            "tokenizer": tokenizer.to_bytes(),
            "speakers": list(fields.speakers.names),
            "labels": [[name, list(values)] for name, values in fields.label_values.items()],
            "seen": seen,
            "progress": saved.progress if saved else Progress().to_json(),
            "arrays": saved.arrays if saved else None,
        }
