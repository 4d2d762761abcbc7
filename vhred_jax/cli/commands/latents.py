"""The command that writes latents as a table."""

import dataclasses

import vhred_jax
from vhred_jax.cli.flags import Given
from vhred_jax.cli.options import SPLIT_CHOICES, Command, TrainedOptions, data_setting, output_setting
from vhred_jax.config import Reading


@dataclasses.dataclass(frozen=True)
class LatentsOptions(TrainedOptions):
    data: str = data_setting("", "The dialogues; by default the run's own data.")
    split: str = data_setting("", "By default test, but all of a --data without splits.", choices=SPLIT_CHOICES)
    out: str = output_setting("", "A new file, FILE.csv or FILE.jsonl. By default, standard output.")
    json: bool = output_setting(False, "Print JSON Lines instead of CSV.")


def latents(given: Given) -> int:
    """Write each turn's text with the posterior and prior of its z, as CSV or JSON Lines."""
    chosen = given.make(LatentsOptions)
    vhred_jax.write_latents(chosen.open(), chosen.out, chosen.data, chosen.split, given.make(Reading), chosen.json)
    return 0


COMMANDS = {"latents": Command(latents, (LatentsOptions, Reading))}
