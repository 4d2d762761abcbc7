"""Loading the parts that the user names. Nothing else is ever executed, whatever a run folder says."""

import ast
import contextlib
import functools
import hashlib
import os
import sys
import traceback
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from vhred_jax.errors import UserError
from vhred_jax.parts.slots import Part, Parts, Setting, settings_of, with_settings

GivenParts: TypeAlias = Parts | str | os.PathLike[str] | Sequence[Parts | str | os.PathLike[str]] | None

_loaded_files: set[str] = set()


def load_parts(given: GivenParts, part_settings: str = "") -> Parts:
    """`given` are parts or the files that define them. `part_settings` is like `mmd.weight=5,encoder.heads=2`."""
    named: dict[str, Part] = {}
    files: dict[str, str] = {}
    for parts in _each_of(given):
        if twice := named.keys() & parts.named().keys():
            raise UserError(f"The part `{min(twice)}` is given twice: drop one of --parts.")
        named, files = named | parts.named(), files | dict(parts.files)
    for assignment in filter(None, part_settings.split(",")):
        name, field, value = _parsed(assignment, named)
        named[name] = with_settings(named[name], {field: value})
    return Parts.of(named, files)


def parts_for_run(given: GivenParts, files_sha256: Mapping[str, str]) -> list[Parts]:
    """Of parts that are given for several runs, those from the files that this run began with.

    A file is known by its content, or else by its name. Where neither tells, all are offered.
    """
    offered, chosen = _each_of(given), []
    for name, sha256 in files_sha256.items():
        same = [parts for parts in offered if sha256 in parts.files.values()]
        chosen += same[:1] or [parts for parts in offered if name in parts.files]
    return chosen or offered


@contextlib.contextmanager
def blaming_parts() -> Iterator[None]:
    """Turn an error that passes through a parts file into one message, with the file and its line."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if place := _place_in(_loaded_files, error):
            first_line = str(error).strip().partition("\n")[0]
            raise UserError(f"{place}: {type(error).__name__} ({first_line})") from error
        raise


def _each_of(given: GivenParts) -> list[Parts]:
    if isinstance(given, str):
        given = [given] if Path(given).is_file() else [name for name in given.split(",") if name]
    listed = given if isinstance(given, Sequence) else [given] if given else []
    return [each if isinstance(each, Parts) else _read(Path(each).expanduser()) for each in listed]


def _read(path: Path) -> Parts:
    if not path.is_file():
        raise UserError(f"The parts file {path} does not exist.")
    return _executed(str(path.absolute()), path.read_bytes())


@functools.cache  # the same file gives the same classes, and so shares compiled programs
def _executed(path: str, source: bytes) -> Parts:
    sha256 = hashlib.sha256(source).hexdigest()
    module = types.ModuleType(f"vhred_parts_{sha256[:16]}")
    module.__file__, sys.modules[module.__name__] = path, module
    _loaded_files.add(path)
    with blaming_parts():
        exec(compile(source, path, "exec"), vars(module))
    if not isinstance(parts := getattr(module, "parts", None), Parts):
        raise UserError(f"{path} must end with a line like `parts = vhred_jax.Parts(decoder_cell=MyCell())`.")
    return Parts.of(parts.named(), {Path(path).name: sha256})


def _place_in(files: Collection[str], error: Exception) -> str | None:
    if isinstance(error, SyntaxError) and error.filename in files:
        return f"{error.filename}:{error.lineno}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None


def _parsed(assignment: str, named: dict[str, Part]) -> tuple[str, str, Setting]:
    known = {
        f"{name}.{field}": value for name, part in named.items() for field, value in settings_of(name, part).items()
    }
    key, _, text = map(str.strip, assignment.partition("="))
    if key not in known:
        raise UserError(f"--part_settings names {key!r}, and the parts have these: {', '.join(known) or 'none'}.")
    kind, value = type(known[key]), text
    if kind is not str:
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(text.capitalize() if text.isalpha() else text)
    if kind is float and type(value) is int:
        value = float(value)
    if known[key] is not None and type(value) is not kind:
        raise UserError(f"--part_settings={assignment} is not allowed: it must be of type {kind.__name__}.")
    name, field = key.split(".")
    return name, field, value
