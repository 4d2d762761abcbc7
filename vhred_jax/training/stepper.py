"""Feeding the compiled step: from a position in the data to one more update."""

import collections
import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from vhred_jax.arrays import Params, PyTree
from vhred_jax.batching.planner import Cursor, Planner
from vhred_jax.batching.steps import StepBuilder
from vhred_jax.config import BatchConfig, Config
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import Bundle, Program, own_shards, replicated, sharded, stack, tuning_for
from vhred_jax.devices.runtime import compiler_options, device_memory
from vhred_jax.errors import UserError
from vhred_jax.runs.record import EarlierLength
from vhred_jax.training.progress import Progress
from vhred_jax.training.state import restored_state, stored_arrays
from vhred_jax.training.step import Learner, StepInput, StepResult
from vhred_jax.training.stopping import Plan


class Position(NamedTuple):
    """Where a run stands after some steps."""

    step: int
    decoded_tokens: int
    cursor: Cursor


class _Sent(NamedTuple):
    result: StepResult  # still being computed
    after: Position
    learning_rate: float


class Feed:
    """Makes each step's input for this process's devices."""

    def __init__(
        self,
        config: Config,
        learner: Learner,
        corpus: TokenCorpus,
        shards: Sequence[int],
        earlier_lengths: Sequence[EarlierLength] = (),
    ) -> None:
        corpus, model, accumulate = corpus.shortened(config.max_turn_tokens), learner.model, config.accumulate
        if config.decodes_first_turn:
            corpus = corpus.with_openings()
        self._config, self.planner = config, Planner(corpus, config.only(BatchConfig), config.seed)
        self.plan = Plan(config, self.planner, earlier_lengths)
        own_parts = {shard * accumulate + part for shard in shards for part in range(accumulate)}
        parts, whole_turns = learner.devices * accumulate, model.parts.encoder is not None
        self._builder = StepBuilder(
            self.planner, model.config, tuning_for(config.tuned_for), parts, own_parts, whole_turns
        )

    def inputs(self, before: Position, stop_signal: int = 0) -> tuple[list[StepInput], Position]:
        """The next step's, for each device, and the position after it."""
        pieces, cursor = self.planner.next_step(before.cursor)
        step, accumulate = self._builder.build(pieces), self._config.accumulate
        scalars = (
            np.array(self._config.seed, np.uint32),
            np.array(before.step, np.int32),
            np.array(self.plan.learning_rate(before.step, before.decoded_tokens, step.decoded_tokens), np.float32),
            np.array(self.plan.kl_weight(before.step), np.float32),
            np.array(stop_signal, np.int32),
        )
        by_device = (step.parts[start : start + accumulate] for start in range(0, len(step.parts), accumulate))
        inputs = [StepInput(_stacked(parts), step.routing, *scalars) for parts in by_device]
        return inputs, Position(before.step + 1, before.decoded_tokens + step.decoded_tokens, cursor)


