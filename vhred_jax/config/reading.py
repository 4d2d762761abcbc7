"""The settings of reading a corpus."""

import dataclasses
from functools import partial

from vhred_jax.settings import Settings, setting

FORMAT_NAMES = ("json", "markers", "table", "ubuntu", "cornell", "parlai", "convokit", "text")

# Data is compared by content when a run resumes, so where it lies and how it is read may change.
_reading = partial(setting, group="Reading files", defines_run=False)


@dataclasses.dataclass(frozen=True)
class Reading(Settings):
    """What to say about a source where its content leaves a doubt."""

    format: str = _reading(
        "auto", "The files' format. auto tells it from the content.", choices=("auto", *FORMAT_NAMES)
    )
    encoding: str = _reading("", "The text encoding, if not UTF-8, UTF-16 or Windows-1252.")
    text_column: str = _reading("", "A table's column of messages; in JSON or TFDS, the key that lists the turns.")
    dialogue_column: str = _reading("", "A table's column that says which dialogue a message belongs to.")
    speaker_column: str = _reading("", "A table's column that says who speaks.")
    order_column: str = _reading("", "A table's column of numbers or ISO times by which to sort each dialogue.")
