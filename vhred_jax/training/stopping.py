"""When a run ends, at its planned length or early, and the schedules that follow from that length."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from vhred_jax.batching.planner import Planner
from vhred_jax.config import DEFAULT_EPOCHS, Config
from vhred_jax.errors import UserError
from vhred_jax.objective import schedules
from vhred_jax.runs.record import EarlierLength

_SHORTEST_INTERVAL, _USUAL_INTERVAL, _MOST_PER_EPOCH = 20, 500, 4


class _Length(NamedTuple):
    """Epochs are counted in tokens, since the number of steps in one depends on its shuffle."""

    steps: int  # 0 if it is counted in tokens
    tokens: float
    estimated_steps: int

    @classmethod
    def of(cls, steps: int, epochs: float, planner: Planner) -> "_Length":
        if steps:
            return cls(steps, 0, steps)
        epochs = epochs or DEFAULT_EPOCHS
        return cls(0, epochs * planner.epoch_tokens, math.ceil(epochs * planner.epoch_steps))

    def share_done(self, steps: int, decoded_tokens: int) -> float:
        return min(1.0, steps / self.steps if self.steps else decoded_tokens / self.tokens)


class Plan:
    """A run's length, which `vhred resume` may have changed along the way."""

    def __init__(self, config: Config, planner: Planner, earlier: Sequence[EarlierLength] = ()) -> None:
        self._config, self._final = config, _Length.of(config.steps, config.epochs, planner)
        self._earlier = {each.until_step: _Length.of(each.steps, each.epochs, planner) for each in earlier}
        self.earlier_lengths = earlier
        self._first = self._length_at(0)
        self.estimated_steps = self._final.estimated_steps
        if config.has_latent and (steps := self._first.estimated_steps) < 2 * config.kl_cycles:
            raise UserError(f"--kl_cycles={config.kl_cycles} is too many for a run of {steps} steps.")
        self.validate_every = config.validate_every or max(
            _SHORTEST_INTERVAL, min(planner.epoch_steps, _USUAL_INTERVAL), planner.epoch_steps // _MOST_PER_EPOCH
        )

    def share_done(self, steps: int, decoded_tokens: int) -> float:
        """From 0 to 1, of the length under which the last step was taken."""
        return self._length_at(steps).share_done(steps, decoded_tokens)

    def is_over(self, steps: int, decoded_tokens: int) -> bool:
        """Whether the length that the run has now is reached."""
        return self._final.share_done(steps, decoded_tokens) == 1

    def learning_rate(self, steps_done: int, decoded_tokens: int, step_tokens: int) -> float:
        """Of the next step. A constant rate is warmed up once. A falling one follows the length of the moment."""
        length = self._first if self._config.schedule == "constant" else self._length_at(steps_done + 1)
        before = length.share_done(steps_done, decoded_tokens)
        after = length.share_done(steps_done + 1, decoded_tokens + step_tokens)
        return schedules.learning_rate(self._config, before, after)

    def kl_weight(self, steps_done: int) -> float:
        """A longer run repeats no cycle and no autoencoder start."""
        return schedules.kl_weight(self._config, steps_done, self._first.estimated_steps)

    def _length_at(self, step: int) -> _Length:
        return next((length for until_step, length in self._earlier.items() if step <= until_step), self._final)


@dataclasses.dataclass
class EarlyStopping:
    """Follows the validation bound, in nats per token."""

    best_step: int | None = None
    best_cost: float | None = None
    previous_cost: float | None = None
    strikes: int = 0

    def record(self, step: int, cost: float, margin: float, is_excused: bool = False) -> None:
        if not math.isfinite(cost):
            self.strikes += 1
            return
        if self.best_cost is None or cost < self.best_cost:
            self.best_step, self.best_cost, self.strikes = step, cost, 0
        elif not margin or cost >= (1 + margin) * (self.previous_cost or 0):
            self.strikes += not is_excused
        self.previous_cost = cost
