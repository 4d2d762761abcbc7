"""absl flags, help text and parsed values, all derived from `Settings` declarations."""

import dataclasses
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from vhred_jax.errors import UserError
from vhred_jax.presets import overridden
from vhred_jax.settings import Settings

S = TypeVar("S", bound=Settings)

_DEFINERS: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: flags.DEFINE_multi_string,
}
_HELP_WIDTH = 100


@dataclasses.dataclass(frozen=True)
class Given:
    """The flags that the user set."""

    values: dict[str, Any]
    typed: frozenset[str]  # those set on the command line itself, not in a flagfile

    def of(self, kind: type[Settings]) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name in kind.declarations()}

    def make(self, kind: type[S]) -> S:
        return kind(**self.of(kind))


def parse(arguments: Sequence[str], kinds: Sequence[type[Settings]]) -> Given:
    """Flagfiles apply in their order, and the command line's own flags on top of them, wherever they stand."""
    typed, flagfiles = [], []
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name in ("--flagfile", "-flagfile"):
            flagfiles.append(value if has_value else next(remaining, ""))
        else:
            typed.append(argument)
    values: dict[str, Any] = {}
    for flagfile in flagfiles:
        values = overridden(values, _parse_flagfile(Path(flagfile).expanduser(), kinds))
    own = _parse(typed, kinds)
    return Given(overridden(values, own), frozenset(own))


def help_text(kinds: Sequence[type[Settings]]) -> str:
    groups: dict[str, list[str]] = {}
    for field in _fields(kinds):
        declared = field.metadata["declaration"]
        if isinstance(field.default, bool):
            form = f"--[no]{field.name}"
        elif isinstance(field.default, tuple):
            form = f"--{field.name}=STR ..."
        else:
            form = f"--{field.name}=" + ("|".join(declared.choices) or type(field.default).__name__.upper())
        default = "" if field.default in ("", ()) else f"  (default: {str(field.default).lower()})"
        explanation = textwrap.fill(declared.help, _HELP_WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6)
        groups.setdefault(declared.group, []).append(f"  {form}{default}\n{explanation}")
    groups["Flagfiles"] = [
        "  --flagfile=FILE\n      Read flags from a file, one a line. The command line wins over it."
    ]
    return "\n\n".join(f"{group}:\n" + "\n".join(entries) for group, entries in groups.items())


def _fields(kinds: Sequence[type[Settings]]) -> list[dataclasses.Field]:
    """Settings of one name share a flag, as the seeds of scoring and decoding do."""
    return list({field.name: field for kind in kinds for field in dataclasses.fields(kind)}.values())


def _parse_flagfile(path: Path, kinds: Sequence[type[Settings]]) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"The flagfile {path} does not exist.")
    values: dict[str, Any] = {}
    # Line by line, so that an error can say where it is.
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if (line := line.strip()) and not line.startswith(("#", "//")):
            try:
                layer = _parse([line], kinds)
            except UserError as error:
                raise UserError(f"{path}:{number}: {error}") from None
            layer |= {name: values.get(name, ()) + more for name, more in layer.items() if isinstance(more, tuple)}
            values = overridden(values, layer) if line.startswith("--flagfile") else values | layer
    return values


def _parse(arguments: Sequence[str], kinds: Sequence[type[Settings]]) -> dict[str, Any]:
    registry = flags.FlagValues()
    for field in _fields(kinds):
        _DEFINERS[type(field.default)](field.name, None, field.metadata["declaration"].help, flag_values=registry)
    try:
        _, *unparsed = registry(["vhred", *arguments])
    except flags.Error as error:
        raise UserError(str(error)) from None
    if unparsed:
        raise UserError(f"Unexpected argument {unparsed[0]!r}. Flags have the form --name=value.")
    values = {name: registry[name].value for name in registry if registry[name].present}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
