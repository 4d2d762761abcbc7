"""Labels and background, from files to splits."""

import collections
import json
import zipfile

import pytest

from tests.support import ROOT, chats, prepared, vhred
from vhred_jax.corpus.prepared import prepare_dialogues
from vhred_jax.corpus.records import Record, checked_record
from vhred_jax.errors import UserError

LABELS = {"act": ["question", "inform"], "emotion": ["none", ""]}
FILES = {
    "columns": "chat,speaker,text,Act,emotion\n1,A,Hi.,inform,none\n1,A,Tea?,question,\n1,B,Yes.,inform,",
    "keys": '{"messages": [{"text": "Tea?", "act": "question", "emotion": "none"}, {"text": "Yes.", "act": "inform"}]}',
    "struct": json.dumps({"turns": {"text": ["Tea?", "Yes."]} | LABELS}),
    "lists": json.dumps({"dialog": ["Tea?", "Yes."], "act": [2, 1], "emotion": [0, None]}),
    "ours": json.dumps({"turns": ["Tea?", "Yes."], "labels": LABELS | {"topic": ["a", "b"]}}),
}


@pytest.mark.parametrize("name", FILES)
def test_labels_are_read_and_an_unknown_name_is_refused(tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    assert list(prepared(tmp_path / name, labels="act,emotion").labels("train")) == [LABELS]
    vhred("convert", f"--data={tmp_path / name}", "--labels=act,mood").assert_refused("'mood'", "emotion")


def test_dailydialogs_label_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "train.zip", "w") as archive:
        archive.writestr("train/dialogues_train.txt", "Tea? __eou__ Yes. __eou__\n")
        archive.writestr("train/dialogues_act_train.txt", "2 4 \n")
        archive.writestr("train/dialogues_emotion_train.txt", "0 4 \n")
    (line,) = vhred("convert", f"--data={tmp_path}", "--labels=act,emotion").lines()
    assert line["labels"] == {"act": ["question", "commissive"], "emotion": ["none", "happiness"]}
    vhred("convert", f"--data={tmp_path}", "--labels=mood").assert_refused("'mood'", "act, emotion")


def test_the_real_dailydialog(corpora):
    data = prepared(corpora / "dailydialog/test.zip", labels="act")
    assert data.fingerprints() == prepared(corpora / "dailydialog/test.zip").fingerprints()
    turns = [
        pair
        for each in data.records("all", with_labels=True)
        for pair in zip(each.turns, each.labels["act"], strict=True)
    ]
    acts = collections.Counter(act for _, act in turns)
    assert acts == {"inform": 3534, "question": 2210, "directive": 1278, "commissive": 718}
    assert sum("?" in turn for turn, act in turns if act == "question") > 0.95 * acts["question"]


def test_personas_are_background():
    first = vhred("convert", f"--data={ROOT}/data/samples/parlai.txt").lines()[0]
    assert len(first["background"]) == 1
    assert "persona" not in json.dumps(first)


def test_they_change_no_split_and_survive_conversion(tmp_path, monkeypatch):
    dialogues = chats(60)
    full = [{"turns": each, "labels": {"end": [t[-1] for t in each]}, "background": [each[0]]} for each in dialogues]
    data, everything = prepare_dialogues(full), {"with_labels": True, "with_background": True}
    assert data.fingerprints() == prepare_dialogues(dialogues).fingerprints()
    for record in data.records("test", **everything):
        assert (record.labels["end"], record.background) == ([turn[-1] for turn in record.turns], record.turns[:1])
        assert record.to_line() == Record(record.turns).to_line()
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, full)))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    for out in (f"{tmp_path}/splits", "tfds:labelled"):
        assert vhred("convert", f"--data={tmp_path}/a.jsonl", f"--out={out}").status == 0
        assert prepared(out).fingerprints(**everything) == data.fingerprints(**everything)
    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path / "tfds/labelled").rglob("*"))
    full[0] |= {"background": ["another"], "labels": {"end": ["x"] * len(dialogues[0])}}
    changed = prepare_dialogues(full).fingerprints(**everything).items() - data.fingerprints(**everything).items()
    assert set(dict(changed)) == {"label", "background"}


def test_a_context_keeps_its_background_but_not_its_replys_labels():
    record = checked_record({"turns": ["a", "b", "c"], "labels": {"act": ["x", None, 3]}, "background": "I row."})
    assert record.before(1) == Record(["a"], speakers=["", ""], labels={"act": ["x"]}, background=["I row."])
    with pytest.raises(UserError, match="a value for each turn"):
        checked_record({"turns": ["a", "b"], "labels": {"act": ["x"]}})
