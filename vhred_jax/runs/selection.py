"""Which dialogues a command on a finished run works on."""

import collections
import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vhred_jax.config import Reading
from vhred_jax.corpus.duplicates import DialogueHashes, seen_in
from vhred_jax.corpus.overview import describe_reading, describe_skipped
from vhred_jax.corpus.prepared import Prepared, prepare
from vhred_jax.corpus.records import Record, Skipped
from vhred_jax.corpus.sources import UNSPLIT, open_source
from vhred_jax.errors import UserError
from vhred_jax.runs.export import Export, sketch_of
from vhred_jax.runs.folder import TRAINING_HASHES, RunFolder
from vhred_jax.runs.record import IN_MEMORY, RunRecord

log = logging.getLogger(__name__)

_OUR_FORMAT = Reading(encoding="utf_8", format="json")
_LIKE_SKETCHES = 0.2  # the share of equal entries; unrelated corpora have 1 in 256


class Selection(NamedTuple):
    split: str
    records: list[Record]
    seen: (
        np.ndarray
    )  # [dialogues] whether each has a duplicate or near-duplicate in all that the weights were trained on
    has_speakers: bool = False  # whether their names were read
    seen_is_known: bool = True  # if not, all count as seen, so that no `unseen_` metric is computed
    has_background: bool = False  # whether it was read


def dialogues_to_score(folder: RunFolder, source: str, split: str, reading: Reading) -> Selection:
    """From the run's own data if there is no `source`.

    With no `split` it is the test split, except that a source in one piece is scored whole, unless it is a version
    of the corpus that the weights were trained on.
    """
    record = folder.read_record()
    config, trained_on = record.config, folder.read_seen_hashes(record)
    if source:
        prepared = prepare(source, reading, labels_if_any=config.labels if config.has_labels else "")
        split, records = _from_source(folder, record, prepared, split, trained_on)
    elif split == UNSPLIT:
        raise UserError(f"--split={UNSPLIT} needs --data.")
    elif split == "train" and not isinstance(folder, Export):
        if record.config.data == IN_MEMORY:
            raise UserError(f"{folder} was trained on dialogues in memory, and does not keep them. Give --data.")
        prepared = prepare(record.config.data, record.config)
        if prepared.fingerprints()["train"] != record.data_sha256["train"]:
            raise UserError(f"{record.config.data} no longer holds this run's training split. Name it with --data.")
        records = list(prepared.records(split, *config.extras_read))
    else:
        stored = open_source(str(folder.held_out(record, split := split or "test")), _OUR_FORMAT)
        records = [each for _, each in stored.records(Skipped())]
    if trained_on is None:
        log.warning(
            "%s does not say which dialogues its weights were trained on: there are no unseen_ metrics.", folder
        )
    seen = np.ones(len(records), bool) if trained_on is None else seen_in(trained_on, _hashes_of(records))
    return Selection(split, records, seen, config.has_speakers, trained_on is not None, config.reads_background)


def _from_source(
    folder: RunFolder, record: RunRecord, prepared: Prepared, split: str, trained_on: DialogueHashes | None
) -> tuple[str, list[Record]]:
    prepared.require_replies()
    describe_reading(prepared)
    given, own = prepared.source.given_splits, folder.read_hashes(record, TRAINING_HASHES)
    is_same = prepared.fingerprints()["train"] == record.data_sha256.get("train")
    is_version = is_same or _is_version_of_corpus(folder, prepared, own if trained_on is None else trained_on)
    if not (is_same or (is_version and prepared.was_split_here)) and len(given) == 1 and split in ("", *given):
        split = UNSPLIT
    split = split or "test"
    prepared.require_replies(None if split == UNSPLIT else split)
    records = list(prepared.records(split, *record.config.extras_read))
    if is_version and not is_same and split in prepared.made_splits and own is not None:
        # An edit can move a group of duplicates from one split to another.
        is_trained = seen_in(own, _hashes_of(records))
        if is_trained.all():
            raise UserError(
                f"{folder} was trained on all of the {split} split of {prepared.source.name}. "
                f"To score training dialogues, give --split={UNSPLIT}."
            )
        log.info("This is a version of the training corpus, so only its held-out %s dialogues are scored.", split)
        records = list(itertools.compress(records, ~is_trained))
    return split, records


def _is_version_of_corpus(folder: RunFolder, prepared: Prepared, trained_on: DialogueHashes | None) -> bool:
    """Whether it is the training corpus reordered, grown or cut: most of the one is in the other."""
    ours = DialogueHashes.load(prepared.training_hashes)
    if trained_on is not None:
        offered, trained = np.unique(ours.whole), np.unique(trained_on.whole)
        return 2 * len(np.intersect1d(offered, trained, assume_unique=True)) > min(len(offered), len(trained))
    sketch = folder.manifest.training_sketch if isinstance(folder, Export) else []
    equal = sum(one == other for one, other in zip(sketch, sketch_of(ours), strict=False))
    return equal > _LIKE_SKETCHES * len(sketch)


def _hashes_of(records: list[Record]) -> DialogueHashes:
    return DialogueHashes.of([each.turns for each in records])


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
