"""Which dialogues a command on a finished run works on."""

import hashlib

from vhred_jax.corpus.jsonl import Dialogue, read_jsonl, to_jsonl
from vhred_jax.corpus.sources import UNSPLIT, read_source
from vhred_jax.corpus.splits import load_splits, make_splits, with_replies
from vhred_jax.errors import UserError
from vhred_jax.runs.folder import RunFolder


def dialogues_to_score(folder: RunFolder, source: str, split: str, encoding: str) -> tuple[str, list[Dialogue]]:
    """The split's name and dialogues, from the run's own data if there is no `source`.

    With no `split` it is the test split, except that a single file which the run was not trained on is scored whole.
    """
    record = folder.read_record()
    if not source:
        return split or "test", _own_split(folder, split or "test")
    given = read_source(source, encoding)
    if split != UNSPLIT:
        splits = make_splits(given, source)
        if split or UNSPLIT not in given or splits.fingerprints()["train"] == record.data_sha256["train"]:
            return split or "test", _not_empty(splits[split or "test"], source, split or "test")
    return UNSPLIT, with_replies([each for dialogues in given.values() for each in dialogues], source)


def contexts_to_answer(source: str, split: str, encoding: str) -> list[Dialogue]:
    """With no `split`: all of a single file, or a folder's test split."""
    given = read_source(source, encoding)
    if split == UNSPLIT or (not split and len(given) == 1):
        return [each for dialogues in given.values() for each in dialogues]
    split = split or "test"
    return given[split] if split in given else _not_empty(make_splits(given, source)[split], source, split)


def _own_split(folder: RunFolder, split: str) -> list[Dialogue]:
    record = folder.read_record()
    if split == UNSPLIT:
        raise UserError(f"--split={UNSPLIT} needs --data.")
    if split == "train":
        origin, dialogues = record.config.data, load_splits(record.config.data, record.config.encoding).train
    else:
        path = folder.held_out(split)
        origin, dialogues = str(path), read_jsonl(path, "utf_8") if path.exists() else []
    if hashlib.sha256(to_jsonl(dialogues)).hexdigest() != record.data_sha256[split]:
        raise UserError(f"{origin} no longer holds this run's {split} split. Name what to score with --data.")
    return _not_empty(dialogues, f"The data of {folder}", split)


def _not_empty(dialogues: list[Dialogue], source: str, split: str) -> list[Dialogue]:
    if not dialogues:
        raise UserError(f"{source} has no {split} split. Choose another with --split.")
    return dialogues
