"""Where a user's parts go, and their settings."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from vhred_jax.errors import UserError

if TYPE_CHECKING:
    import flax.linen as nn
    import jax
    import optax

Part: TypeAlias = Any  # a Flax module, a callable dataclass, a function or a `functools.partial`
Setting: TypeAlias = bool | int | float | str | tuple | None

LOSS_WEIGHTS = "losses"  # where a run's weights hold those of its loss terms, which the model ignores
_NOT_SETTINGS = ("parent", "name")  # Flax's own fields
# What each slot takes from a flag in place of its own field, and the flags that it leaves without effect.
SIZE_FIELDS = {
    "encoder_cell": "features",
    "context_cell": "features",
    "decoder_cell": "features",
    "latent_family": "size",
}
REPLACED_FLAGS = {
    "encoder": ("encoder", "encoder_size", "encoder_layers"),
    "decoder_cell": ("decoder", "mogrifier_rounds"),
    "latent_family": ("latent_family", "latent_pieces", "piecewise_heights", "prior_components"),
    "optimizer": ("momentum", "weight_decay", "rare_token_decay"),
}


@dataclasses.dataclass(frozen=True)
class ModelParts:
    """Flax modules that stand in for the model's own."""

    encoder: nn.Module | None = None
    encoder_cell: nn.RNNCellBase | None = None
    context_cell: nn.RNNCellBase | None = None
    decoder_cell: nn.RNNCellBase | None = None
    latent_family: nn.Module | None = None


MODEL_SLOTS = tuple(field.name for field in dataclasses.fields(ModelParts))
_SLOTS = (*MODEL_SLOTS, "optimizer")


@dataclasses.dataclass(frozen=True)
class Parts(ModelParts):
    """What a parts file assigns to the name `parts`. A part's fields that hold plain values are its settings."""

    losses: Mapping[str, Callable[..., jax.Array]] = dataclasses.field(default_factory=dict)
    optimizer: Callable[[jax.Array], optax.GradientTransformation] | None = None
    files: Mapping[str, str] = dataclasses.field(default_factory=dict)  # the SHA-256 of each that they were read from

    def __post_init__(self) -> None:
        if not isinstance(self.losses, Mapping):
            raise UserError('`losses` must map names to loss terms, such as {"mmd": Mmd()}.')
        for name in self.losses:
            if not isinstance(name, str) or not name.isidentifier() or name in _SLOTS:
                raise UserError(f"A loss term cannot be named {name!r}: use a word other than {', '.join(_SLOTS)}.")
        for name, part in self.named().items():
            if isinstance(part, type) or not callable(part):
                hint = f" Write {part.__name__}(...)." if isinstance(part, type) else ""
                raise UserError(f"The part `{name}` must be a module or function that can be called.{hint}")

    @classmethod
    def of(cls, named: Mapping[str, Part], files: Mapping[str, str]) -> Parts:
        losses = {name: part for name, part in named.items() if name not in _SLOTS}
        return cls(**{name: part for name, part in named.items() if name in _SLOTS}, losses=losses, files=files)

    def named(self) -> dict[str, Part]:
        """By slot, and the loss terms by their own names."""
        return {slot: part for slot in _SLOTS if (part := getattr(self, slot)) is not None} | dict(self.losses)

    @property
    def of_model(self) -> ModelParts:
        return ModelParts(**{slot: getattr(self, slot) for slot in MODEL_SLOTS})


def kind_of(part: Part) -> str:
    """The name of its class, or of its function."""
    named = part.func if isinstance(part, functools.partial) else part
    return getattr(named, "__name__", None) or type(named).__name__


def settings_of(name: str, part: Part) -> dict[str, Setting]:
    if isinstance(part, functools.partial):
        values = part.keywords
    elif dataclasses.is_dataclass(part):
        values = {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.init}
    else:
        values = {}
    left_out = (*_NOT_SETTINGS, SIZE_FIELDS.get(name))
    return {field: value for field, value in values.items() if field not in left_out and _is_plain(value)}


def with_settings(part: Part, settings: Mapping[str, Setting]) -> Part:
    if not settings:
        return part
    if isinstance(part, functools.partial):
        return functools.partial(part, **settings)
    return part.clone(**settings) if hasattr(part, "clone") else dataclasses.replace(part, **settings)


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in (bool, int, float, str, type(None))
