"""Which dialogues a command on a finished run works on."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vhred_jax.config import SPLITS, Reading
from vhred_jax.corpus.duplicates import Prints, seen_in
from vhred_jax.corpus.overview import describe_reading, describe_skipped
from vhred_jax.corpus.prepared import Prepared, prepare
from vhred_jax.corpus.records import Dialogue, Record, Skipped
from vhred_jax.corpus.sources import UNSPLIT, open_source
from vhred_jax.errors import UserError
from vhred_jax.runs.folder import RunFolder


class Selection(NamedTuple):
    split: str
    dialogues: list[Dialogue]
    seen: np.ndarray  # [dialogues] whether each has a duplicate or near-duplicate in the run's training split


def dialogues_to_score(folder: RunFolder, source: str, split: str, reading: Reading) -> Selection:
    """From the run's own data if there is no `source`.

    With no `split` it is the test split, except that a source in one piece which the run was not trained on is
    scored whole.
    """
    record = folder.read_record()
    if source:
        prepared = prepare(source, reading)
        prepared.require_replies()
        is_foreign = prepared.fingerprints()["train"] != record.data_sha256["train"]
        given = prepared.source.given_splits
        if is_foreign and len(given) == 1 and split in ("", *given):
            split = UNSPLIT
        records = _split_of(prepared, split := split or "test")
    elif split == UNSPLIT:
        raise UserError(f"--split={UNSPLIT} needs --data.")
    elif split == "train":
        prepared = prepare(record.config.data, record.config)
        if prepared.fingerprints()["train"] != record.data_sha256["train"]:
            raise UserError(f"{record.config.data} no longer holds this run's training split. Name it with --data.")
        records = prepared.records(split)
    else:
        records = _records_of(
            str(folder.held_out(record, split := split or "test")), Reading(encoding="utf_8", format="json")
        )
    dialogues = [each.turns for each in records]
    return Selection(split, dialogues, seen_in(Prints.load(folder.training_prints(record)), Prints.of(dialogues)))


def contexts_to_answer(source: str, split: str, reading: Reading) -> list[Dialogue]:
    """With no `split`: all of a source in one piece, or else its test split."""
    given = open_source(source, reading).given_splits
    if split == UNSPLIT or (len(given) == 1 and split in ("", *given)):
        return [record.turns for record in _records_of(source, reading)]
    split = split or "test"
    contexts = [record.turns for label, record in prepare(source, reading).original_records() if label == split]
    if not contexts:
        raise UserError(f"{source} has no {split} split. Choose another with --split.")
    return contexts


def _records_of(source: str, reading: Reading) -> Iterable[Record]:
    skipped = Skipped()
    yield from (record for _, record in open_source(source, reading).records(skipped))
    describe_skipped(skipped)


def _split_of(prepared: Prepared, split: str) -> Iterable[Record]:
    describe_reading(prepared)
    if split == UNSPLIT:
        return (record for each in SPLITS for record in prepared.records(each))
    prepared.require_replies(split)
    return prepared.records(split)
