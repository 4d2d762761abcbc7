"""The table as Markdown, LaTeX and CSV. In each, a run's name stays text whatever it holds."""

import csv
import io
import re
from collections.abc import Callable

from vhred_jax.reporting.table import Cell, Table

MARK = "Written by vhred report"
CSV_HEADER = "run,figure,value,low,high,fingerprint,is_best,difference,difference_low,difference_high,p_value"
_LATEX = {character: rf"\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
}


def markdown_text(text: str) -> str:
    """An underscore inside a word has no meaning, and a colon or at sign can make a link."""
    return re.sub(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|(?<=www)\.", r"\\\g<0>", _one_line(text))


def markdown(table: Table) -> str:
    head, *body = _cells(table, markdown_text, "**{}**")
    lines = ["| " + " | ".join(row) + " |" for row in (head, ["---"] * len(head), *body)]
    return "\n".join([f"<!-- {MARK} -->", *lines, "", *map(markdown_text, table.notes), ""])


def latex(table: Table) -> str:
    def escaped(text: str) -> str:
        return _one_line(text).translate(str.maketrans(_LATEX))

    head, *body = (" & ".join(row) + r" \\" for row in _cells(table, escaped, r"\textbf{{{}}}"))
    lines = [rf"\begin{{tabular}}{{{'l' * (1 + len(table.names))}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    return "\n".join([f"% {MARK}", *lines, r"\end{tabular}", *(f"% {escaped(note)}" for note in table.notes), ""])


def comma_separated(table: Table) -> str:
    """A line per run and figure, with every digit."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(CSV_HEADER.split(","))
    for column, name in enumerate(table.names):
        # A spreadsheet would run a cell that begins like a formula, also after what it takes for a separator.
        name = re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", _one_line(name))
        for row in table.rows:
            figure, is_best, _, difference = row.cells[column]
            if figure:
                change, interval, p_value = difference or (None, None, None)
                own = (figure.value, *(figure.interval or (None, None)), figure.fingerprint, is_best)
                writer.writerow([name, row.name, *own, change, *(interval or (None, None)), p_value])
    return text.getvalue()


EXPORTS = {".md": markdown, ".tex": latex, ".csv": comma_separated}


def _cells(table: Table, escaped: Callable[[str], str], bold: str) -> list[list[str]]:
    def shown(cell: Cell) -> str:
        return (bold if cell.is_best else "{}").format(cell.value) + escaped(cell.text.removeprefix(cell.value))

    body = [[escaped(row.name), *map(shown, row.cells)] for row in table.rows]
    return [["figure", *map(escaped, table.names)], *body]


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
