"""Duplicates, splits, the cache and word vectors."""

import itertools
import random
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from tests.support import ROOT, SCRIPTS, SMALL_RUN, chats, metrics, prepared, read, vhred, write_jsonl
from vhred_jax.corpus import scan
from vhred_jax.corpus.chunks import WordChunk
from vhred_jax.corpus.duplicates import DialogueHashes, duplicate_groups, seen_in
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.tokenizers import TOKENIZERS, UNKNOWN, WhitespaceTokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.corpus.vectors import with_vectors
from vhred_jax.runs.trained import load_trained


def spoken(names):
    """A dialogue with a long turn for each capital letter, and a short one for each other."""
    return [f"this is the rather long turn {name}" if name.isupper() else name for name in names]


def splits_of(source):
    data = prepared(source)
    return {split: [each.turns for each in data.records(split)] for split in ("train", "validation", "test")}


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        (["Don't go.", "Ça va?"], ["do n ’ t  GO", "çA va"], True),
        (["a b", "c"], ["a", "b c"], False),
        (["a", "b"], ["b", "a"], False),
        (spoken("ABCDE"), spoken("AXCYE"), True),
        (spoken("ABC"), spoken("CxBA"), True),
        (spoken("AB"), spoken("XYABZ"), True),
        (spoken("Ax"), spoken("Ay"), True),
        (spoken("ABCD"), spoken("ABXY"), False),
        (spoken("Ax"), spoken("AB"), False),
        (spoken("abcX"), spoken("abcY"), False),
    ],
)
def test_what_counts_as_a_duplicate(first, second, alike):
    assert (len(set(duplicate_groups(DialogueHashes.of([first, second])))) == 1) == alike
    assert seen_in(DialogueHashes.of([spoken("QR"), first]), DialogueHashes.of([second, spoken("ST")])).tolist() == [
        alike,
        False,
    ]


def test_groups_agree_with_comparing_all_pairs(corpora):
    dialogues, _ = read(corpora / "dailydialog/train.zip")
    letters = [[re.sub(r"[\W_]", "", turn.casefold()) for turn in each] for each in dialogues[:2500]]
    long = [{turn for turn in each if len(turn.encode()) >= 20} for each in letters]
    alike = np.zeros((len(letters),) * 2, bool)
    for a, b in itertools.combinations(range(len(letters)), 2):
        shared, (fewer, more) = len(long[a] & long[b]), sorted([len(long[a]), len(long[b])])
        alike[a, b] = letters[a] == letters[b] or (2 * shared > fewer and (shared > 1 or more == 1))
    assert alike.sum() > 50
    assert duplicate_groups(DialogueHashes.of(dialogues[:2500])).tolist() == connected_components(alike)[1].tolist()


def test_a_quarter_of_dailydialogs_test_set_is_in_its_training_set(corpora):
    assert prepared(corpora / "dailydialog").seen("test").mean() == pytest.approx(0.25, abs=0.03)


def test_made_splits_ignore_order_and_keep_near_duplicates_together(tmp_path):
    dialogues = [[f"this is turn {turn} of dialogue {n}" for turn in range(4)] for n in range(3000)]
    copies = [[each[0].upper() + "!", "something else", *each[2:]] for each in dialogues]
    splits = splits_of(write_jsonl(tmp_path / "a", dialogues + copies))
    assert [len(splits["validation"]), len(splits["test"])] == pytest.approx([300, 300], abs=70)
    assert sorted(itertools.chain(*splits.values())) == sorted(dialogues + copies)
    assert sum(len({each[-1] for each in split}) for split in splits.values()) == 3000
    shuffled = splits_of(write_jsonl(tmp_path / "b", random.Random(0).sample(dialogues + copies, 6000)))
    assert sorted(shuffled["test"]) == sorted(splits["test"])


