"""Keeping users' text from acting as a formula."""

import re

_BEFORE_A_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@])")


def as_text_cell(line: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, also after what it takes for a separator."""
    return _BEFORE_A_FORMULA.sub(r"\1'", line)
