"""Telling the user what was read."""

import collections
import logging
import textwrap
from collections.abc import Mapping

from vhred_jax.config import SPLITS
from vhred_jax.corpus.formats.names import listed
from vhred_jax.corpus.prepared import Prepared

log = logging.getLogger(__name__)

_MOST_NAMES, _MOST_READINGS, _EXAMPLE_TURNS = 6, 4, 3
_ROW = "{:10} {:>10} {:>11} {:>17} {:>15} {:>14}"


def describe_skipped(skipped: Mapping[str, int]) -> None:
    if any(skipped.values()):
        log.info("Left out: %s.", "; ".join(f"{count:,} {what}" for what, count in skipped.items() if count))


def describe_reading(prepared: Prepared) -> None:
    source, summary = prepared.source, prepared.summary
    files = {part.name: part.format for part in source.parts}
    formats = collections.Counter(files.values())
    read_as = ", ".join(name + (f" ({count} files)" if len(files) > 1 else "") for name, count in formats.items())
    log.info("Read %s as %s.", source.name, read_as)
    for reading in summary["readings"][:_MOST_READINGS]:
        share = f" ({reading['files']:,} of them)" if len(summary["readings"]) > 1 else ""
        log.info("  Shape%s: %s. As flags: %s", share, reading["shape"], reading["flags"])
    if summary["unused_fields"]:
        log.info("  Fields not used: %s.", listed(summary["unused_fields"]))
    if prepared.label_names:
        log.info("  Labels: %s.", listed(prepared.label_names))
    if prepared.has_background:
        log.info("  %s dialogues have a background.", f"{summary['with_background']:,}")
    for remark, count in summary["remarks"].items():
        log.info("  %s %s.", f"{count:,}", remark)
    if source.ignored:
        more = len(source.ignored) - _MOST_NAMES
        log.info("Not read: %s%s.", ", ".join(source.ignored[:_MOST_NAMES]), f" and {more} more" if more > 0 else "")
    describe_skipped(summary["skipped"])
    if summary["without_reply"]:
        log.info(
            "%s dialogues have fewer than two turns: they are not learned or scored.", f"{summary['without_reply']:,}"
        )


def describe(prepared: Prepared) -> None:
    describe_reading(prepared)
    summary = prepared.summary
    present = [split for split in SPLITS if prepared.size(split)]
    if not present:
        return
    log.info(_ROW.format("split", "dialogues", "turns", "turns mean/max", "words mean/max", "unknown words"))
    for split in present:
        sizes = summary["splits"][split]
        row = (
            f"{sizes['dialogues']:,}",
            f"{sizes['turns']:,}",
            f"{sizes['turns'] / sizes['dialogues']:.1f}/{sizes['longest_dialogue']:,}",
            f"{sizes['words'] / sizes['turns']:.1f}/{sizes['longest_turn']:,}",
            f"{sizes['unknown_words'] / max(sizes['words'], 1):.1%}",
        )
        log.info(_ROW.format(split, *row))
    if summary["made"]:
        log.info("Held out by hash, with duplicates on one side: %s.", " and ".join(summary["made"]))
    for split in present:
        if seen := summary["splits"][split]["seen"]:
            share = seen / prepared.size(split)
            log.warning(
                "%s %s dialogues (%.0f%%) have a duplicate or near-duplicate in training.",
                f"{seen:,}",
                split,
                100 * share,
            )
    turns = next(prepared.records(present[0])).turns
    # As repr, so that control characters in a corpus cannot act on the terminal.
    shown = [repr(textwrap.shorten(turn[:200], 70, placeholder=" ...")) for turn in turns[:_EXAMPLE_TURNS]]
    log.info("Example: %s%s", " -> ".join(shown), " -> ..." * (len(turns) > _EXAMPLE_TURNS))
