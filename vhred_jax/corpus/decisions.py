"""What the readers decided, gathered over a source's files."""

import collections
import shlex
from typing import Any

from vhred_jax.config import Reading
from vhred_jax.corpus.formats.base import Decisions

_MOST_FIELDS = 1000


class DecisionLog:
    def __init__(self) -> None:
        self._readings: collections.Counter[tuple[str, str]] = collections.Counter()
        self._unused: dict[str, None] = {}
        self._remarks: collections.Counter[str] = collections.Counter()

    def add(self, decided: Decisions) -> None:
        flags = [
            f"--{name}={shlex.quote(decided.flags[name])}" for name in Reading.declarations() if name in decided.flags
        ]
        if flags:
            self._readings[decided.shape, " ".join(flags)] += 1
        if len(self._unused) < _MOST_FIELDS:
            self._unused |= {name: None for name in decided.fields if name not in decided.used}
        self._remarks += decided.remarks

    def to_json(self) -> dict[str, Any]:
        readings = [{"shape": shape, "flags": flags, "files": n} for (shape, flags), n in self._readings.most_common()]
        return {"readings": readings, "unused_fields": list(self._unused), "remarks": self._remarks}
