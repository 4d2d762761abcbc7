"""The flags that say where a command reads and writes."""

import dataclasses
from functools import partial

from vhred_jax.config import BUILT_IN_CORPUS, SOURCE_HELP, SPLITS, VECTORS_HELP
from vhred_jax.errors import UserError
from vhred_jax.presets import PRESETS
from vhred_jax.settings import Settings, setting

_run = partial(setting, group="Run")
_data = partial(setting, group="Data")
_output = partial(setting, group="Output")
_SPLIT_CHOICES = (*SPLITS, "all")


@dataclasses.dataclass(frozen=True)
class TrainOptions(Settings):
    workdir: str = _run("runs/vhred", "The run folder. The same command on the same folder resumes.")
    preset: str = _run(
        "default",
        "The settings to start from; other flags change them. `default` is the defaults below, with layers, length and "
        "regularisation adapted to the size of the corpus.",
        choices=tuple(PRESETS),
    )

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
class TrainedOptions(StoredRunOptions):
    checkpoint: str = _run("best", "The weights with the best validation, or the last.", choices=("best", "latest"))


@dataclasses.dataclass(frozen=True)
class EvaluateOptions(TrainedOptions):
    data: str = _data("", "What to score; by default the run's own data.")
    split: str = _data(
        "",
        "By default test, but all of a source without splits that the run was not trained on.",
        choices=_SPLIT_CHOICES,
    )


@dataclasses.dataclass(frozen=True)
class CompareOptions(EvaluateOptions):
    workdir: str = _run("", "Run folders, parted by commas. The others are tested against the first. Required.")


@dataclasses.dataclass(frozen=True)
class ReportOptions(CompareOptions):
    out: str = _output("report.html", "Files, parted by commas: the page as .html, its table as .md, .tex or .csv.")


@dataclasses.dataclass(frozen=True)
class PrintOptions(Settings):
    json: bool = _output(False, "Print one JSON object instead of a table.")


@dataclasses.dataclass(frozen=True)
class GenerateOptions(TrainedOptions):
    input: str = _data("", "The contexts: each dialogue of it gets replies. Required.")
    split: str = _data("", "By default all of a source without splits, or else its test split.", choices=_SPLIT_CHOICES)
    contexts: str = _data(
        "whole",
        "What is answered: each whole dialogue, what precedes its last turn, or what precedes each turn but its first.",
        choices=("whole", "before_last", "before_each"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.input:
            raise UserError('--input is required: name a file of contexts, each like {"turns": ["hi"]}.')


@dataclasses.dataclass(frozen=True)
class ScoreOptions(Settings):
    replies: str = _data("", "A system's replies: one a line, or JSON Lines as `generate` prints them. Required.")
    references: str = _data("", "The true replies in the same order and forms, or the dialogues with them. Required.")
    against: str = _data("", "Another system's replies, to test these against.")
    split: str = _data("", "Of references that are a corpus with splits; by default test.", choices=_SPLIT_CHOICES)
    data: str = _data("", "The training corpus, for word frequencies and vectors. By default, the references serve.")
    vectors: str = _data("", VECTORS_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.replies and self.references):
            raise UserError("--replies and --references are required: name a file for each.")


@dataclasses.dataclass(frozen=True)
class ConvertOptions(Settings):
    data: str = _data(BUILT_IN_CORPUS, SOURCE_HELP)
    out: str = _output(
        "", "FILE.jsonl for one file, a folder for split files, or tfds:NAME. By default, standard output."
    )
    keep_speakers: bool = _output(False, "Also write who speaks each turn, for training with --speakers.")
