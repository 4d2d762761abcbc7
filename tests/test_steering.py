"""Labels and background, from a file to the replies."""

import json
import random
import shutil

import numpy as np
import pytest

import vhred_jax
from tests.support import vhred
from vhred_jax import Decoding, Scoring
from vhred_jax.corpus.label_classifier import LabelClassifier
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.turn_fields import TurnFields

SETTINGS = {"model": "hred", "tokenizer": "whitespace", "batch_tokens": 128, "steps": 150}
DRINKS = ("tea", "milk", "juice")


def dialogues(acts=("tell", "tell", "ask")):
    """A reply's act decides its form, and the background its drink."""
    rng, found = random.Random(0), []
    for number in range(120):
        drink, act = rng.choice(DRINKS), rng.choice(acts)
        turns = [f"number {number}", f"some {drink} ?" if act == "ask" else f"i like {drink} ."]
        found.append({"turns": turns, "labels": {"act": ["greet", act]}, "background": [f"i drink {drink}"]})
    return found


def write(path, lines):
    path.write_text("".join(json.dumps(each) + "\n" for each in lines))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steered")
    return vhred_jax.train(
        folder / "run", "tiny", data=write(folder / "a.jsonl", dialogues()), labels="act", **SETTINGS
    )


def test_replies_follow_the_label_and_the_background(run, tmp_path):
    assert run.labels == {"act": ("greet", "tell", "ask")}
    contexts = [{"turns": ["number 3"], "background": [f"i drink {drink}"]} for drink in DRINKS]
    contexts[2]["labels"] = {"act": ["greet", "ask"]}
    exported = run.export(tmp_path / "run.zip").folder
    command = ["generate", f"--workdir={exported}", f"--input={write(tmp_path / 'in', contexts)}", "--method=greedy"]
    lines = vhred(*command, "--label=act:tell").lines()
    assert [(each["replies"], each["labels"]) for each in lines] == [
        ([f"i like {drink} ."], [{"act": "tell"}]) for drink in DRINKS
    ]
    free, _, listed = vhred(*command, "--samples=30").lines()
    assert set(free["replies"]) == {"i like tea .", "some tea ?"}
    assert set(listed["replies"]) == {"some juice ?"}
    with pytest.raises(vhred_jax.UserError, match="Context 2: This run knows no act 'shout'"):
        list(run.generate([["hi"], {"turns": [], "labels": {"act": ["shout"]}}]))


def test_the_chat_commands(run):
    typed = "/background i drink milk\n/label act:ask\nnumber 1\n/label act:shout\n/again\n/label act:tell\n/again\n"
    status, out, err = vhred("chat", f"--workdir={run.folder}", "--method=greedy", typed=typed)
    assert (status, out.splitlines()) == (1, ["some milk ?", "some milk ?", "i like milk ."])
    assert "line 4: This run knows no act 'shout'" in err


def test_evaluate_measures_prediction_and_obedience(run, tmp_path):
    found = run.evaluate(scoring=Scoring(8), decoding=Decoding("greedy"))
    assert found["label_obedience:act:ask"] == found["label_obedience:act:tell"] == found["label_recognition"] == 1
    assert found["label_recognition:act:greet"] is None  # no reply has it
    assert found["given_labels_perplexity"] < 1.05 < found["perplexity"]
    assert found["side_information"] == "each dialogue's background"
    bare = [{"turns": each.turns, "background": each.background} for each in run.select().records]
    unlabelled = run.evaluate(run.select(write(tmp_path / "bare.jsonl", bare), "all"), Scoring(8, reply_metrics=False))
    assert (unlabelled["perplexity"], unlabelled["label_accuracy"]) == (found["perplexity"], None)


