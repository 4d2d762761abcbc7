"""Evaluations on standard output."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from vhred_jax.evaluation import catalog
from vhred_jax.reporting.numbers import decimals_for, interval_text, number_text
from vhred_jax.strict_json import to_json

if TYPE_CHECKING:
    from vhred_jax.evaluation.estimates import Evaluation
    from vhred_jax.reporting.table import Table

_WIDTH = 110  # characters
_GAP = "  "
_NOTED_FACTS = {
    "caveat": "Caveat: {}.",
    "side_information": "The model was told {}.",
    "decoding": "Replies were generated with {}.",
    "vectors": "Word vectors are {}.",
    "bleu_signature": "BLEU signature: {}",
}


def print_evaluation(evaluation: Evaluation, metrics: Sequence[str], as_json: bool) -> None:
    if as_json:
        print(to_json(evaluation.to_dict()))
        return
    facts, measured, shows_all = evaluation.facts, evaluation.measured, catalog.ALL in metrics
    if shows_all:
        print_columns([[name, str(fact)] for name, fact in facts.items() if isinstance(fact, str | int | float)])
    else:
        print(_what_was_measured(facts))
    rows = [["", "value", "95% interval", "scale", "fingerprint"]]
    for title, names in catalog.grouped(list(measured) if shows_all else metrics or _main_metrics(evaluation)).items():
        rows.append([title, "", "", "", ""])
        for name in names:
            if found := measured.get(name):
                low, high = found.interval or (found.value, found.value)
                decimals = decimals_for([found.value], [(high - low) / 2])
                numbers = [number_text(found.value, decimals), interval_text(found.interval, decimals)]
                rows.append([f"  {name}", *numbers, catalog.describe(name).reading, found.fingerprint])
            else:
                rows.append([f"  {name}", "-", "", "not measured", ""])
    print()
    print_columns(rows if shows_all else [row[:-1] for row in rows])
    if not shows_all:
        _print_notes([note.format(facts[name]) for name, note in _NOTED_FACTS.items() if name in facts], metrics)


def print_comparison(table: Table, metrics: Sequence[str], as_json: bool) -> None:
    """A row for each model, with its test below it. Columns that do not fit go on in a further table."""
    from vhred_jax.reporting.exports import one_line, value_text

    if as_json:
        print(to_json(table.to_dict()))
        return
    columns = table.columns(metrics, catalog.MAIN_METRICS)
    names = [""]
    for model in table.models:
        seeds = f" ({len(model.runs)} seeds)" if len(model.runs) > 1 else ""
        names += [one_line(model.name) + seeds, ""]
    parts = [[names]]
    for column in columns:
        texts = [column.name]
        for cell in column.cells:
            texts += [value_text(cell), cell.test_text if cell else ""]
        if len(parts[-1]) > 1 and sum(max(map(len, each)) + len(_GAP) for each in (*parts[-1], texts)) > _WIDTH:
            parts.append([names])
        parts[-1].append(texts)
    for number, part in enumerate(parts):
        if number:
            print()
        print_columns([row for row in zip(*part, strict=True) if any(row)])
    _print_notes(table.notes(columns), metrics)


def _what_was_measured(facts: dict[str, Any]) -> str:
    if "model" not in facts:  # another system's replies
        return (
            f"Contexts: {facts['contexts']:,}. Replies per context: {facts['samples_per_context']:g}. "
            f"References per context: {facts['references_per_context']:.3g}."
        )
    samples = f", with {facts['importance_samples']:,} importance samples" if facts["importance_samples"] else ""
    unseen = "" if facts["unseen_dialogues"] is None else f" ({facts['unseen_dialogues']:,} unseen in training)"
    part = "the whole source" if facts["split"] == "all" else f"{facts['split']} split"
    return (
        f"Model: {facts['model']} at step {facts['step']:,}, {facts['parameters']:,} parameters{samples}\n"
        f"Data:  {part}, {facts['dialogues']:,} dialogues{unseen}, {facts['replies']:,} replies, "
        f"{facts['tokens']:,} tokens"
    )


def _main_metrics(evaluation: Evaluation) -> list[str]:
    """Without those that say nothing of this model or this data."""
    facts, names = evaluation.facts, set(catalog.MAIN_METRICS)
    if "model" not in facts:
        return list(evaluation.measured.keys() & {*names, "multi_bleu_f1", "embedding_greedy", "embedding_extrema"})
    if not facts["importance_samples"]:
        names.remove("perplexity_bound")
    if facts["model"] in ("hred", "lm"):
        names -= catalog.GROUPS["The latent"].keys()
    if facts["unseen_dialogues"] == facts["dialogues"]:
        names.remove("unseen_perplexity")
    if "conversation_kl_nats_per_dialogue" in evaluation.measured:
        names.add("whole_dialogue_perplexity_bound")
    return list(evaluation.measured.keys() & names)


def _print_notes(notes: list[str], metrics: Sequence[str]) -> None:
    print()
    for note in notes if metrics else [*notes, "--metrics=all shows every metric, and --json every digit."]:
        print(textwrap.fill(note, _WIDTH, subsequent_indent=_GAP, break_long_words=False))


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(_GAP.join(map(str.ljust, row, widths)).rstrip())
