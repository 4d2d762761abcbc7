"""How a setting is declared once: its default, range, help text and, derived from these, its flag."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeVar

from vhred_jax.errors import UserError

T = TypeVar("T")

SEED_LIMIT = 2**32


@dataclasses.dataclass(frozen=True)
class Declaration:
    """What is known about one setting besides its default."""

    help: str
    group: str
    choices: Sequence[str] = ()
    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    below: float | None = None
    models: Sequence[str] = ()  # the models that use it; empty for all
    defines_run: bool = True  # False where it may change when a run resumes


def setting(default: T, help: str, group: str, **details: Any) -> T:
    """Declare a field of a `Settings` dataclass. A default of `()` makes a flag that may be repeated."""
    return dataclasses.field(default=default, metadata={"declaration": Declaration(help, group, **details)})


@dataclasses.dataclass(frozen=True)
class Settings:
    """A frozen group of settings that checks every value against its declaration."""

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        return {field.name: field.metadata["declaration"] for field in dataclasses.fields(cls)}

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if hasattr(value, "item") and getattr(value, "shape", None) == ():  # a NumPy scalar, from a sweep
                object.__setattr__(self, field.name, value := value.item())
            if need := _unmet_requirement(value, field.default, field.metadata["declaration"]):
                raise UserError(f"--{field.name}={value} is not allowed: it must be {need}.")


def _unmet_requirement(value: Any, default: Any, declared: Declaration) -> str | None:
    kind = type(default)
    if not isinstance(value, (int, float) if kind is float else kind):
        return f"of type {kind.__name__}"
    if declared.choices and value not in (*declared.choices, default):
        return "one of " + ", ".join(declared.choices)
    if isinstance(value, float) and not math.isfinite(value):
        return "a finite number"
    if declared.at_least is not None and value < declared.at_least:
        return f"at least {declared.at_least}"
    if declared.at_most is not None and value > declared.at_most:
        return f"at most {declared.at_most}"
    if declared.above is not None and value <= declared.above:
        return f"above {declared.above}"
    if declared.below is not None and value >= declared.below:
        return f"below {declared.below}"
    return None