class Stepper:
    """Owns the state on the devices. A step is sent before the last one's result is received, and then counted."""

    def __init__(
        self,
        config: Config,
        learner: Learner,
        corpus: TokenCorpus,
        arrays: dict[str, PyTree],
        progress: Progress,
        earlier_lengths: Sequence[EarlierLength] = (),
    ) -> None:
        """`arrays` are a checkpoint's, or just its weights for a new run."""
        self._config, self._progress, self._devices = config, progress, jax.devices()
        self._feed = Feed(config, learner, corpus, own_shards(self._devices), earlier_lengths)
        self.planner, self.plan = self._feed.planner, self._feed.plan
        self.compiler_options = compiler_options(config.deterministic)
        self._program = Program(learner.step, self._devices, config.precision, self.compiler_options, is_step=True)
        with self._advice_if_out_of_memory():
            self._state = replicated(restored_state(learner, arrays, self.planner.capacity.pieces), self._devices)
        self.sent = Position(progress.step, progress.decoded_tokens, progress.cursor)
        self._in_flight: collections.deque[_Sent] = collections.deque()
        self._unbilled_seconds, self._billed_until = 0.0, 0.0

    @property
    def params(self) -> Params:
        """The model's weights, on this process's first device: the average, where one is kept."""
        return jax.tree.map(lambda each: each.addressable_data(0), self._state.average or self._state.params)

    @property
    def share_done(self) -> float:
        return self.plan.share_done(self._progress.step, self._progress.decoded_tokens)

    @property
    def in_flight(self) -> int:
        return len(self._in_flight)

    def arrays(self) -> dict[str, PyTree]:
        """A copy for a checkpoint: the next step reuses the state's own memory."""
        return stored_arrays(jax.tree.map(np.array, self._state))

    def compile(self, started: float) -> int:
        """Compile the step and return the bytes that it needs on each device.

        The first step is charged with the time since `started`.
        """
        with self._advice_if_out_of_memory():  # a TPU runs out while compiling
            shards = self._on_devices(self._feed.inputs(self.sent)[0])
            usage: PyTree = self._program.compiled(self._state, shards).memory_analysis()
        self._unbilled_seconds = time.perf_counter() - started
        needed = usage.argument_size_in_bytes + usage.temp_size_in_bytes
        if needed > (available := device_memory()):
            raise self._too_large(f"it needs {needed / 1e9:.1f} GB, and a device has {available / 1e9:.1f} GB")
        return needed

    def send(self, stop_signal: int) -> None:
        if not self._in_flight:
            self._billed_until = time.perf_counter()
        inputs, self.sent = self._feed.inputs(self.sent, stop_signal)
        with self._advice_if_out_of_memory():
            if self._devices[0].platform == "cpu":  # where a step that waits in the queue already takes its workspace
                jax.block_until_ready([each.result for each in self._in_flight])
            self._state, result = self._program(self._state, self._on_devices(inputs))
        self._in_flight.append(_Sent(result, self.sent, float(inputs[0].learning_rate)))

    def receive(self) -> StepResult:
        """Wait for the oldest step that was sent, and advance `progress` by it."""
        pending, after, learning_rate = self._in_flight.popleft()
        with self._advice_if_out_of_memory():
            result = jax.device_get(pending)
        now, progress, window, totals = time.perf_counter(), self._progress, self._progress.window, result.totals
        seconds = now - self._billed_until + self._unbilled_seconds
        self._billed_until, self._unbilled_seconds = now, 0.0
        progress.step, progress.decoded_tokens, progress.cursor = after
        progress.learning_rate = learning_rate
        progress.tokens += int(totals.tokens)
        progress.train_seconds += seconds
        window.all_tokens += int(totals.tokens)
        window.seconds += seconds
        if result.applied:
            progress.skipped_in_a_row = 0
            for name, total in totals._asdict().items():
                setattr(window, name, getattr(window, name) + total.item())
            for name, value in result.own_losses.items():
                window.own_losses[name] = window.own_losses.get(name, 0.0) + float(value) * int(totals.tokens)
        else:
            progress.skipped_updates += 1
            progress.skipped_in_a_row += 1
        return result

    def _on_devices(self, inputs: list[StepInput]) -> Bundle:
        return sharded(list(map(Bundle.of, inputs)), self._devices)

    @contextlib.contextmanager
    def _advice_if_out_of_memory(self) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
                raise self._too_large("the device ran out of memory") from None
            raise

    def _too_large(self, detail: str) -> UserError:
        config = self._config
        return UserError(
            f"A training step does not fit: {detail}. Raise --accumulate (now {config.accumulate}) for the same "
            f"update in less memory, or lower --batch_tokens (now {config.batch_tokens}) or the layer sizes."
        )


def _stacked(trees: Sequence[PyTree]) -> PyTree:
    return stack(trees) if len(trees) > 1 else jax.tree.map(lambda each: each[None], trees[0])
