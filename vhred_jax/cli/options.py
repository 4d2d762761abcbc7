"""The flags that say where a command reads and writes."""

import dataclasses
from functools import partial

from vhred_jax.config import BUILT_IN_CORPUS, SOURCE_HELP, SPLITS
from vhred_jax.errors import UserError
from vhred_jax.presets import PRESETS
from vhred_jax.settings import Settings, setting

_run = partial(setting, group="Run")
_data = partial(setting, group="Data")
_SPLIT_CHOICES = (*SPLITS, "all")


@dataclasses.dataclass(frozen=True)
class TrainOptions(Settings):
    workdir: str = _run("runs/vhred", "The run folder. The same command on the same folder resumes.")
    preset: str = _run("default", "The settings to start from. Other flags change them.", choices=tuple(PRESETS))

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.workdir:
            raise UserError("--workdir is empty: name a folder for the run.")


@dataclasses.dataclass(frozen=True)
class StoredRunOptions(Settings):
    workdir: str = _run("", "The run folder. Required.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.workdir:
            raise UserError("--workdir is required: name the folder of a run.")


@dataclasses.dataclass(frozen=True)
class ResumeOptions(StoredRunOptions):
    data: str = _data("", "Where the training data is now, if it has moved.")


@dataclasses.dataclass(frozen=True)
class ReproduceOptions(ResumeOptions):
    steps: int = _run(0, "Rerun only this many steps; 0 for all.", at_least=0)
    tolerance: float = _run(0.0, "The relative difference that still counts as a match.", at_least=0)


@dataclasses.dataclass(frozen=True)
class _TrainedOptions(StoredRunOptions):
    checkpoint: str = _run("best", "The weights with the best validation, or the last.", choices=("best", "latest"))


@dataclasses.dataclass(frozen=True)
class EvaluateOptions(_TrainedOptions):
    data: str = _data("", "What to score; by default the run's own data.")
    split: str = _data(
        "",
        "By default test, but all of a source without splits that the run was not trained on.",
        choices=_SPLIT_CHOICES,
    )
    json: bool = setting(False, "Print one JSON object instead of a table.", "Output")


@dataclasses.dataclass(frozen=True)
class GenerateOptions(_TrainedOptions):
    input: str = _data("", "The contexts: each dialogue of it gets replies. Required.")
    split: str = _data("", "By default all of a source without splits, or else its test split.", choices=_SPLIT_CHOICES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.input:
            raise UserError('--input is required: name a file of contexts, each like {"turns": ["hi"]}.')


@dataclasses.dataclass(frozen=True)
class ConvertOptions(Settings):
    data: str = _data(BUILT_IN_CORPUS, SOURCE_HELP)
    out: str = setting(
        "", "FILE.jsonl for one file, a folder for split files, or tfds:NAME. By default, standard output.", "Output"
    )
