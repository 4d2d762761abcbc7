"""Each turn's latents as a line of CSV or of JSON."""

import csv
import io
from collections.abc import Iterable, Iterator

import numpy as np

from vhred_jax.corpus.records import json_line
from vhred_jax.evaluation.turn_latents import MOMENTS, TurnLatents
from vhred_jax.reporting.spreadsheets import as_text_cell


def csv_lines(turns: Iterable[TurnLatents], latent_size: int) -> Iterator[str]:
    """A column for each dimension of each moment."""
    columns = [f"{moment}_{dimension}" for moment in MOMENTS for dimension in range(latent_size)]
    yield _csv_line(["dialogue", "turn", "text", *columns])
    for dialogue, turn, text, moments in turns:
        numbers = [""] * len(columns) if moments is None else _digits(moments.ravel())
        yield _csv_line([dialogue, turn, as_text_cell(" ".join(text.split())), *numbers])


def json_lines(turns: Iterable[TurnLatents]) -> Iterator[str]:
    """A list for each moment."""
    for dialogue, turn, text, moments in turns:
        lists = [None] * len(MOMENTS) if moments is None else [list(map(float, _digits(each))) for each in moments]
        yield json_line({"dialogue": dialogue, "turn": turn, "text": text} | dict(zip(MOMENTS, lists, strict=True)))


def _digits(values: np.ndarray) -> list[str]:
    """The fewest that give the same float32 again."""
    return values.astype(np.float32).astype(str).tolist()


def _csv_line(cells: list[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue()
