"""What a command is, and the flags that several commands share."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from vhred_jax.api.run import Run, load
from vhred_jax.cli.flags import Given
from vhred_jax.config import SPLITS, TUNED_FOR_HELP, TUNINGS, PartFiles
from vhred_jax.errors import UserError
from vhred_jax.settings import Settings, setting

run_setting = partial(setting, group="Run")
data_setting = partial(setting, group="Data")
output_setting = partial(setting, group="Output")
SPLIT_CHOICES = (*SPLITS, "all")


class Command(NamedTuple):
    run: Callable[[Given], int]
    flags: tuple[type[Settings], ...]


@dataclasses.dataclass(frozen=True)
class StoredRunOptions(PartFiles):
    workdir: str = run_setting("", "The run folder. Required.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.workdir:
            raise UserError("--workdir is required: name the folder of a run.")


@dataclasses.dataclass(frozen=True)
class TrainedOptions(StoredRunOptions):
    workdir: str = run_setting("", "The run folder, or a zip from `vhred export`. Required.")
    checkpoint: str = run_setting(
        "best", "The weights with the best validation, or the last.", choices=("best", "latest")
    )
    tuned_for: str = run_setting("auto", TUNED_FOR_HELP, choices=TUNINGS)

    def open(self) -> Run:
        return load(self.workdir, self.checkpoint, self.parts, self.tuned_for)


@dataclasses.dataclass(frozen=True)
class PrintOptions(Settings):
    json: bool = output_setting(False, "Print one JSON object instead of a table.")
