"""Which dialogues a command on a finished run works on."""

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vhred_jax.config import Reading
from vhred_jax.corpus.duplicates import Prints, seen_in
from vhred_jax.corpus.overview import describe_reading, describe_skipped
from vhred_jax.corpus.prepared import prepare
from vhred_jax.corpus.records import Record, Skipped
from vhred_jax.corpus.sources import UNSPLIT, open_source
from vhred_jax.errors import UserError
from vhred_jax.runs.folder import RunFolder

_OUR_FORMAT = Reading(encoding="utf_8", format="json")


class Selection(NamedTuple):
    split: str
    records: list[Record]
    seen: np.ndarray  # [dialogues] whether each has a duplicate or near-duplicate in the run's training split
    has_speakers: bool = False  # whether their names were read


def dialogues_to_score(folder: RunFolder, source: str, split: str, reading: Reading) -> Selection:
    """From the run's own data if there is no `source`.

    With no `split` it is the test split, except that a source in one piece which the run was not trained on is
    scored whole.
    """
    record = folder.read_record()
    with_speakers = record.config.has_speakers
    if source:
        prepared = prepare(source, reading)
        prepared.require_replies()
        is_foreign = prepared.fingerprints()["train"] != record.data_sha256["train"]
        given = prepared.source.given_splits
        if is_foreign and len(given) == 1 and split in ("", *given):
            split = UNSPLIT
        split = split or "test"
        describe_reading(prepared)
        prepared.require_replies(None if split == UNSPLIT else split)
        records = prepared.records(split, with_speakers)
    elif split == UNSPLIT:
        raise UserError(f"--split={UNSPLIT} needs --data.")
    elif split == "train":
        prepared = prepare(record.config.data, record.config)
        if prepared.fingerprints()["train"] != record.data_sha256["train"]:
            raise UserError(f"{record.config.data} no longer holds this run's training split. Name it with --data.")
        records = prepared.records(split, with_speakers)
    else:
        stored = open_source(str(folder.held_out(record, split := split or "test")), _OUR_FORMAT)
        records = (each for _, each in stored.records(Skipped()))
    chosen = list(records)
    prints = Prints.of([each.turns for each in chosen])
    return Selection(split, chosen, seen_in(Prints.load(folder.training_prints(record)), prints), with_speakers)


def records_to_answer(source: str, split: str, reading: Reading) -> Iterator[Record]:
    """With no `split`: all of a source in one piece, or else its test split.

    They come as a stream, but the source is read through once beforehand, so that a fault in it stops all at once.
    """
    opened, skipped = open_source(source, reading), Skipped()
    if split == UNSPLIT or (len(opened.given_splits) == 1 and split in ("", *opened.given_splits)):
        collections.deque(opened.records(skipped), 0)
        describe_skipped(skipped)
        return (record for _, record in opened.records(Skipped()))
    split, prepared = split or "test", prepare(source, reading)
    if split not in prepared.splits_in_use():
        raise UserError(f"{source} has no {split} split. Choose another with --split.")
    return (record for label, record in prepared.original_records() if label == split)


def contexts_of(records: Iterable[Record], which: str) -> Iterator[Record]:
    """Each dialogue `whole`; or what comes before its last turn; or what comes before each turn but its first."""
    skipped = Skipped()
    for record in records:
        if which == "whole":
            yield record
        else:
            skipped["dialogues of fewer than two turns"] += len(record.turns) < 2
            yield from map(record.before, range(1, len(record.turns))[-1 if which == "before_last" else 0 :])
    describe_skipped(skipped)
