"""The loop's own state. It is stored with every checkpoint, so a resumed run goes on as if never stopped."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from vhred_jax.batching.planner import Cursor
from vhred_jax.runs.record import EarlierLength
from vhred_jax.training.stopping import EarlyStopping


@dataclasses.dataclass
class Window:
    """Sums over the steps since the last line of metrics.jsonl. Costs are in nats."""

    loss: float = 0.0
    reconstruction: float = 0.0
    kl: float = 0.0
    tokens: int = 0  # of the updates that were applied, like the costs and turns
    turns: int = 0
    all_tokens: int = 0
    seconds: float = 0.0
    own_losses: dict[str, float] = dataclasses.field(default_factory=dict)  # of a user's loss terms


@dataclasses.dataclass
class Progress:
    step: int = 0
    reviewed_step: int = 0  # behind `step` only if a signal cut its validation short
    tokens: int = 0  # scored
    decoded_tokens: int = 0  # the same, but for a language model's unscored first turns
    train_seconds: float = 0.0
    learning_rate: float = 0.0  # of the last step
    skipped_updates: int = 0
    skipped_in_a_row: int = 0
    stop_reason: str = ""  # set once the run is finished
    cursor: Cursor = dataclasses.field(default_factory=Cursor)
    window: Window = dataclasses.field(default_factory=Window)
    stopping: EarlyStopping = dataclasses.field(default_factory=EarlyStopping)

    def is_finished(self, earlier_lengths: Sequence[EarlierLength]) -> bool:
        """A run that has stopped goes on if it was given a new length since."""
        return bool(self.stop_reason) and all(each.until_step < self.step for each in earlier_lengths)

    def to_json(self) -> dict[str, Any]:
        stored = dataclasses.asdict(self)
        stored["cursor"]["unfinished"] = [list(each) for each in self.cursor.unfinished]
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Progress":
        cursor = Cursor(**stored["cursor"] | {"unfinished": tuple(map(tuple, stored["cursor"]["unfinished"]))})
        parts: dict[str, Any] = {
            "cursor": cursor,
            "window": Window(**stored["window"]),
            "stopping": EarlyStopping(**stored["stopping"]),
        }
        return cls(**stored | parts)
