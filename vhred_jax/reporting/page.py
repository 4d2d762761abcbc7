"""One self-contained HTML page: no script, and nothing fetched."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import numpy as np

from vhred_jax import __version__
from vhred_jax.config import Config, Decoding
from vhred_jax.corpus.records import Dialogue, Record
from vhred_jax.reporting import plots
from vhred_jax.reporting.exports import EXPORTS, MARK
from vhred_jax.reporting.table import Table
from vhred_jax.runs.logs import read_metrics
from vhred_jax.runs.selection import Selection

if TYPE_CHECKING:
    from vhred_jax.api.run import Run

_EXAMPLES, _REPLIES_PER_EXAMPLE, _LAST_EXAMPLE_TURN = 8, 4, 3
_FACTS = ("model", "parameters", "step", "split", "dialogues", "replies", "tokens", "importance_samples")


class _Example(NamedTuple):
    context: Dialogue
    true_reply: str
    replies: Sequence[list[str]]  # of each run


def page(table: Table, runs: Sequence["Run"], selection: Selection, decoding: Decoding) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vhred_jax.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    facts = {name: [each.facts[name] for each in table.evaluations] for name in _FACTS}
    settings = {name: [getattr(run.config, name) for run in runs] for name in Config.declarations()}
    # Paths are left out: the page is for sharing.
    differing = {
        name: values
        for name, values in settings.items()
        if len(set(values)) > 1 and name not in ("data", "init_from", "vectors", *_FACTS)
    }
    return environment.get_template("page.html").render(
        mark=MARK,
        version=__version__,
        table=table,
        colours=plots.colours(len(runs)),
        facts=facts | differing,
        charts=plots.learning_curves([read_metrics(run.folder) for run in runs])
        + plots.kl_by_dimension([each.facts["kl_nats_by_dimension"] for each in table.evaluations]),
        downloads={suffix: export(table).encode() for suffix, export in EXPORTS.items()},
        examples=_examples(runs, selection, decoding),
    )


def _examples(runs: Sequence["Run"], selection: Selection, decoding: Decoding) -> list[_Example]:
    """Spread evenly over the dialogues. Tokens are chosen greedily, so that replies differ by z alone."""
    records = selection.records
    places = np.linspace(0, len(records) - 1, min(len(records), _EXAMPLES)).astype(int).tolist()
    chosen = [records[place] for place in places]
    turns = [min(1 + number % _LAST_EXAMPLE_TURN, len(record.turns) - 1) for number, record in enumerate(chosen)]
    contexts = list(map(Record.before, chosen, turns))
    shared = ("min_length", "max_length", "no_repeat_ngram", "allow_unknown", "seed")
    greedy = Decoding("greedy", **{name: getattr(decoding, name) for name in shared})

    def replies_of(run: "Run") -> list[list[str]]:
        several = dataclasses.replace(greedy, samples=_REPLIES_PER_EXAMPLE if run.config.has_latent else 1)
        return [each.replies for each in run.generate(contexts, several)]

    by_example = zip(*map(replies_of, runs), strict=True)
    examples = zip(chosen, turns, by_example, strict=True)
    return [_Example(record.turns[:turn], record.turns[turn], replies) for record, turn, replies in examples]
