"""Writing a run's latents as a table."""

import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from vhred_jax.api.run import PathLike, Run
from vhred_jax.config import Reading
from vhred_jax.corpus.records import Record
from vhred_jax.errors import UserError

log = logging.getLogger(__name__)

_CSV, _JSON_LINES = ".csv", ".jsonl"


def write_latents(
    run: Run,
    out: PathLike = "",
    data: PathLike = "",
    split: str = "",
    reading: Reading = Reading(),
    as_json: bool = False,
) -> None:
    """Write each turn's text with the posterior and prior of its z, to a new .csv or .jsonl file.

    The dialogues are those of `data`, or else a split of the run's own. Without `out` it prints CSV, or JSON Lines.
    """
    from vhred_jax.runs.files import write_atomically

    if not run.config.has_latent:
        raise UserError(f"{run.folder} is an {run.config.model}, which has no latent.")
    path = Path(out).expanduser()
    if out:
        _check_target(path, as_json)
    records, mode = _dialogues(run, str(data), split, reading)
    trained = run.writer.trained
    from vhred_jax.evaluation.turn_latents import turn_latents
    from vhred_jax.reporting.latent_table import csv_lines, json_lines

    turns = turn_latents(trained, records)
    is_json = as_json or path.suffix.lower() == _JSON_LINES
    lines = json_lines(turns) if is_json else csv_lines(turns, run.config.latent_size)
    if out:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, map(str.encode, lines), mode)
        log.info("Wrote %s.", path)
    else:
        sys.stdout.writelines(lines)


def _check_target(path: Path, as_json: bool) -> None:
    suffixes = [_JSON_LINES] if as_json else [_CSV, _JSON_LINES]
    if path.suffix.lower() not in suffixes:
        raise UserError(f"--out={path} must end in {' or '.join(suffixes)}.")
    if os.path.lexists(path):
        raise UserError(f"--out={path} already exists. Choose another path, or delete it.")


def _dialogues(run: Run, data: str, split: str, reading: Reading) -> tuple[Iterable[Record], int]:
    """With the widest mode for a file that quotes them."""
    from vhred_jax.corpus.sources import open_source
    from vhred_jax.reporting.files import mode_allowed_by_runs
    from vhred_jax.runs.selection import records_to_answer

    if data:
        return records_to_answer(data, split, reading), run.folder.file_mode & open_source(data, reading).file_mode
    return run.select(split=split).records, mode_allowed_by_runs([run])
