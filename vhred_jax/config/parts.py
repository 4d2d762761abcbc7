"""The flags that bring a user's own parts."""

import dataclasses
from functools import partial

from vhred_jax.settings import Settings, setting

_parts = partial(setting, group="Own parts")


@dataclasses.dataclass(frozen=True)
class PartFiles(Settings):
    parts: str = _parts("", "Python files, parted by commas, with your own cell, encoder, latent, loss or optimiser.")


@dataclasses.dataclass(frozen=True)
class NewParts(PartFiles):
    part_settings: str = _parts("", "Changes to their settings, such as mmd.weight=5,encoder.heads=2.")
