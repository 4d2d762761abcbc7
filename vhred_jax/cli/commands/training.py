"""The commands that make a run."""

import dataclasses

import vhred_jax
from vhred_jax.api import training
from vhred_jax.cli.flags import Given
from vhred_jax.cli.options import (
    Command,
    StoredRunOptions,
    TrainedOptions,
    data_setting,
    output_setting,
    run_setting,
)
from vhred_jax.config import Cluster, Config, NewParts
from vhred_jax.errors import UserError
from vhred_jax.parts.files import load_parts
from vhred_jax.presets import PRESETS


@dataclasses.dataclass(frozen=True)
class TrainOptions(NewParts):
    workdir: str = run_setting("runs/vhred", "The run folder. The same command on the same folder resumes.")
    preset: str = run_setting(
        "default",
        "The settings to start from; other flags change them. `default` is the defaults below, with layers, length and "
        "regularisation adapted to the size of the corpus. `best` adapts too, adds attention and takes longer.",
        choices=tuple(PRESETS),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.workdir:
            raise UserError("--workdir is empty: name a folder for the run.")


@dataclasses.dataclass(frozen=True)
class MovedDataOptions(StoredRunOptions):
    data: str = data_setting("", "Where the training data is now, if it has moved.")


@dataclasses.dataclass(frozen=True)
class ResumeOptions(MovedDataOptions):
    steps: int = run_setting(0, "A new length for the whole run, even a finished one, in updates.", at_least=0)
    epochs: float = run_setting(0.0, "The same in passes over the data.", at_least=0)


@dataclasses.dataclass(frozen=True)
class ExportOptions(TrainedOptions):
    out: str = output_setting("", "The zip to write. Required.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.out:
            raise UserError("--out is required: name a file that ends in .zip.")


@dataclasses.dataclass(frozen=True)
class ReproduceOptions(MovedDataOptions):
    steps: int = run_setting(0, "Rerun only this many steps; 0 for all.", at_least=0)
    tolerance: float = run_setting(0.0, "The relative difference that still counts as a match.", at_least=0)


def train(given: Given) -> int:
    """Train a model, or resume the same run."""
    chosen = given.make(TrainOptions)
    parts = load_parts(chosen.parts, chosen.part_settings)
    # Only typed flags must apply: one flagfile may serve several models.
    training.train_with_settings(
        chosen.workdir, chosen.preset, given.make(Cluster), given.of(Config), parts, given.typed
    )
    return 0


def resume(given: Given) -> int:
    """Resume a run with its stored settings, or train it for longer."""
    chosen = given.make(ResumeOptions)
    vhred_jax.resume(
        chosen.workdir, chosen.data, given.make(Cluster), steps=chosen.steps, epochs=chosen.epochs, parts=chosen.parts
    )
    return 0


def reproduce(given: Given) -> int:
    """Rerun a stored run, and report a match or the first step that differs."""
    chosen = given.make(ReproduceOptions)
    steps, difference, changes = training.reproduce(
        chosen.workdir, chosen.steps, chosen.data, chosen.tolerance, chosen.parts
    )
    if difference:
        print("Step {} is the first that differs: {} was {} and is now {}.".format(*difference))
    else:
        print(f"All {steps} steps match", f"within {chosen.tolerance:g}." if chosen.tolerance else "exactly.")
    print("Since the run began:", "; ".join(changes) + "." if changes else "same data, versions and hardware.")
    return 1 if difference else 0


def export(given: Given) -> int:
    """Write a run's weights, settings and tokeniser as one zip to share, without its dialogues."""
    from vhred_jax.runs.export import Export, describe_export

    chosen = given.make(ExportOptions)
    chosen.open().export(chosen.out)
    print(describe_export(Export(chosen.out)))
    return 0


COMMANDS = {
    "train": Command(train, (TrainOptions, Config, Cluster)),
    "resume": Command(resume, (ResumeOptions, Cluster)),
    "reproduce": Command(reproduce, (ReproduceOptions,)),
    "export": Command(export, (ExportOptions,)),
}
