"""Exports, warm starts, and which dialogues count as seen."""

import json
import random
import zipfile

import pytest

import vhred_jax
from tests.support import chats, prepared, vhred, write_jsonl
from vhred_jax import Scoring, UserError
from vhred_jax.runs.trained import load_trained


@pytest.fixture(scope="module")
def export(finished_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.zip"
    assert "a list of the training text's words" in vhred("export", f"--workdir={finished_run}", f"--out={path}").out
    return path


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rezipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_an_export_holds_no_dialogue_or_path(export, corpus_file):
    others = {name for name in members_of(export) if not name.startswith("params/")}
    assert others == {"export.json", "run.json", "tokenizer.model"}
    assert corpus_file.parent.name.encode() not in export.read_bytes()
    assert b"do you like" not in export.read_bytes()


def test_an_export_replies_and_scores_as_its_run_does(export, finished_run, corpus_file):
    ours, theirs = vhred_jax.load(export), vhred_jax.load(finished_run)
    assert ours.reply(["do you like tea?"]) == theirs.reply(["do you like tea?"])
    found, expected = (run.evaluate(corpus_file, Scoring(importance_samples=3)).to_dict() for run in (ours, theirs))
    for name in ("split", "step", "perplexity", "bleu", "parameters_sha256"):
        assert found[name] == expected[name]
    assert (found["unseen_perplexity"], found["unseen_dialogues"]) == (None, None)
    assert "no lexicon" in found["word_frequencies"]
    vhred("evaluate", f"--workdir={export}").assert_refused("holds no dialogues", "--data")
    vhred("resume", f"--workdir={export}").assert_refused("--init_from")


def test_only_an_export_is_replaced(export, finished_run, tmp_path):
    members, command = members_of(export), ["export", f"--workdir={finished_run}", f"--out={tmp_path}/a.zip"]
    rezipped(tmp_path / "a.zip", members | {"notes.txt": "mine"})
    vhred(*command).assert_refused("already exists")
    rezipped(tmp_path / "a.zip", members)
    assert vhred(*command).status == 0
    assert (tmp_path / "a.zip").read_bytes() == export.read_bytes()


def test_a_bad_export_is_refused(export, tmp_path):
    members = members_of(export)
    for change, phrase in [
        ({"params/embedding.npy": members["params/embedding.npy"][:-1] + b"!"}, "does not match its hash"),
        ({"export.json": json.dumps({"export_format": 2})}, "export format 2"),
        ({"export.json": "[]"}, "nor a sound export"),
        ({"tokenizer.model": bytes(2**26)}, "would unpack to"),
    ]:
        with pytest.raises(UserError, match=phrase):
            load_trained(rezipped(tmp_path / "bad.zip", members | change))


def test_damage_anywhere_is_refused_or_harmless(export, tmp_path):
    rng, sound, path = random.Random(0), export.read_bytes(), tmp_path / "bad.zip"
    expected = vhred_jax.load(export).folder.read_weights()
    for _ in range(150):
        damaged = bytearray(sound)
        damaged[rng.randrange(-3000, 3000)] ^= rng.randrange(1, 256)  # the manifest, the settings and the directory
        path.write_bytes(damaged)
        try:
            found = vhred_jax.load(path).folder.read_weights()
        except UserError:
            continue
        assert all((found[name] == expected[name]).all() for name in expected)


def test_a_reordered_and_grown_corpus_is_scored_on_its_held_out_part(export, finished_run, corpus_file, tmp_path):
    grown = write_jsonl(tmp_path / "grown.jsonl", [["new?", "yes"], *reversed(chats(120))])
    training = [each.turns for each in prepared(corpus_file).records("train")]
    other = write_jsonl(tmp_path / "other.jsonl", chats(30, seed=1))
    for run in map(vhred_jax.load, (finished_run, export)):
        selection = run.select(grown)
        assert selection.split == "test"
        assert 0 < len(selection.records) < 12
        assert not [each for each in selection.records if each.turns in training]
        assert run.select(other).split == "all"
    assert len(vhred_jax.load(finished_run).select(grown, "all").records) == 121


def test_a_warm_start_takes_its_donors_layers_and_data(finished_run, export, corpus_file, tmp_path):
    frozen = ["--steps=1", "--learning_rate=1e-30", "--batch_tokens=101", "--max_turn_tokens=12"]
    said = vhred("train", f"--init_from={finished_run}", f"--workdir={tmp_path}/a", *frozen).err
    assert "Fresh: nothing." in said
    assert "Left out" not in said
    assert vhred_jax.load(tmp_path / "a").config.data == str(corpus_file)
    assert load_trained(tmp_path / "a").parameters_sha256 == load_trained(finished_run).parameters_sha256
    vhred("train", f"--init_from={export}", f"--workdir={tmp_path}/b").assert_refused("Give --data")


def test_what_any_donor_trained_on_counts_as_seen(finished_run, export, train_flags, corpus_file, tmp_path):
    donor = finished_run
    for name in ("child", "grandchild"):
        data = write_jsonl(tmp_path / f"{name}.jsonl", [[f"{name}?", f"only {n} times"] for n in range(20)])
        flags = [f"--init_from={donor}", f"--data={data}", "--steps=1"]
        donor = tmp_path / name
        assert vhred(*train_flags, *flags, f"--workdir={donor}").status == 0
    run = vhred_jax.load(donor)
    assert run.select(corpus_file, "train").seen.all()
    assert run.select(corpus_file).split == "test"
    assert not run.select(corpus_file).seen.any()

    assert vhred(*train_flags, f"--init_from={export}", "--steps=1", f"--workdir={tmp_path}/unsure").status == 0
    assert not vhred_jax.load(tmp_path / "unsure").select().seen_is_known
