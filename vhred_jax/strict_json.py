"""JSON that any parser reads."""

import json
import math
from typing import Any


def to_json(value: Any) -> str:
    """One line, in which a figure that is not finite becomes null."""
    return json.dumps(_finite(value))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