def test_a_warm_start_keeps_the_labels_and_follows_their_values(run, tmp_path):
    data = dialogues(("ask", "ask", "tell"))
    with pytest.raises(vhred_jax.UserError, match="data has changed"):
        vhred_jax.resume(shutil.copytree(run.folder.path, tmp_path / "copy"), data)
    frozen = SETTINGS | {"steps": 1, "learning_rate": 1e-30, "init_from": run.folder.path}
    warm = vhred_jax.train(tmp_path / "run", "tiny", data=iter(data), **frozen)
    assert warm.labels == {"act": ("greet", "ask", "tell")}
    ours, theirs = warm.params["labels_0"], run.params["labels_0"]
    np.testing.assert_array_equal(ours["table"], theirs["table"][[0, 1, 3, 2]])
    np.testing.assert_array_equal(ours["prior"]["kernel"], theirs["prior"]["kernel"][:, [0, 1, 3, 2]])


def test_a_run_that_reads_neither_is_the_run_on_the_bare_text(tmp_path):
    short = SETTINGS | {"steps": 2}
    full = vhred_jax.train(tmp_path / "full", "tiny", data=dialogues(), background=False, **short)
    bare = vhred_jax.train(tmp_path / "bare", "tiny", data=[each["turns"] for each in dialogues()], **short)
    assert full.record.data_sha256 == bare.record.data_sha256
    assert full.writer.trained.parameters_sha256 == bare.writer.trained.parameters_sha256
    assert full.select().records == bare.select().records

    # A run from before there was background does not say how it was asked for, and goes on without.
    record = json.loads((path := tmp_path / "full/run.json").read_text())
    del record["request"], record["config"]["background"]
    path.write_text(json.dumps(record))
    assert not vhred_jax.train(tmp_path / "full", "tiny", data=dialogues(), **short).config.background


def test_the_classifier_gives_a_rare_value_its_due():
    turns = [f"it is {n} ." for n in range(200)] + [f"is it {n} ?" for n in range(5)]
    records = [Record(turns, labels={"act": ["tell"] * 200 + ["ask"] * 5})]
    fitted = LabelClassifier.fit(records, len(turns), TurnFields.of([], {"act": ["tell", "ask"]}))
    assert LabelClassifier.from_bytes(fitted.to_bytes()).classify(["It is 3.", "Is it 150?"], 0).tolist() == [1, 2]


def test_every_way_of_writing_labels_means_the_same():
    ways = ("a:x, y,b: 12:30", ["a:x, y", "b:12:30"], {"a": "x, y", "b": "12:30"})
    assert [Decoding(label=each).labels for each in ways] == [ways[-1]] * 3


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--label=ask", "like act:question"),
        ("--label=act:ask --label=act:tell", "twice"),
        ("--label=mood:glad", "It has act"),
        ("--label=act:Ask", "are 'ask'"),
        ("--labels=act:ask", "give --label=act:ask"),
        ("--mmi_weight=1", "without --candidates"),
        ("--candidates=4 --turns=2", "single replies"),
        ("--candidates=1000 --samples=101", "at most 100,000"),
    ],
)
def test_steering_without_sense_is_refused(run, flags, named):
    vhred("generate", f"--workdir={run.folder}", f"--input={run.config.data}", *flags.split()).assert_refused(named)


def test_they_are_asked_for_only_where_there_are_some(run, finished_run, corpus_file, tmp_path):
    vhred("chat", f"--workdir={finished_run}", "--label=act:ask").assert_refused("without --labels")
    vhred("chat", f"--workdir={finished_run}", "--label_strength=2").assert_refused("without --labels")
    vhred("chat", f"--workdir={finished_run}", typed="/background tea\n").assert_refused("trained without one")
    train = ("train", f"--workdir={tmp_path}/run")
    vhred(*train, f"--data={corpus_file}", "--background").assert_refused("has none")
    vhred(*train, f"--data={run.config.data}", "--labels=act", "--model=lm").assert_refused("--model=lm")
    unique = write(tmp_path / "a.jsonl", [each | {"labels": {"text": each["turns"][:1] * 2}} for each in dialogues()])
    vhred(*train, f"--data={unique}", "--labels=text").assert_refused("no value of it has 5")
    with pytest.raises(vhred_jax.UserError, match="this selection has none"):
        run.evaluate(vhred_jax.load(finished_run).select())
