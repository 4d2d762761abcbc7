"""The one pass over a source: its words, splits, overlaps and statistics, written to a folder."""

import collections
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vhred_jax.config import SPLITS
from vhred_jax.corpus.chunks import WordChunk
from vhred_jax.corpus.decisions import DecisionLog
from vhred_jax.corpus.duplicates import DialogueHashes, seen_in
from vhred_jax.corpus.records import Record, Skipped, as_bytes
from vhred_jax.corpus.sources import UNSPLIT, Source
from vhred_jax.corpus.splits import hold_out, splits_to_make
from vhred_jax.corpus.tokens import bounds_of
from vhred_jax.corpus.words import count_words, has_unspaced_script, spaced_words

SUMMARY, ASSIGNMENT, WORD_COUNTS, TRAINING_HASHES = (
    "summary.json",
    "splits.npz",
    "word_counts.json",
    "training_prints.npz",
)

_CHUNK_CHARACTERS = 2**23
_MOST_WORD_TYPES = 2_000_000  # later ones go uncounted; reached by text without spaces, where each turn is a word
_GIVEN = (*SPLITS, UNSPLIT)


class _Marks(NamedTuple):
    """One entry per dialogue of the source."""

    given: np.ndarray  # index in _GIVEN
    has_reply: np.ndarray
    thread: np.ndarray  # a hash, or 0
    text: np.ndarray  # a hash of the exact text


def scan(source: Source, folder: Path) -> None:
    skipped: Skipped = collections.Counter()
    decisions, chunk_marks, chunk_hashes = DecisionLog(), [], []
    label_names, with_background = dict.fromkeys(source.reading.label_names), 0
    with ThreadPoolExecutor(1) as beside:
        saving = None
        for number, batch in enumerate(_batches(source.records(skipped, decisions.add))):
            records = [record for _, record in batch]
            label_names |= {name: None for record in records for name in record.labels}
            with_background += sum(bool(record.background) for record in records)
            if saving:
                saving.result()
            saving = beside.submit(_save_chunk, records, folder / f"chunk-{number:06}.npz")
            chunk_marks.append(_marks(batch))
            chunk_hashes.append(DialogueHashes.of([record.turns for record in records]))
        if saving:
            saving.result()
    marks, hashes = _Marks(*map(np.concatenate, zip(*chunk_marks, strict=True))), DialogueHashes.joined(chunk_hashes)
    del chunk_hashes

    label = np.where(marks.given < len(SPLITS), marks.given, 0).astype(np.int8)
    pool, made = splits_to_make(source)
    if pool:
        label[marks.given == _GIVEN.index(pool)] = 0
        if (in_pool := (marks.given == _GIVEN.index(pool)) & marks.has_reply).any():
            label[in_pool] = hold_out(hashes.chosen(in_pool), marks.thread[in_pool], made)
    members = {split: (label == index) & marks.has_reply for index, split in enumerate(SPLITS)}
    training, seen = hashes.chosen(members["train"]), np.zeros(len(label), bool)
    training.save(folder / TRAINING_HASHES)
    for split in SPLITS[1:]:
        if split not in made and members[split].any():
            seen[members[split]] = seen_in(training, hashes.chosen(members[split]))
    np.savez(folder / ASSIGNMENT, label=label, has_reply=marks.has_reply, seen=seen)

    statistics = _split_statistics(folder, members)
    for split, mask in members.items():
        statistics[split] |= {
            "seen": int(seen[mask].sum()),
            "sha256": hashlib.sha256(marks.text[mask].tobytes()).hexdigest(),
        }
    summary = {"splits": statistics, "made": made, "skipped": +skipped, "without_reply": int((~marks.has_reply).sum())}
    extras = {"label_names": list(label_names), "with_background": with_background}
    (folder / SUMMARY).write_text(json.dumps(summary | extras | decisions.to_json()))


def chunks_in(folder: Path) -> Iterator[tuple[WordChunk, slice]]:
    """Each chunk, and its dialogues' places in the source."""
    start = 0
    for path in sorted(folder.glob("chunk-*.npz")):
        chunk = WordChunk.load(path)
        yield chunk, slice(start, start := start + len(chunk.dialogue_lengths))


def _save_chunk(records: list[Record], path: Path) -> None:
    WordChunk.of(records).save(path)


def _batches(records: Iterable[tuple[str, Record]]) -> Iterator[list[tuple[str, Record]]]:
    batch, size = [], 0
    for given in records:
        batch.append(given)
        if (size := size + sum(map(len, given[1].turns)) + 50) > _CHUNK_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _marks(batch: list[tuple[str, Record]]) -> _Marks:
    exact = (hashlib.sha256(as_bytes(record.turns)).digest()[:8] for _, record in batch)
    return _Marks(
        np.array([_GIVEN.index(split) for split, _ in batch], np.int8),
        np.array([len(record.turns) > 1 for _, record in batch], bool),
        np.array([zlib.crc32(record.thread.encode(errors="replace")) for _, record in batch], np.uint32),
        np.frombuffer(b"".join(exact), np.uint64),
    )


def _split_statistics(folder: Path, members: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """Each split's sizes and its words that training lacks. Also stores the training split's word counts."""
    counts: dict[str, dict[str, int]] = {split: {} for split in SPLITS}
    statistics: dict[str, dict[str, Any]] = {
        split: dict.fromkeys(("dialogues", "turns", "words", "longest_dialogue", "longest_turn"), 0) for split in SPLITS
    }
    for chunk, places in chunks_in(folder):
        # What stands between spaces is several words in Chinese and Japanese.
        word_sizes = (
            np.array(list(map(count_words, chunk.words))) if has_unspaced_script("".join(chunk.words)) else None
        )
        for split, mask in members.items():
            part, known, sizes = chunk.chosen(mask[places]), counts[split], statistics[split]
            has_room = len(known) < _MOST_WORD_TYPES
            for word, count in part.word_counts():
                if has_room or word in known:
                    known[word] = known.get(word, 0) + count
            sizes["dialogues"] += len(part.dialogue_lengths)
            sizes["turns"] += len(part.turn_lengths)
            turn_lengths = part.turn_lengths
            if word_sizes is not None:
                turn_lengths = np.diff(bounds_of(word_sizes[part.numbers])[bounds_of(turn_lengths)])
            sizes["words"] += int(turn_lengths.sum())
            sizes["longest_dialogue"] = int(part.dialogue_lengths.max(initial=sizes["longest_dialogue"]))
            sizes["longest_turn"] = int(turn_lengths.max(initial=sizes["longest_turn"]))
    trained = {word for text in counts["train"] for word in spaced_words(text)}
    for split in SPLITS:
        new = ((text, count) for text, count in counts[split].items() if text not in counts["train"])
        statistics[split]["unknown_words"] = sum(
            count for text, count in new for word in spaced_words(text) if word not in trained
        )
    (folder / WORD_COUNTS).write_text(json.dumps(counts["train"]))
    return statistics
