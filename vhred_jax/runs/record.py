"""run.json: what a run began with."""

import dataclasses
import json
from typing import Any

from vhred_jax.config import Config
from vhred_jax.errors import UserError
from vhred_jax.parts.slots import REPLACED_FLAGS
from vhred_jax.parts.stored import StoredParts
from vhred_jax.version import __version__

FORMAT_VERSION = 6
IN_MEMORY = "<dialogues in memory>"  # as `data`
IF_READ_DIFFERENTLY = (
    "If the files are the same, this release reads them differently. Write them out with the earlier release's "
    "`vhred convert --keep_speakers --out=DIR/`, given the run's --data and reading flags, and give --data=DIR here."
)

# What a setting was in the runs that were stored before it existed. A new setting needs a line here, and its
# default is then free to change.
VALUES_IN_OLDER_RUNS: dict[str, Any] = {
    "encoder_layers": 1,
    "context_layers": 1,
    "decoder_layers": 1,
    "attention_tokens": 0,
    "speakers": 0,
    "speaker_size": 32,
    "latent_family": "gaussian",
    "latent_pieces": 3,
    "piecewise_heights": "bounded",
    "prior_components": 3,
    "pooled_posterior": False,
    "conversation_size": 16,
    "free_bits": 0.0,
    "kl_cycles": 0,
    "kl_weight": 1.0,
    "autoencoder_fraction": 0.0,
    "bow_weight": 0.0,
    "bow_size": 400,
    "weight_averaging": 0.0,
    "utterance_drop": 0.0,
    "speaker_drop": 0.1,
    "tuned_for": "auto",
    "labels": "",
    "background": False,
    "parent_column": "",
    "split_column": "none",
    "pause_minutes": 0,
    "mogrifier_rounds": 0,
    "induction": False,
    "rare_token_decay": 0.0,
    "averaging_lag": 0.1,
    "calibration_temperature": 1.0,
    "softmaxes": 1,
}


@dataclasses.dataclass(frozen=True)
class EarlierLength:
    """The length that a run was planned for, until `vhred resume` gave it another after `until_step`."""

    steps: int
    epochs: float
    until_step: int


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user chose. Every other setting came from the preset, or from the run of `--init_from`."""

    preset: str = ""  # empty if not known
    settings: tuple[str, ...] = ()  # their names


@dataclasses.dataclass(frozen=True)
class RunRecord:
    config: Config  # with the length that the run has now
    data_sha256: dict[str, str]  # by split
    files_sha256: dict[str, str]  # of each file that never changes
    initial_parameters_sha256: str
    environment: dict[str, Any]
    request: Request = Request()
    earlier_lengths: tuple[EarlierLength, ...] = ()
    parts: StoredParts = dataclasses.field(default_factory=StoredParts)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION} | dataclasses.asdict(self), indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, origin: str) -> "RunRecord":
        try:
            stored = json.loads(text)
            version = stored.pop("format_version")
            if version <= FORMAT_VERSION:
                request = stored.get("request", {"preset": "", "settings": []})
                fields = {
                    "config": Config(**VALUES_IN_OLDER_RUNS | stored["config"]),
                    "request": Request(request["preset"], tuple(request["settings"])),
                    "earlier_lengths": tuple(EarlierLength(**each) for each in stored.get("earlier_lengths", [])),
                    "parts": StoredParts.from_json(stored["parts"]) if "parts" in stored else StoredParts(),
                    "data_sha256": dict(stored["data_sha256"]),
                    "files_sha256": dict(stored["files_sha256"]),
                }
                return cls(**stored | fields)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(f"{origin} is damaged ({error!r}).") from None
        raise UserError(
            f"{origin} has run format {version}, and this release reads up to format {FORMAT_VERSION}. "
            "Upgrade vhred-jax to open it."
        )

    @property
    def is_from_another_release(self) -> bool:
        return self.environment.get("versions", {}).get("vhred-jax") != __version__

    def used_settings(self) -> dict[str, Any]:
        """Those that have an effect, with the run's own parts in words."""
        replaced = [flag for name in self.parts.named for flag in REPLACED_FLAGS.get(name, ())]
        used = [name for name in Config.declarations() if not self.config.why_unused(name) and name not in replaced]
        return {name: getattr(self.config, name) for name in used} | {"parts": str(self.parts)}

    def has_had_length_of(self, config: Config) -> bool:
        lengths = [(each.steps, each.epochs) for each in self.earlier_lengths]
        return (config.steps, config.epochs) in [*lengths, (self.config.steps, self.config.epochs)]

    def with_length(self, steps: int, epochs: float, after_step: int) -> "RunRecord":
        """The steps so far keep the lengths under which they were taken."""
        lengths = [*self.earlier_lengths, EarlierLength(self.config.steps, self.config.epochs, after_step)]
        over = [each for each in lengths if each.until_step < after_step]
        last = dataclasses.replace(lengths[len(over)], until_step=after_step)
        config = dataclasses.replace(self.config, steps=steps, epochs=epochs)
        return dataclasses.replace(self, config=config, earlier_lengths=(*over, last))

    def changed_settings(self, config: Config) -> dict[str, str]:
        """The settings in `config` that would make it another run, each with its change in words."""
        return {
            name: f"--{name} was {getattr(self.config, name)!r} and is now {getattr(config, name)!r}"
            for name, declared in Config.declarations().items()
            if declared.defines_run and getattr(self.config, name) != getattr(config, name)
        }

    def changed_data(self, fingerprints: dict[str, str]) -> list[str]:
        return [
            f"the {split} data has changed"
            for split, sha in self.data_sha256.items()
            if fingerprints.get(split, sha) != sha
        ]