@pytest.mark.parametrize(("count", "sizes"), [(1, [1, 0, 0]), (2, [1, 1, 0]), (3, [1, 1, 1]), (5, [3, 1, 1])])
def test_the_smallest_corpora_keep_a_training_dialogue(tmp_path, count, sizes):
    splits = splits_of(write_jsonl(tmp_path / "a", [["hi", str(n)] for n in range(count)]))
    assert list(map(len, splits.values())) == sizes


def test_a_huge_group_of_copies_stays_in_training(tmp_path):
    for n in range(30):
        path = write_jsonl(tmp_path / str(n), [["again", str(n)]] * 50 + [["hi", str(each)] for each in range(9)])
        assert prepared(path).size("train") >= 50


def test_only_a_missing_validation_split_is_made(tmp_path):
    dialogues = [["hi", str(n)] for n in range(30)]
    write_jsonl(tmp_path / "test.jsonl", dialogues[25:])
    vhred("train", f"--data={tmp_path}", f"--workdir={tmp_path}/run").assert_refused("no train split")
    write_jsonl(tmp_path / "Train.JSONL", dialogues[:20])
    made = splits_of(tmp_path)
    assert made["validation"]
    assert (sorted(made["train"] + made["validation"]), made["test"]) == (sorted(dialogues[:20]), dialogues[25:])


