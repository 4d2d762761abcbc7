import json
import random

import pytest

from tests.support import ROOT, chats, write_jsonl
from vhred_jax.corpus.jsonl import read_jsonl
from vhred_jax.corpus.sources import read_source
from vhred_jax.corpus.splits import load_splits, make_splits
from vhred_jax.corpus.tokenizers import END, TOKENIZERS, UNKNOWN
from vhred_jax.errors import UserError

DIALOGUES = [["That’s £5, señor.", "NA"], ["007", "", "  spaced  out "], ["co\xadoperate", "None"]]
CLEAN = "".join(json.dumps({"turns": turns}, ensure_ascii=False) + "\n" for turns in DIALOGUES)
SCRIPTS = [
    "Où est l'hôtel ? Ça va, merci !",
    "नमस्ते, आप कैसे हैं?",
    "你好，今天怎么样？",
    "Привет (мир) 🙂",
    "a </s> <unk> b",
]

SAVED_FORMS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "empty rows": CLEAN.replace("\n", "\n \n\n").encode(),
    "no final newline": CLEAN.strip().encode(),
    "letter case": CLEAN.replace("turns", "Turns").encode(),
    "other keys": CLEAN.replace("{", '{"id": 3, ').encode(),
    "joined files": b"".join((line + "\n").encode("utf-8-sig") for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_people_save_them(tmp_path, form):
    (tmp_path / "file").write_bytes(SAVED_FORMS[form])
    assert read_jsonl(tmp_path / "file") == DIALOGUES


@pytest.mark.parametrize("text", [*SCRIPTS, "é", "one\u2028line\x85", "¯\\_(ツ)_/¯ ♥♥♥ §§ ½"])
def test_utf8_is_never_misread(tmp_path, text):
    assert read_jsonl(write_jsonl(tmp_path / "file", [[text, text]])) == [[text, text]]


def test_a_named_encoding_is_used_and_a_wrong_one_names_the_line(tmp_path):
    (tmp_path / "file").write_bytes('{"turns": ["a"]}\n{"turns": ["да"]}'.encode("koi8_r"))
    assert read_jsonl(tmp_path / "file", "koi8_r") == [["a"], ["да"]]
    with pytest.raises(UserError, match="file:2: byte 0xC4"):
        read_jsonl(tmp_path / "file", "utf_8")


def test_a_hash_split_ignores_order_and_keeps_copies_together():
    dialogues = [[f"question {n}", f"answer {n}"] for n in range(4000)]
    splits = make_splits({"all": dialogues}, "source")
    assert [len(splits.validation), len(splits.test)] == pytest.approx([200, 200], abs=45)
    assert sorted(splits.train + splits.validation + splits.test) == sorted(dialogues)

    copies = [[first.upper() + "!", " " + second] for first, second in dialogues]
    mixed = make_splits({"all": random.Random(0).sample(dialogues + copies, 8000)}, "source")
    assert mixed.overlap() == {"validation": 0, "test": 0}
    assert sorted(each for each in mixed.test if each[0].islower()) == sorted(splits.test)


@pytest.mark.parametrize(("count", "sizes"), [(1, [1, 0, 0]), (2, [1, 1, 0]), (3, [1, 1, 1]), (5, [3, 1, 1])])
def test_the_smallest_corpora_keep_a_training_dialogue(count, sizes):
    splits = make_splits({"all": [["hi", str(n)] for n in range(count)]}, "source")
    assert [len(splits.train), len(splits.validation), len(splits.test)] == sizes


def test_a_folder_keeps_its_splits_and_reports_their_overlap(tmp_path):
    dialogues = [["hi", str(n)] for n in range(30)]
    write_jsonl(tmp_path / "Train.JSONL", dialogues[:20])
    write_jsonl(tmp_path / "test.jsonl", dialogues[25:])
    made = load_splits(str(tmp_path))
    assert made.validation
    assert (sorted(made.train + made.validation), made.test) == (sorted(dialogues[:20]), dialogues[25:])

    write_jsonl(tmp_path / "dev.jsonl", dialogues[18:25])
    given = load_splits(str(tmp_path))
    assert (given.train, given.validation) == (dialogues[:20], dialogues[18:25])
    assert given.overlap() == {"validation": 2, "test": 0}

    write_jsonl(tmp_path / "validation.jsonl", dialogues)
    with pytest.raises(UserError, match="both claim to be the validation split"):
        load_splits(str(tmp_path))


def test_the_built_in_corpus_and_the_samples_are_read_whole():
    dialogues = read_source("chitchat")["all"]
    assert (len(dialogues), sum(len(each) > 1 for each in dialogues)) == (7168, 4018)
    assert max(map(len, dialogues)) == 564
    assert max(len(turn.split()) for each in dialogues if len(each) > 1 for turn in each) == 6414
    for sample in (ROOT / "data/samples").glob("*.jsonl"):
        assert len(read_jsonl(sample)) == len(sample.read_text().splitlines())


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_decoding_gives_back_the_text(kind):
    tokenizer = TOKENIZERS[kind].fit(SCRIPTS, 500)
    encoded = TOKENIZERS[kind](tokenizer.to_bytes()).encode([text.replace(" ", " \n\t") for text in SCRIPTS])
    assert list(map(tokenizer.decode, encoded)) == SCRIPTS
    assert not {UNKNOWN, END} & {token for ids in encoded for token in ids}
    assert TOKENIZERS[kind].fit(SCRIPTS, 500).to_bytes() == tokenizer.to_bytes()


def test_subwords_cover_scripts_that_training_never_saw():
    tokenizer = TOKENIZERS["subword"].fit([turn for dialogue in chats(50) for turn in dialogue], 4000)
    assert list(map(tokenizer.decode, tokenizer.encode(SCRIPTS))) == SCRIPTS
    assert len(tokenizer.encode(["do you like chess"])[0]) == 4


@pytest.mark.parametrize("texts", [[""], ["".join(map(chr, range(0x4E00, 0x6E00)))] * 2, ["x" * 100_000]])
def test_subwords_fit_no_text_a_huge_alphabet_and_a_huge_word(texts):
    tokenizer = TOKENIZERS["subword"].fit(texts, 400)
    assert tokenizer.size <= 400
    assert tokenizer.decode(tokenizer.encode(texts)[0]) == texts[0]


def test_words_part_from_punctuation_and_the_rarest_are_unknown():
    tokenizer = TOKENIZERS["word"].fit(["no, no, don't.", "don't. yes नमस्ते"], 6)
    (ids,) = tokenizer.encode(["no, don't. नमस्ते"])
    assert [tokenizer.decode([each]) for each in ids] == ["no", ",", "don't", ".", "<unk>"]
