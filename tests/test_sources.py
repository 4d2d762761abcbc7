"""Where dialogues come from, and who may read what is made from them."""

import gzip
import io
import json
import os
import shutil
import stat
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from tests.support import ROOT, chats, prepared, read, vhred, write_jsonl
from vhred_jax.config import Reading
from vhred_jax.corpus import cache, documents
from vhred_jax.corpus.prepared import prepare_dialogues, prepare_source
from vhred_jax.corpus.sources import open_source
from vhred_jax.errors import UserError


@pytest.fixture
def open_folder():
    """Unlike pytest's own, a folder that everyone may enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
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


def numbered(path, count, word="hi"):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_jsonl(path, [[word, f"{path.name} {n}"] for n in range(count)])


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["dev-team.jsonl", "sales.jsonl", "training-room.jsonl"], ["all"] * 3),
        (["test.jsonl", "chats.jsonl"], ["train", "test"]),
        (["a_train.jsonl", "a_dev.jsonl", "a_all.jsonl"], ["train", "validation"]),
        (["dev/2024-01-01.json", "general/2024-01-01.json"], ["all"] * 2),
    ],
)
def test_a_word_in_a_name_drops_no_files(tmp_path, names, splits):
    for name in names:
        numbered(tmp_path / name, 3, name)
    assert [part.split for part in open_source(str(tmp_path), Reading()).parts] == splits


def test_files_beside_a_training_split_are_not_opened(tmp_path, monkeypatch):
    numbered(tmp_path / "train.jsonl", 3)
    for n in range(20):
        numbered(tmp_path / f"raw/{n}.jsonl", 1)
    opened, binary = set(), documents._binary
    monkeypatch.setattr(documents, "_binary", lambda path: opened.add(path.name) or binary(path))
    assert (len(prepared(tmp_path).source.ignored), opened) == (20, {"train.jsonl"})


def test_linked_folders_are_read_once(tmp_path):
    numbered(tmp_path / "data/a.jsonl", 2)
    numbered(tmp_path / "elsewhere/b.jsonl", 3)
    (tmp_path / "data/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    assert len(read(tmp_path / "data")[0]) == 5


def test_our_own_outputs_are_not_corpus(tmp_path, corpus_file, finished_run, monkeypatch):
    shutil.copy(corpus_file, tmp_path)
    shutil.copytree(finished_run, tmp_path / "runs/first")
    shutil.copytree(finished_run, tmp_path, dirs_exist_ok=True)
    (tmp_path / "train.log").write_text("Read chats.jsonl as json.\n\nstep 1, loss 5.0\n")
    (tmp_path / "replies.jsonl").write_text(
        vhred("generate", f"--workdir={finished_run}", f"--input={ROOT}/data/samples/contexts.jsonl").out
    )
    assert vhred("export", f"--workdir={finished_run}", f"--out={tmp_path}/model.zip").status == 0
    (tmp_path / "report.html").write_text("<p>hi</p>")
    monkeypatch.setenv("VHRED_CACHE", str(tmp_path / "cache"))
    assert prepared(corpus_file).fingerprints() == prepared(tmp_path).fingerprints()


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_tar_archives(tmp_path, compression):
    with tarfile.open(tmp_path / "corpus.tar", f"w:{compression}") as archive:
        for name, content in {"./c/test.txt": b"c __eou__ d", "./c/train.gz": gzip.compress(b"a __eou__ b")}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    found = [(split, record.turns) for split, record in prepared(tmp_path / "corpus.tar").original_records()]
    assert found == [("train", ["a", "b"]), ("test", ["c", "d"])]


def test_parquet_with_nanoseconds_and_arrow(tmp_path):
    times = pyarrow.array([1_700_000_002_000_000_001, 1_700_000_001_000_000_001], pyarrow.timestamp("ns"))
    table = pyarrow.table({"chat": [1, 1], "time": times, "text": ["b", "a"]})
    pyarrow.parquet.write_table(table, tmp_path / "rows")
    with pyarrow.ipc.new_stream(tmp_path / "arrow", table.schema) as writer:
        writer.write_table(table)
    assert read(tmp_path / "rows")[0] == read(tmp_path / "arrow")[0] == [["a", "b"]]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Un café ?"),
        ("cp1252", "It is £5"),
        ("cp1251", "Привет, как дела?"),
        ("shift_jis", "こんにちは、元気？"),
    ],
)
def test_encodings(tmp_path, encoding, text):
    (tmp_path / "file").write_bytes(f"{text} __eou__ ok".encode(encoding))
    assert read(tmp_path / "file")[0] == [[text, "ok"]]


def test_a_file_that_changes_while_it_is_read_leaves_the_cache_sound(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [["first", "version"]])
    source = open_source(str(path), Reading())
    write_jsonl(path, [["other", "version"]])
    with pytest.raises(UserError, match="changed while"):
        prepare_source(source)
    write_jsonl(path, [["first", "version"]])
    assert next(prepared(path).records("train")).turns == ["first", "version"]


def test_a_pipe_can_be_opened_twice():
    reader, writer = os.pipe()
    os.write(writer, b"a __eou__ b\n")
    os.close(writer)
    assert read(f"/dev/fd/{reader}")[0] == read(f"/dev/fd/{reader}")[0] == [["a", "b"]]
    assert prepared(f"/dev/fd/{reader}").file_mode == 0o600


def test_the_cache_removes_only_its_own_leftovers(tmp_path, monkeypatch):
    monkeypatch.setenv("VHRED_CACHE", str(tmp_path))
    for name, content in [("building-plans", "house.txt"), ("building-x", cache._SCRATCH_MARK)]:
        (tmp_path / name).mkdir()
        (tmp_path / name / content).touch()
        for path in (tmp_path / name / content, tmp_path / name):
            os.utime(path, (0, 0))
    cache.cached("kind", 1, lambda folder: None)
    assert [path.name for path in tmp_path.glob("building-*")] == ["building-plans"]


def test_what_convert_writes_is_as_private_as_the_corpus(open_folder):
    path = numbered(open_folder / "a.jsonl", 9)
    path.chmod(0o600)
    (open_folder / "out/empty").mkdir(parents=True)
    for out in ("one.jsonl", "splits", "empty"):
        assert vhred("convert", f"--data={path}", f"--out={open_folder}/out/{out}").status == 0
    assert [stat.S_IMODE(each.stat().st_mode) for each in (open_folder / "out").rglob("*.jsonl")] == [0o600] * 7
    vhred("convert", f"--data={path}", f"--out={open_folder}/x.csv").assert_refused("JSON Lines", "x.jsonl")


def test_a_long_export_is_cut_at_its_pauses(tmp_path):
    days = [(month, day) for month in (1, 2, 3) for day in range(1, 29)]
    log = [
        f"{day:02}/{month:02}/2024, 09:0{n} - {'AB'[n % 2]}: {day} {month} {n}\n"
        for month, day in days
        for n in range(4)
    ]
    (tmp_path / "chat.txt").write_text("".join(log))
    assert read(tmp_path / "chat.txt")[0] == [[f"{day} {month} {n}" for n in range(4)] for month, day in days]
    assert prepared(tmp_path / "chat.txt").size("validation") > 0
    assert len(read(tmp_path / "chat.txt", pause_minutes=0)[0]) == 1


def test_disorder_that_is_left_is_counted(tmp_path):
    rows = [f"{n},2024-01-01 10:0{int(turn == 'a' and n == 0)},{turn}" for n in range(30) for turn in "ab"]
    rows += [f"{n},2024-01-01 10:05,c" for n in range(30)]
    (tmp_path / "a.csv").write_text("\n".join(["chat,time,text", *rows]))
    outcome = vhred("convert", f"--data={tmp_path}/a.csv")
    assert outcome.lines()[0]["turns"] == ["a", "b", "c"]
    assert "1 dialogues have times out of order" in outcome.err
    assert "--order_column=none" in outcome.err


def write_messages(path, links):
    messages = [
        {"id": name, "conversation_id": root, "speaker": name, "reply_to": parent, "text": f"I am {name}"}
        for root, name, parent in links
    ]
    path.write_text("\n".join(map(json.dumps, messages)))
    return path


def test_threads_survive_conversion(tmp_path):
    links = [
        (n, f"{n}{name}", to and f"{n}{to}") for n in range(99) for name, to in zip("abcd", [None, *"abb"], strict=True)
    ]
    path = write_messages(tmp_path / "utterances.jsonl", links)
    assert vhred("convert", f"--data={path}", f"--out={tmp_path}/one.jsonl").status == 0
    assert prepared(tmp_path / "one.jsonl").fingerprints() == prepared(path).fingerprints()


def test_a_tree_that_would_grow_out_of_proportion_is_refused(tmp_path):
    links = [(0, f"{name}{n}", f"m{n - 1}" if n else None) for n in range(2000) for name in "ms"]
    path = write_messages(tmp_path / "utterances.jsonl", links)
    vhred("convert", f"--data={path}").assert_refused("20 times", "--parent_column=none")
    assert sum(map(len, read(path, parent_column="none")[0])) == 4000


@pytest.mark.parametrize(
    "dialogue",
    [
        lambda n: [
            "Welcome to our support, how can I help?",
            f"my order number {n} has not come",
            "Thanks for contacting us, and goodbye.",
        ],
        lambda n: [chr(0x1F600 + n % 20), chr(0x1F600 + n // 20)],
    ],
    ids=["canned lines", "emoji"],
)
def test_dialogues_that_only_look_alike_are_split(tmp_path, dialogue):
    data = prepared(write_jsonl(tmp_path / "a.jsonl", list(map(dialogue, range(300)))))
    assert min(data.size("validation"), data.size("test")) > 5
    for split in ("train", "validation"):
        write_jsonl(tmp_path / f"{split}.jsonl", [each.turns for each in data.records(split)])
    assert not prepared(tmp_path).seen("validation").any()