def test_overlap_is_reported_kept_out_of_validation_and_scored_apart(tmp_path, corpus_file):
    training, fresh = read(corpus_file)[0], [["do you like snow?", "no."], ["tea?", "yes, I love tea."]]
    write_jsonl(tmp_path / "data/train.jsonl", training)
    write_jsonl(tmp_path / "data/validation.jsonl", [[turn.upper() for turn in training[0]], *fresh])
    said = vhred("train", f"--data={tmp_path}/data", f"--workdir={tmp_path}/run", *SMALL_RUN, "--steps=15").err
    assert "1 validation dialogues (33%) have a duplicate" in said
    evaluate = ["evaluate", f"--workdir={tmp_path}/run", "--json", "--importance_samples=1"]
    both = vhred(*evaluate, "--split=validation").json()
    alone = vhred(*evaluate, f"--data={write_jsonl(tmp_path / 'fresh.jsonl', fresh)}").json()
    assert (both["dialogues"], both["unseen_dialogues"], alone["unseen_dialogues"]) == (3, 2, 2)
    assert both["perplexity_bound"] != pytest.approx(alone["perplexity_bound"], rel=0.01)
    assert both["unseen_bits_per_character"] == pytest.approx(alone["bits_per_character"], rel=1e-5)
    assert both["unseen_perplexity_bound"] == pytest.approx(alone["perplexity_bound"], rel=1e-5)
    assert metrics(tmp_path / "run")[-1]["validation_perplexity_bound"] == pytest.approx(
        alone["perplexity_bound"], rel=1e-5
    )


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_cached_tokens_are_the_tokenisers_own_and_it_sees_training_text_alone(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(scan, "_CHUNK_CHARACTERS", 900)
    splits = {"train": [*chats(40), ["alone"], ["", " a\tb "], SCRIPTS], "validation": [["qqq qqq qqq " * 99, "tea"]]}
    for split, dialogues in splits.items():
        write_jsonl(tmp_path / f"{split}.jsonl", dialogues)
    data = prepared(tmp_path)
    tokenizer = data.fit_tokenizer(kind, 400)
    (held_out,) = tokenizer.encode(["qqq"])
    assert held_out == [UNKNOWN] or len(held_out) >= 3
    assert data.summary["splits"]["validation"]["unknown_words"] == 297
    for split, dialogues in splits.items():
        expected = TokenCorpus.from_text([each for each in dialogues if len(each) > 1], tokenizer)
        for name, array in vars(data.tokenized(tokenizer)[split]).items():
            np.testing.assert_array_equal(array, getattr(expected, name))


def test_the_cache_goes_by_content_and_mends_itself(tmp_path, monkeypatch):
    path, scans, scan_once = write_jsonl(tmp_path / "a.jsonl", chats(20, seed=77)), [], scan.scan
    monkeypatch.setattr(scan, "scan", lambda *arguments: scans.append(scan_once(*arguments)))
    first = splits_of(path)
    assert splits_of(shutil.copy(path, tmp_path / "elsewhere")) == first
    assert len(scans) == 1
    (prepared(path).folder / "chunk-000000.npz").write_bytes(b"damaged")
    assert (splits_of(path), len(scans)) == (first, 2)
    path.write_text(path.read_text().replace("like", "LIKE"))
    assert "LIKE" in splits_of(path)["train"][0][0]
    assert prepared(path).folder.stat().st_mode & 0o077 == 0


def test_convert_writes_the_splits_that_training_uses_and_overwrites_nothing(tmp_path, corpus_file):
    assert vhred("convert", f"--data={corpus_file}", f"--out={tmp_path}/splits").status == 0
    assert prepared(tmp_path / "splits").fingerprints() == prepared(corpus_file).fingerprints()
    for taken in (tmp_path / "splits", corpus_file):
        vhred("convert", f"--data={corpus_file}", f"--out={taken}").assert_refused("already exists")


def test_training_from_a_file_needs_no_optional_library(tmp_path, train_flags):
    program = f"""
import sys
sys.modules |= dict.fromkeys(["tensorflow_datasets", "grain", "gensim", "chitchat_dataset", "pyarrow", "torch"])
from vhred_jax.cli.main import run
sys.exit(run({[*train_flags, "--steps=1", f"--workdir={tmp_path}"]}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr


VECTORS = {"tea": [1.0, 2.0], "jazz": [-3.0, 0.5], "unused": [9.0, 9.0]}
GLOVE = "".join(f"{word} {x} {y}\n" for word, (x, y) in VECTORS.items()).encode()
BINARY = b"3 2\n" + b"".join(f"{word} ".encode() + np.float32(vector).tobytes() for word, vector in VECTORS.items())


@pytest.mark.parametrize("content", [GLOVE, b"3 2\n" + GLOVE, BINARY], ids=["glove", "word2vec text", "binary"])
def test_vectors_replace_the_rows_of_their_words(tmp_path, content):
    (tmp_path / "vectors").write_bytes(content)
    tokenizer, embedding = WhitespaceTokenizer(b'["Tea", "rain", "jazz"]'), np.full((5, 2), 0.1, np.float32)
    started = with_vectors(embedding, str(tmp_path / "vectors"), tokenizer, np.ones(5))
    np.testing.assert_allclose(started[[2, 4]], np.array([[1, 2], [-3, 0.5]]) * 0.1 / (14.25 / 4) ** 0.5, rtol=1e-6)
    assert (started[[0, 1, 3]] == embedding[0]).all()


def test_training_starts_from_vectors_and_reports_coverage(tmp_path, train_flags):
    (tmp_path / "vectors").write_text("tea " + " ".join(["1"] * 32))
    command = [
        *train_flags,
        f"--vectors={tmp_path}/vectors",
        f"--workdir={tmp_path}/run",
        "--steps=1",
        "--learning_rate=1e-9",
    ]
    vhred(*command, "--embedding_size=8").assert_refused("--embedding_size=32")
    assert re.search(r"Vectors cover 1 of \d+ token types, and [1-9]\.\d% of", vhred(*command).err)
    trained = load_trained(tmp_path / "run")
    assert trained.params["embedding"][trained.tokenizer.encode(["tea"])[0][0]].std() < 1e-6
    (tmp_path / "vectors").write_bytes(b"\x80\x04 not vectors\n at all")
    vhred(*command, f"--workdir={tmp_path}/other").assert_refused("is not GloVe or word2vec")


def test_chunks_split_words_as_python_does():
    spaces = [character for character in map(chr, range(0x10000)) if character.isspace()]
    others = [character for character in map(chr, range(0xD800)) if not character.isspace()]
    turns = ["", "".join(others), *(f"{space}a{space}{space}b\u200bc{space}" for space in spaces), "d"]
    (record,) = WordChunk.of([Record(turns)]).records()
    assert record.turns == [" ".join(turn.split()) for turn in turns]
