"""Speakers' names, from a file to the replies."""

import json
import random
import shutil

import numpy as np
import pytest

import vhred_jax
from tests.support import ROOT, vhred
from vhred_jax import Decoding

SAMPLES = ROOT / "data/samples"
SAYINGS = {"Ana": "green tea please", "Bo": "no thanks", "Cy": "what a lovely day"}
SETTINGS = {"speakers": 10, "model": "hred", "tokenizer": "whitespace", "batch_tokens": 128, "steps": 100}


def write_table(path, sayings):
    rng = random.Random(0)
    rows = [
        f"{n},Host,number {n} ?\n{n},{name},{sayings[name]}\n" for n in range(90) for name in rng.sample([*sayings], 1)
    ]
    path.write_text("dialogue_id,speaker,text\n" + "".join(rows) + "90,Host,hello\n90,Dee,hi\n")
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speakers")
    return vhred_jax.train(folder / "run", "tiny", data=write_table(folder / "chats.csv", SAYINGS), **SETTINGS)


@pytest.mark.parametrize(
    ("content", "speakers"),
    [
        ("dialogue;Speaker;text\n1;Ana;a\n1;Ana;b\n1; Bo ;c\n1;;d", ["Ana", "Bo", ""]),
        ('{"messages": [{"role": "user", "content": "a"}, {"role": "bot", "content": "b"}]}', ["user", "bot"]),
        ('{"turns": ["a", "b", "c"], "speakers": [7, null, "Zoë"]}', ["7", "", "Zoë"]),
        ('{"turns": ["a", "b", "c"], "speakers": ["Ana", "Bo"]}', None),  # the parties, and not each turn's
        ("a __eou__ b __eou__", None),
    ],
)
def test_convert_writes_names_only_when_asked(tmp_path, content, speakers):
    (tmp_path / "in").write_text(content, "utf-8")
    assert vhred("convert", f"--data={tmp_path}/in").lines()[0].keys() == {"turns"}
    assert vhred("convert", f"--data={tmp_path}/in", "--keep_speakers").lines()[0].get("speakers") == speakers


@pytest.mark.parametrize("sample", ["cornell", "convokit", "messages.csv"])
def test_names_and_threads_survive_every_way_of_converting(tmp_path, monkeypatch, sample):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))

    def converted(source):
        return sorted(map(json.dumps, vhred("convert", f"--data={source}", "--keep_speakers").lines()))

    expected = converted(SAMPLES / sample)
    assert all(all(json.loads(each)["speakers"]) for each in expected)
    assert any("thread" in json.loads(each) for each in expected) == (sample == "convokit")
    for out in (tmp_path / "splits", "tfds:named"):
        assert vhred("convert", f"--data={SAMPLES / sample}", "--keep_speakers", f"--out={out}").status == 0
        assert converted(out) == expected


def test_each_speaker_gets_their_own_reply(run, tmp_path):
    assert set(run.writer.trained.fields.speakers.names) == {"Host", *SAYINGS}  # Dee has too few turns
    greedy = Decoding("greedy")
    for name, saying in SAYINGS.items():
        assert run.reply(["number 3 ?"], Decoding("greedy", speaker=name)) == saying
        assert run.reply({"turns": ["number 3 ?"], "speakers": ["Host", name]}, greedy) == saying
        assert run.chat(Decoding("greedy", speaker=name)).say("number 3 ?") == [saying]
    command = ["generate", f"--workdir={run.folder}", f"--input={run.config.data}", "--method=greedy"]
    true = [line["turns"][1] for line in vhred("convert", f"--data={run.config.data}").lines()]
    assert [line["replies"][0] for line in vhred(*command, "--contexts=before_last").lines()][:90] == true[:90]
    (tmp_path / "in.jsonl").write_text('{"turns": ["number 3 ?"], "speakers": ["Host", "Cy"]}')
    assert vhred(*command, f"--input={tmp_path}/in.jsonl").lines()[0]["replies"] == [SAYINGS["Cy"]]
    vhred(*command, "--speaker=ANA").assert_refused("no speaker 'ANA'", "are 'Ana'")


def test_scores_use_the_names(run):
    turns = ["number 3 ?", SAYINGS["Bo"]]
    (right,), (unnamed,), (wrong,) = run.score(
        [{"turns": turns, "speakers": ["Host", each]} for each in ("Bo", "X", "Cy")]
    )
    assert right.nats < 0.3 < unnamed.nats < wrong.nats
    assert run.score([turns])[0][0].nats == pytest.approx(unnamed.nats, rel=1e-4)
    scoring = vhred_jax.Scoring(reply_metrics=False)
    assert run.evaluate(scoring=scoring)["perplexity"] == run.evaluate(run.config.data, scoring)["perplexity"] < 1.1
    with pytest.raises(vhred_jax.UserError, match="a name for each turn"):
        run.score([{"turns": turns, "speakers": ["Bo"]}])


def test_other_names_make_another_run_and_a_warm_start_follows_the_names(run, tmp_path):
    data = write_table(tmp_path / "other.csv", {name.replace("Ana", "Eve"): text for name, text in SAYINGS.items()})
    with pytest.raises(vhred_jax.UserError, match="the speaker data has changed"):
        vhred_jax.resume(shutil.copytree(run.folder.path, tmp_path / "copy"), data)
    frozen = SETTINGS | {"model": "vhred", "steps": 1, "learning_rate": 1e-30, "init_from": run.folder.path}
    ours, theirs = vhred_jax.train(tmp_path / "run", "tiny", data=data, **frozen).writer.trained, run.writer.trained
    rows = (each.params["speaker_table"][each.fields.speakers.numbers(["Eve", "Bo", "Cy"])] for each in (ours, theirs))
    np.testing.assert_array_equal(*rows)


def test_names_are_asked_for_only_where_there_are_some(run, finished_run, corpus_file, tmp_path):
    vhred("train", f"--data={corpus_file}", f"--workdir={tmp_path}", "--speakers=5").assert_refused("names nobody")
    vhred("chat", f"--workdir={finished_run}", "--speaker=Ana").assert_refused("without --speakers")
    with pytest.raises(vhred_jax.UserError, match="this selection has none"):
        run.evaluate(vhred_jax.load(finished_run).select())
