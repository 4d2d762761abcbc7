"""One self-contained HTML page: no script, and nothing fetched."""

import base64
import dataclasses
import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import jinja2
import numpy as np

from vhred_jax.config import Config, Decoding
from vhred_jax.corpus.records import Dialogue, Record
from vhred_jax.evaluation import catalog
from vhred_jax.reporting import plots
from vhred_jax.reporting.checksum import MARK, signed
from vhred_jax.reporting.exports import ARROWS, EXPORTS
from vhred_jax.reporting.opened_run import OpenedRun
from vhred_jax.reporting.seeds import path_text
from vhred_jax.reporting.table import Column, Table
from vhred_jax.runs.logs import read_metrics
from vhred_jax.runs.selection import Selection
from vhred_jax.version import __version__

_EXAMPLES, _REPLIES_PER_EXAMPLE, _LAST_EXAMPLE_TURN = 8, 4, 3
_MOST_COLUMNS = 7  # of metrics in one table; more go on in the next
_PATH_SETTINGS = ("data", "init_from", "vectors")


class _Example(NamedTuple):
    context: Dialogue
    true_reply: str
    replies: Sequence[list[str]]  # of each model


def page(
    table: Table,
    metrics: Sequence[str],
    runs: Sequence[OpenedRun],
    selection: Selection,
    other_data: str,
    decoding: Decoding,
) -> str:
    """`other_data` names what was evaluated, unless that is the runs' own data."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vhred_jax.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["in_parts"] = _in_parts
    colours = plots.colours(len(table.models))
    colour_of = {run: colour for model, colour in zip(table.models, colours, strict=True) for run in model.runs}
    run_colours = [colour_of[run] for run in range(len(runs))]
    first_seeds = [runs[model.runs[0]] for model in table.models]
    facts = [_facts(table, model.runs, runs, other_data) for model in table.models]
    shared = {name: facts[0][name] for name in facts[0] if len({each[name] for each in facts}) == 1}
    return environment.get_template("page.html").render(
        mark=MARK,
        version=__version__,
        arrows=ARROWS,
        table=table,
        colours=colours,
        shared_facts=shared,
        own_facts=[{name: fact for name, fact in each.items() if name not in shared} for each in facts],
        own_settings=_differing_settings(first_seeds),
        summary=table.columns(metrics, catalog.PAPER_METRICS),
        groups={title: table.columns(names, ()) for title, names in catalog.grouped(list(table.measured)).items()},
        charts=plots.learning_curves([read_metrics(run.folder) for run in runs], run_colours)
        + plots.kl_by_dimension([each.facts["kl_nats_by_dimension"] for each in table.evaluations], run_colours),
        downloads={suffix: signed(export(table, metrics)) for suffix, export in EXPORTS.items()},
        examples=_examples(first_seeds, selection, decoding),
    )


def _in_parts(columns: list[Column]) -> list[list[Column]]:
    """Of about equal width."""
    if not columns:
        return []
    width = math.ceil(len(columns) / math.ceil(len(columns) / _MOST_COLUMNS))
    return [columns[start : start + width] for start in range(0, len(columns), width)]


def _facts(table: Table, places: list[int], runs: Sequence[OpenedRun], other_data: str) -> dict[str, str]:
    """Of one model, whose runs are at these places."""
    run, facts = runs[places[0]], table.evaluations[places[0]].facts
    part = "all" if facts["split"] == "all" else f"{facts['split']} split"
    if other_data:
        part += f" of {_file_name(other_data)}"
    return {
        "Trained on": _file_name(run.config.data) or "not recorded",
        "Tokeniser": f"{run.config.tokenizer}, {run.writer.trained.tokenizer.size:,} types",
        "Evaluated on": f"{part} ({facts['dialogues']:,} dialogues, {facts['replies']:,} replies)",
        "Architecture": facts["model"],
        "Parameters": f"{facts['parameters']:,}",
        "Random seeds": ", ".join(str(runs[place].config.seed) for place in places),
        "Checkpoint at step": " / ".join(dict.fromkeys(f"{table.evaluations[place]['step']:,}" for place in places)),
        "Importance samples": str(facts["importance_samples"] or "-"),
    }


def _differing_settings(runs: Sequence[OpenedRun]) -> list[list[str]]:
    """For each run, as flags, the settings that it uses and that another uses with another value."""
    left_out = ["seed", "model", *(name for name, each in Config.declarations().items() if not each.defines_run)]
    used = [
        {
            name: _file_name(value) if name in _PATH_SETTINGS else value
            for name, value in run.record.used_settings().items()
            if name not in left_out
        }
        for run in runs
    ]
    return [
        [f"--{name}={value}" for name, value in own.items() if any(each.get(name, value) != value for each in used)]
        for own in used
    ]


def _file_name(path: str) -> str:
    """Without its folders, since the page is for sharing."""
    return path_text(PurePath(path).name)


def _examples(runs: Sequence[OpenedRun], selection: Selection, decoding: Decoding) -> list[_Example]:
    """Spread evenly over the dialogues. Tokens are chosen greedily, so that replies differ by z alone."""
    records = selection.records
    places = np.linspace(0, len(records) - 1, min(len(records), _EXAMPLES)).astype(int).tolist()
    chosen = [records[place] for place in places]
    turns = [min(1 + number % _LAST_EXAMPLE_TURN, len(record.turns) - 1) for number, record in enumerate(chosen)]
    contexts = list(map(Record.before, chosen, turns))
    shared = ("min_length", "max_length", "no_repeat_ngram", "allow_unknown", "seed")
    greedy = Decoding("greedy", **{name: getattr(decoding, name) for name in shared})

    def replies_of(run: OpenedRun) -> list[list[str]]:
        several = dataclasses.replace(greedy, samples=_REPLIES_PER_EXAMPLE if run.config.has_latent else 1)
        return [each.replies for each in run.generate(contexts, several)]

    by_example = zip(*map(replies_of, runs), strict=True)
    examples = zip(chosen, turns, by_example, strict=True)
    return [_Example(record.turns[:turn], record.turns[turn], replies) for record, turn, replies in examples]
