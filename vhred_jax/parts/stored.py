"""What run.json says of a run's own parts: their names and settings, and never code or a path to run."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from typing import Any

from vhred_jax.errors import UserError
from vhred_jax.parts.slots import MODEL_SLOTS, Parts, Setting, kind_of, settings_of, with_settings

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class StoredPart:
    kind: str
    settings: Mapping[str, Setting]

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(f'{name}={value!r}' for name, value in self.settings.items())})"


@dataclasses.dataclass(frozen=True)
class StoredParts:
    named: Mapping[str, StoredPart] = dataclasses.field(default_factory=dict)
    files_sha256: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by the file's name

    @classmethod
    def of(cls, parts: Parts) -> "StoredParts":
        named = {name: StoredPart(kind_of(part), settings_of(name, part)) for name, part in parts.named().items()}
        return cls(named, dict(parts.files))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "StoredParts":
        named = {
            name: StoredPart(str(part["kind"]), {field: _tupled(value) for field, value in part["settings"].items()})
            for name, part in stored["named"].items()
        }
        return cls(named, dict(stored["files_sha256"]))

    def __str__(self) -> str:
        return ", ".join(f"{name}={part}" for name, part in sorted(self.named.items())) or "none"

    def restored(self, given: Parts, run: object, for_training: bool = False) -> Parts:
        """Those of the `given` parts that the run needs, with its settings. Losses and optimiser are for training."""
        offered, named = given.named(), {}
        needed = [name for name in self.named if for_training or name in MODEL_SLOTS]
        for name in needed:
            stored, part = self.named[name], offered.get(name)
            if part is None or kind_of(part) != stored.kind:
                raise UserError(f"{run} was trained with its own {name}, {stored.kind}. {self._remedy()}")
            if lost := stored.settings.keys() - settings_of(name, part).keys():
                raise UserError(f"{run} was trained with {stored}, which now has no setting {min(lost)!r}.")
            named[name] = with_settings(part, stored.settings)
        if needed:
            self.warn_if_edited(given.files.items(), run)
        return Parts.of(named, given.files)

    def warn_if_edited(self, files: Collection[tuple[str, str]], run: object) -> None:
        for name, sha256 in files:
            if self.files_sha256.get(name, sha256) != sha256:
                log.warning("%s has been edited since %s began. Its present code is used.", name, run)

    def _remedy(self) -> str:
        if not self.files_sha256:
            return "Pass it from Python as `parts`, or put it in a file and pass that with --parts."
        return f"If you trust that code, pass its file: --parts={','.join(self.files_sha256)}"


def _tupled(value: Any) -> Setting:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
