"""Evaluations on standard output."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vhred_jax.strict_json import to_json

if TYPE_CHECKING:
    from vhred_jax.evaluation.figures import Evaluation
    from vhred_jax.reporting.table import Table


def print_evaluation(evaluation: Evaluation, as_json: bool) -> None:
    from vhred_jax.reporting.table import interval_text, number_text

    if as_json:
        print(to_json(evaluation.to_dict()))
        return
    _print_columns(
        [[name, str(fact)] for name, fact in evaluation.facts.items() if isinstance(fact, str | int | float)]
    )
    print()
    rows = [
        [name, number_text(figure.value), interval_text(figure.interval), figure.fingerprint]
        for name, figure in evaluation.measured.items()
    ]
    _print_columns([["figure", "value", "95% interval", "fingerprint"], *rows])


def print_comparison(table: Table, as_json: bool) -> None:
    if as_json:
        print(to_json(table.to_dict()))
        return
    _print_columns([["figure", *table.names], *([row.name, *(cell.text for cell in row.cells)] for row in table.rows)])
    print("", *table.notes, sep="\n")


def _print_columns(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
