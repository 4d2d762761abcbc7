"""The table as Markdown, LaTeX and CSV. In each, a run's name stays text whatever it holds."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from vhred_jax.evaluation.catalog import ALL, PAPER_METRICS
from vhred_jax.reporting.checksum import MARK
from vhred_jax.reporting.spreadsheets import as_text_cell
from vhred_jax.reporting.table import Cell, Column, Table

_CSV_HEADER = (
    "run,figure,value,low,high,fingerprint,is_best,difference,difference_low,difference_high,p_value,"
    "model,seeds,mean,standard_deviation,written_by"
)
_LATEX = {character: rf"\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # these three would be read as options of the \\ before them
    "]": "{]}",
    "*": "{*}",
}
ARROWS = {"lower": " ↓", "higher": " ↑", None: ""}
_LATEX_ARROWS = {"lower": r"\,$\downarrow$", "higher": r"\,$\uparrow$", None: ""}


def markdown_text(text: str) -> str:
    """An underscore inside a word has no meaning, and a colon or at sign can make a link."""
    return re.sub(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|(?<=www)\.", r"\\\g<0>", one_line(text))


def value_text(cell: Cell | None, bold: str = "{}") -> str:
    """`bold` is the format of a best value."""
    if not cell:
        return "-"
    text = bold.format(cell.mean_text) if cell.is_best else cell.mean_text
    if cell.deviation_text:
        text += f" ± {cell.deviation_text}"
    return f"{text} ({cell.letter})" if cell.letter else text


def markdown(table: Table, metrics: Sequence[str] = ()) -> str:
    """The values, then the tests, then what the columns mean."""
    columns = table.columns(metrics, PAPER_METRICS)
    labels = [markdown_text(column.metric.label) + ARROWS[column.metric.better] for column in columns]
    values, tests = [], []
    for number, model in enumerate(table.models):
        name, cells = markdown_text(model.name), [column.cells[number] for column in columns]
        values.append([name, str(len(model.runs)), *(value_text(cell, "**{}**") for cell in cells)])
        if any(cell and cell.test_text for cell in cells):
            tests.append([name, *(markdown_text(cell.test_text if cell else "") or "-" for cell in cells)])
    parts = [f"<!-- {MARK} -->", _markdown_table(["Model", "Seeds", *labels], values)]
    if tests:
        parts.append(_markdown_table([f"Against {markdown_text(table.models[0].name)}", *labels], tests))
    parts.append("\n".join(f"- {markdown_text(note)}" for note in (*map(_definition, columns), *table.notes(columns))))
    return "\n\n".join(parts) + "\n"


def latex(table: Table, metrics: Sequence[str] = ()) -> str:
    """A tabular for booktabs. What a caption may need follows it, in comments."""
    columns = table.columns(metrics, PAPER_METRICS)
    head = ["Model", *(_latex_text(column.metric.label) + _LATEX_ARROWS[column.metric.better] for column in columns)]
    body, comments = [], [*map(_definition, columns), *table.notes(columns)]
    for number, model in enumerate(table.models):
        cells = {column.metric.label: column.cells[number] for column in columns}
        body.append(" & ".join([_latex_text(model.name), *map(_latex_value, cells.values())]) + r" \\")
        tests = [f"{label} {cell.test_text}" for label, cell in cells.items() if cell and cell.test_text]
        comments.append("; ".join([f"{model.name}: {len(model.runs)} seed(s)", *tests]))
    lines = [
        rf"% {MARK}. It needs \usepackage{{booktabs}}.",
        r"\begingroup\setlength{\tabcolsep}{4pt}%",
        rf"\begin{{tabular}}{{@{{}}l{'c' * len(columns)}@{{}}}}",
        r"\toprule",
        " & ".join(head) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
    ]
    if any(cell and cell.letter for column in columns for cell in column.cells):
        footnote = r"\footnotesize Only values with the same letter are comparable."
        lines.append(rf"\multicolumn{{{len(head)}}}{{@{{}}l}}{{{footnote}}} \\")
    return "\n".join([*lines, r"\end{tabular}%", r"\endgroup", *(f"% {one_line(comment)}" for comment in comments), ""])


def comma_separated(table: Table, metrics: Sequence[str] = ()) -> str:
    """A line per run and metric, with every digit. From `is_best` on, it describes the run's model."""
    text, mark = io.StringIO(), MARK
    writer = csv.writer(text)
    writer.writerow(_CSV_HEADER.split(","))
    for number, model in enumerate(table.models):
        for run in model.runs:
            for column in table.columns(metrics or [ALL], ()):
                cell, own = column.cells[number], table.evaluations[run].measured.get(column.name)
                if not (cell and own):
                    continue
                change, interval, p_value = cell.difference or (None, None, None)
                of_run = [own.value, *(own.interval or (None, None)), own.fingerprint]
                test = [cell.is_best, change, *(interval or (None, None)), p_value]
                of_model = [_spreadsheet_text(model.name), len(model.runs), cell.mean, cell.standard_deviation]
                writer.writerow([_spreadsheet_text(table.names[run]), column.name, *of_run, *test, *of_model, mark])
                mark = ""  # CSV has no comments, so the first line carries it
    return text.getvalue()


EXPORTS: dict[str, Callable[[Table, Sequence[str]], str]] = {".md": markdown, ".tex": latex, ".csv": comma_separated}


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _definition(column: Column) -> str:
    return f"{column.metric.label} ({column.name}; {column.metric.reading}): {column.metric.definition}"


def _markdown_table(head: list[str], body: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in (head, ["---"] * len(head), *body))


def _latex_text(text: str) -> str:
    return one_line(text).translate(str.maketrans(_LATEX)).replace(". ", r".\ ")  # an abbreviation ends no sentence


def _latex_value(cell: Cell | None) -> str:
    if not cell:
        return "--"
    text = re.sub("^-", "$-$", cell.mean_text)
    if cell.is_best:
        text = rf"\textbf{{{text}}}"
    if cell.letter:
        text += rf"\textsuperscript{{{cell.letter}}}"
    return rf"{text}{{\scriptsize$\,\pm${cell.deviation_text}}}" if cell.deviation_text else text


def _spreadsheet_text(text: str) -> str:
    return as_text_cell(one_line(text))
