"""The settings of reading a corpus."""

import dataclasses
from functools import partial

from vhred_jax.errors import UserError
from vhred_jax.settings import Settings, setting

FORMAT_NAMES = (
    "json",
    "markers",
    "table",
    "ubuntu",
    "cornell",
    "parlai",
    "convokit",
    "text",
    "script",
    "tabs",
    "parallel",
)

# Data is compared by content when a run resumes, so where it lies and how it is read may change.
_reading = partial(setting, group="Reading files", defines_run=False)


@dataclasses.dataclass(frozen=True)
class Reading(Settings):
    """What to say about a source where its content leaves a doubt."""

    format: str = _reading(
        "auto", "The files' format. auto tells it from the content.", choices=("auto", *FORMAT_NAMES)
    )
    encoding: str = _reading("", "The text encoding, such as cp1250. By default it is told from the content.")
    text_column: str = _reading(
        "", "The column or key of the messages or turns; or several in order, such as question,answer."
    )
    dialogue_column: str = _reading(
        "", "The columns that together say which dialogue a message belongs to; or `file`, for one conversation."
    )
    speaker_column: str = _reading("", "The column or key that says who speaks; or `none`.")
    order_column: str = _reading("", "The turn number or time to sort by, such as date,time; or `none`.")
    parent_column: str = _reading("", "The column or key with the id of the message replied to; or `none`.")
    split_column: str = _reading("", "The column or key that says train, validation or test; or `none`.")
    pause_minutes: int = _reading(
        180, "A long log is cut into dialogues at pauses longer than this. 0 never cuts.", at_least=0
    )
    labels: str = _reading("", "The per-turn fields to read as labels, such as act,emotion.", defines_run=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if ":" in self.labels:
            raise UserError(f"--labels takes the names of fields. To steer replies, give --label={self.labels}.")

    @property
    def label_names(self) -> list[str]:
        return list(dict.fromkeys(name.strip() for name in self.labels.split(",") if name.strip()))
