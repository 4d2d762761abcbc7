"""When a run ends: at its planned length, or early."""

import dataclasses
import math

from vhred_jax.batching.planner import Planner
from vhred_jax.config import DEFAULT_EPOCHS, Config
from vhred_jax.errors import UserError

_SHORTEST_INTERVAL, _USUAL_INTERVAL, _MOST_PER_EPOCH = 20, 500, 4


class Plan:
    """A run's length. Epochs are counted in tokens, since the number of steps in one depends on its shuffle."""

    def __init__(self, config: Config, planner: Planner) -> None:
        self._steps, epochs = config.steps, config.epochs or DEFAULT_EPOCHS * (not config.steps)
        self._tokens = epochs * planner.epoch_tokens
        self.estimated_steps = max(self._steps, math.ceil(epochs * planner.epoch_steps))
        if config.has_latent and self.estimated_steps < 2 * config.kl_cycles:
            raise UserError(f"--kl_cycles={config.kl_cycles} is too many for a run of {self.estimated_steps} steps.")
        self.validate_every = config.validate_every or max(
            _SHORTEST_INTERVAL, min(planner.epoch_steps, _USUAL_INTERVAL), planner.epoch_steps // _MOST_PER_EPOCH
        )

    def share_done(self, steps: int, decoded_tokens: int) -> float:
        """From 0 to 1, where the run ends."""
        return min(1.0, steps / self._steps if self._steps else decoded_tokens / self._tokens)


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
