"""Numbers as text, with no more digits than they deserve."""

import math
import statistics
from collections.abc import Sequence

_SIGNIFICANT_DIGITS, _MOST_DECIMALS = 3, 4
_EXACT_DECIMALS = 9  # beyond them is only the rounding of floating point


def decimals_for(values: Sequence[float], differences: Sequence[float] = ()) -> int:
    """For a column: three significant digits, or one more where its typical difference would otherwise read as 0."""
    values, differences = ([round(each, _EXACT_DECIMALS) for each in side] for side in (values, differences))
    sizes = [abs(each) for each in values if each and math.isfinite(each)]
    if all(each == int(each) for each in sizes) and not any(differences):
        return 0
    typical = statistics.median_low(sizes or [1])
    decimals = max(0, _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(typical)))
    if typical < 1:
        decimals = min(decimals, _SIGNIFICANT_DIGITS)
    gaps = [abs(each) for each in differences if each and math.isfinite(each)]
    if gaps and not round(statistics.median_low(gaps), decimals):
        decimals += 1
    return min(decimals, _MOST_DECIMALS)


def number_text(value: float, decimals: int, sign: str = "-") -> str:
    """With `sign="+"`, a positive number shows its sign too."""
    return f"{value:{sign}.2e}" if abs(value) >= 1e6 else f"{value:{sign}z.{decimals}f}"


def interval_text(interval: tuple[float, float] | None, decimals: int) -> str:
    return " to ".join(number_text(end, decimals) for end in interval) if interval else ""


def p_value_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
