"""Where dialogues come from, and who may read what is made from them."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import chats, prepared, write_jsonl
from vhred_jax.corpus.prepared import prepare_dialogues
from vhred_jax.errors import UserError


@pytest.fixture
def open_folder():
    """Unlike pytest's own, a folder that everyone may enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.mark.parametrize(
    ("file", "folder", "allowed"),
    [(0o644, 0o755, 0o666), (0o600, 0o755, 0o600), (0o640, 0o755, 0o660), (0o644, 0o700, 0o600), (0o644, 0o750, 0o660)],
)
def test_the_least_readable_file_or_folder_sets_the_mode(open_folder, file, folder, allowed):
    write_jsonl(open_folder / "train.jsonl", chats(9)).chmod(0o644)
    write_jsonl(open_folder / "test.jsonl", chats(3, seed=1)).chmod(file)
    for path in (open_folder, open_folder / "test.jsonl"):
        os.chown(path, -1, os.getegid())
    open_folder.chmod(folder)
    assert prepared(open_folder).file_mode == allowed


def test_another_groups_corpus_is_private(open_folder, monkeypatch):
    path = write_jsonl(open_folder / "chats.jsonl", chats(9))
    path.chmod(0o640)
    monkeypatch.setattr(os, "getegid", lambda: path.stat().st_gid + 1)
    assert prepared(path).file_mode == 0o600


def test_dialogues_in_memory_fare_as_a_file_does(tmp_path):
    dialogues = chats(60)
    expected = prepared(write_jsonl(tmp_path / "chats.jsonl", dialogues)).fingerprints()
    messages = [{"messages": [{"content": turn} for turn in each], "score": np.float32(1)} for each in dialogues]
    for given in (dialogues, map(tuple, dialogues), map(np.array, dialogues), messages):
        data = prepare_dialogues(given)
        assert (data.fingerprints(), data.file_mode, data.was_split_here) == (expected, 0o600, True)
    data = prepare_dialogues({"train": dialogues[:50], "dev": iter(dialogues[50:])})
    assert ([each.turns for each in data.records("validation")], data.was_split_here) == (dialogues[50:], False)


@pytest.mark.parametrize(
    ("given", "phrase"), [(["hi", "hello"], ":1: a dialogue is a list"), ({"turns": []}, "not a split"), ([], "empty")]
)
def test_mistakes_in_memory(given, phrase):
    with pytest.raises(UserError, match=phrase):
        prepare_dialogues(given)
