"""Feeding the compiled step: from a position in the data to one more update."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import serialization

from vhred_jax.batching.batches import Batch, BatchBuilder
from vhred_jax.batching.planner import Cursor, Planner
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import local_shards, replicated
from vhred_jax.devices.release import release
from vhred_jax.devices.runtime import device_memory
from vhred_jax.errors import UserError
from vhred_jax.model.dialogue import DialogueModel, Params
from vhred_jax.runs.checkpoints import PARAMS, TRAINING
from vhred_jax.runs.record import EarlierLength
from vhred_jax.training.progress import Progress
from vhred_jax.training.step import DeviceInput, StepInput, StepResult, compile_step, initial_state, stack_shards
from vhred_jax.training.stopping import Plan

_UNAVERAGED = "unaveraged"


class _Prepared(NamedTuple):
    batch: Batch
    grids: Any
    cursor_after: Cursor


class Stepper:
    """Owns the state on the devices, and advances `progress` with it."""

    def __init__(
        self,
        model: DialogueModel,
        corpus: TokenCorpus,
        arrays: dict[str, Any],
        progress: Progress,
        earlier_lengths: Sequence[EarlierLength] = (),
    ) -> None:
        """`arrays` are a checkpoint's, or just PARAMS for a new run."""
        self._config, self._progress = model.config, progress
        self.planner = Planner(model.view_of(corpus.shortened(self._config.max_turn_tokens)), self._config)
        self.plan = Plan(self._config, self.planner, earlier_lengths)
        self._builder = BatchBuilder(self.planner, self._config, jax.device_count(), local_shards())
        state = initial_state(model, arrays[PARAMS], self.planner.capacity.pieces)
        if TRAINING in arrays:
            stored = arrays[TRAINING]
            state = state._replace(
                adam=serialization.from_state_dict(state.adam, stored["adam"]),
                carried=stored["carried"],
                params=stored.get(_UNAVERAGED, state.params),
            )
        self._state = replicated(state)
        self._step = compile_step(model)
        self._next = self._prepare(progress.cursor)
        self._unbilled_seconds = 0.0

    @property
    def params(self) -> Params:
        """The model's weights: the average, where one is kept."""
        return self._state.average or self._state.params

    @property
    def share_done(self) -> float:
        return self.plan.share_done(self._progress.step, self._progress.decoded_tokens)

    def kl_weight(self, steps_done: int) -> float:
        return self.plan.kl_weight(steps_done)

    def arrays(self) -> dict[str, Any]:
        """A copy for a checkpoint: the next step reuses the state's own memory."""
        state = jax.tree.map(np.array, self._state)
        training = {"adam": serialization.to_state_dict(state.adam), "carried": state.carried}
        if state.average:
            return {PARAMS: state.average, TRAINING: training | {_UNAVERAGED: state.params}}
        return {PARAMS: state.params, TRAINING: training}

    def compile(self, started: float) -> int:
        """Compile the step and return the bytes that it needs on each device, which never grow.

        The first step is charged with the time since `started`.
        """
        usage = self._step.lower(self._state, *self._inputs(0)).compile().memory_analysis()
        self._unbilled_seconds = time.perf_counter() - started
        needed = usage.argument_size_in_bytes + usage.temp_size_in_bytes
        if needed > (available := device_memory()):
            raise self._too_large(f"it needs {needed / 1e9:.1f} GB, and a device has {available / 1e9:.1f} GB")
        return needed

    def advance(self, stop_signal: int) -> StepResult:
        started, current = time.perf_counter(), self._next
        given, own = self._inputs(stop_signal)
        try:
            self._state, pending = self._step(self._state, given, own)
            self._next = self._prepare(current.cursor_after)  # while the devices work
            result = jax.device_get(pending)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
                raise self._too_large("the device ran out of memory") from None
            raise
        seconds, self._unbilled_seconds = time.perf_counter() - started + self._unbilled_seconds, 0.0
        self._count(result, current, seconds)
        self._progress.learning_rate = float(given.learning_rate)
        return result

    def release(self) -> None:
        release(self._step)

    def _prepare(self, cursor: Cursor) -> _Prepared:
        pieces, after = self.planner.next_step(cursor)
        batch = self._builder.build(pieces)
        return _Prepared(batch, stack_shards(batch.shards), after)

    def _inputs(self, stop_signal: int) -> tuple[StepInput, DeviceInput]:
        config, progress, batch = self._config, self._progress, self._next.batch
        given = StepInput(
            batch.turns,
            np.uint32(config.seed),
            np.int32(progress.step),
            np.float32(self.plan.learning_rate(progress.step, progress.decoded_tokens, batch.decoded_tokens)),
            np.float32(self.kl_weight(progress.step)),
        )
        return given, DeviceInput(self._next.grids, np.full(len(batch.shards), stop_signal, np.int32))

    def _count(self, result: StepResult, done: _Prepared, seconds: float) -> None:
        progress, window, totals = self._progress, self._progress.window, result.totals
        progress.step += 1
        progress.cursor = done.cursor_after
        progress.tokens += int(totals.tokens)
        progress.decoded_tokens += done.batch.decoded_tokens
        progress.train_seconds += seconds
        window.all_tokens += int(totals.tokens)
        window.seconds += seconds
        if result.applied:
            progress.skipped_in_a_row = 0
            for name, total in totals._asdict().items():
                setattr(window, name, getattr(window, name) + total.item())
        else:
            progress.skipped_updates += 1
            progress.skipped_in_a_row += 1

    def _too_large(self, detail: str) -> UserError:
        config = self._config
        return UserError(
            f"A training step does not fit: {detail}. Raise --accumulate (now {config.accumulate}) for the same "
            f"update in less memory, or lower --batch_tokens (now {config.batch_tokens}) or the layer sizes."
        )
