"""Writing a report's files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vhred_jax.config import Decoding
from vhred_jax.errors import UserError
from vhred_jax.reporting.exports import CSV_HEADER, EXPORTS, MARK
from vhred_jax.reporting.table import Table
from vhred_jax.runs.folder import write_atomically
from vhred_jax.runs.selection import Selection

if TYPE_CHECKING:
    from vhred_jax.api.run import Run

log = logging.getLogger(__name__)


def check_targets(names: Sequence[str | Path]) -> list[Path]:
    """An earlier report may be replaced, and no other file."""
    paths = [Path(name).expanduser() for name in names]
    for path in paths:
        if path.suffix.lower() not in (".html", *EXPORTS):
            raise UserError(f"--out={path} must end in .html, {', '.join(EXPORTS)}.")
        if path.exists():
            with path.open(encoding="utf-8", errors="replace") as file:
                start = file.read(len(CSV_HEADER))
            if start and MARK not in start and start != CSV_HEADER:
                raise UserError(f"--out={path} already exists, and is not a report. Choose another path, or delete it.")
    return paths


def write_report(
    paths: list[Path], table: Table, runs: Sequence["Run"], selection: Selection, decoding: Decoding
) -> None:
    for path in paths:
        if export := EXPORTS.get(path.suffix.lower()):
            text = export(table)
        else:
            from vhred_jax.reporting.page import page  # only here, as the plotting library is slow to import

            text = page(table, runs, selection, decoding)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [text.encode()])
        log.info("Wrote %s.", path)
