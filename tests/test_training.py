"""Whole runs through the command line."""

import dataclasses
import json
import logging
import math
import shutil

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vhred_jax
from tests.support import (
    SMALL_RUN,
    chats,
    contents,
    letters,
    losses,
    metrics,
    prepared,
    vhred,
    write_jsonl,
)
from vhred_jax.config import OptimizerConfig
from vhred_jax.corpus.records import Record
from vhred_jax.devices.runner import program_of
from vhred_jax.runs.checkpoints import Checkpoints, digest
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.trained import load_trained
from vhred_jax.training.optimizer import share_in_average
from vhred_jax.training.train import train
from vhred_jax.training.validation import Validator


def evaluated(workdir, *flags):
    return vhred("evaluate", f"--workdir={workdir}", "--json", "--importance_samples=3", *flags).json()


def test_the_logs(finished_run):
    lines = metrics(finished_run)
    assert [line["step"] for line in lines] == sorted({*range(4, 41, 4), 15, 30})
    for before, line in zip([{"tokens": 0, "train_seconds": 0}, *lines], lines, strict=False):
        tokens, seconds = (line[name] - before[name] for name in ("tokens", "train_seconds"))
        assert line["tokens_per_second"] == pytest.approx(tokens / seconds)
        assert line["devices"] == 1
    assert lines[-1]["loss"] < lines[0]["loss"] - 0.5
    assert (lines[0]["kl_weight"], lines[-1]["kl_weight"]) == (3 / 15, 1)
    assert lines[-1]["stop_reason"] == "it reached its planned length"
    events = EventAccumulator(str(finished_run / "tensorboard")).Reload().Scalars("loss")
    assert [(each.step, each.value) for each in events] == [(line["step"], np.float32(line["loss"])) for line in lines]
    assert json.loads((finished_run / "run.json").read_text())["environment"]["versions"]["jax"] == jax.__version__


def test_one_seed_gives_the_same_parameters_and_another_does_not(finished_run, train_flags, tmp_path):
    for seed in (0, 1):
        assert vhred(*train_flags, f"--seed={seed}", f"--workdir={tmp_path}/{seed}").status == 0
    first, again, other = (
        load_trained(each, "latest").params for each in (finished_run, tmp_path / "0", tmp_path / "1")
    )
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, first, again)))
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, first, other)))


def test_the_step_is_compiled_once(train_flags, tmp_path):
    program_of.cache_clear()  # runs of one architecture share the programs of validation
    compilations = []

    def note(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            compilations.append(len(metrics(tmp_path)))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        assert vhred(*train_flags, f"--workdir={tmp_path}", "--log_every=1", "--validate_every=10").status == 0
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert set(compilations) == {0, 9}  # before the first step, and for the first validation


def test_a_moved_run_needs_nothing_else_and_gives_its_validation_score(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", chats(120))
    assert vhred("train", f"--data={data}", f"--workdir={tmp_path}/run", *SMALL_RUN).status == 0
    test, before = (
        [each.turns for each in prepared(data).records("test")],
        evaluated(tmp_path / "run", f"--data={data}"),
    )
    data.unlink()
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert evaluated(moved) == before
    assert before["replies"] == sum(len(dialogue) - 1 for dialogue in test)
    assert before["parameters_sha256"] == digest(load_trained(moved).params)
    best = min(line.get("validation_perplexity_bound", math.inf) for line in metrics(moved))
    assert evaluated(moved, "--split=validation", "--importance_samples=1")["perplexity_bound"] == pytest.approx(best)


def test_which_dialogues_evaluate_scores(finished_run, corpus_file, tmp_path):
    other = write_jsonl(tmp_path / "other.jsonl", chats(30, seed=1))
    for flags, split, dialogues in [
        ([f"--data={other}"], "all", 30),
        ([f"--data={other}", "--split=test"], "test", prepared(other).size("test")),
        (["--split=train"], "train", prepared(corpus_file).size("train")),
    ]:
        figures = evaluated(finished_run, *flags)
        assert (figures["split"], figures["dialogues"]) == (split, dialogues)


@pytest.mark.parametrize("model", [["--model=lm", "--decoder=lstm"], ["--model=hred", "--conditioning=gated"]], ids=str)
def test_one_epoch_of_a_model_without_a_latent(tmp_path, model):
    dialogues, workdir = letters(40), f"--workdir={tmp_path}/run"
    write_jsonl(tmp_path / "train.jsonl", [*dialogues, ["a", "b " * 6414, *["c"] * 562]])
    held_out = write_jsonl(tmp_path / "validation.jsonl", [["a", "held-out-word b"], ["a " * 6414, "b"]])
    flags = ["--preset=tiny", "--tokenizer=whitespace", "--epochs=1", "--noscore_first_turn", *model]
    trained = vhred("train", f"--data={tmp_path}", workdir, *flags)
    assert "shortens 1 turns to --max_turn_tokens=128, which costs 6,287 tokens" in trained.err
    last = metrics(tmp_path / "run")[-1]
    assert last["tokens"] == sum(len(turn.split()) + 1 for each in dialogues for turn in each[1:]) + 128 + 2 * 562
    assert not [name for name in last if "kl" in name]

    figures = evaluated(tmp_path / "run", "--split=validation")
    assert figures["perplexity"] == figures["perplexity_bound"] == pytest.approx(last["validation_perplexity_bound"])
    assert (figures["unknown_tokens"], figures["whole_dialogue_perplexity"]) == (1, None)
    vhred("evaluate", workdir).assert_refused("no test split")
    lines = vhred("generate", workdir, f"--input={held_out}", "--samples=3").lines()
    assert [(line["context"][0], len(line["replies"])) for line in lines] == [("a", 3), ("a " * 6414, 3)]


def test_overfitting_stops_early_says_why_and_keeps_the_best(tmp_path):
    write_jsonl(tmp_path / "data/train.jsonl", letters(6))
    write_jsonl(tmp_path / "data/validation.jsonl", letters(6, seed=1))
    flags = ["--preset=tiny", "--steps=5000", "--validate_every=20", "--patience=3", "--warmup_fraction=0"]
    collapse = ["--kl_floor=0", "--kl_anneal_steps=0", "--variance_scale=1000"]
    said = vhred("train", f"--data={tmp_path}/data", f"--workdir={tmp_path}/run", *flags, *collapse).err
    best, latest = (load_trained(tmp_path / "run", which).step for which in ("best", "latest"))
    assert latest == best + 4 * 20
    assert f"stopped early, as validation has not improved since step {best}" in said
    assert "the model is overfitting" in said
    assert "The latent has collapsed" in said
    assert vhred("resume", f"--workdir={tmp_path}/run", "--steps=6000").status == 0
    assert load_trained(tmp_path / "run", "latest").step == latest + 4 * 20  # it had its patience back


def test_a_decoder_that_ignores_z_is_pointed_out_whatever_the_kl(finished_run, caplog, monkeypatch):
    trained = load_trained(finished_run)
    params, corpus = jax.tree.map(np.array, trained.params), trained.tokenized(list(map(Record, chats(30))))
    monkeypatch.setattr(logging.getLogger("vhred_jax"), "propagate", True)

    def warnings():
        validator = Validator(vhred_jax.load(finished_run).config, trained.model, corpus, np.zeros(30, bool))
        validator.check_latent(params, sums := validator.score(params, lambda: 0))
        assert sums.kl / sums.turns > 0.4
        return caplog.text

    assert not warnings()
    for layer in ("bridge", "condition_to_cell", "condition_to_output"):
        params["decoder"][layer]["kernel"][-vhred_jax.load(finished_run).config.latent_size :] = 0
    assert "replies do not depend on z. Train longer, lower --weight_decay" in warnings()


def test_an_autoencoder_start_uses_up_no_patience(train_flags, tmp_path):
    flags = ["--autoencoder_fraction=0.7", "--kl_anneal_steps=0", "--patience=0", "--validate_every=2"]
    assert vhred(*train_flags, f"--workdir={tmp_path}", *flags).status == 0
    bounds = [line["validation_perplexity_bound"] for line in metrics(tmp_path) if line["step"] < 28]
    assert len(bounds) == 13
    assert bounds != sorted(bounds, reverse=True)


def test_the_kept_weights_are_the_moving_average(finished_run, tmp_path):
    config = dataclasses.replace(RunFolder(finished_run).read_record().config, weight_averaging=0.5)
    stored = []
    for step in (3, 4, 12, 13):
        train(config, prepared(config.data), tmp_path, pause_at=step)
        arrays = Checkpoints(tmp_path / "checkpoints").load(step, ["params", "training"]).arrays
        stored.append((arrays["params"]["embedding"], arrays["training"]["unaveraged"]["embedding"]))
    for ((before, _), (after, newest)), share in ((stored[:2], 9 / 13), (stored[2:], 0.5)):
        np.testing.assert_allclose(after, (1 - share) * before + share * newest, atol=1e-6)
    np.testing.assert_allclose(losses(tmp_path), losses(finished_run)[:13], rtol=1e-5)


@pytest.mark.parametrize(("lag", "decay", "age"), [(0.1, 0.9999, 200), (0.25, 0.9999, 500), (0.25, 0.98, 49)])
def test_the_averages_mean_age_follows_the_lag_until_the_decay_limits_it(lag, decay, age):
    config, average = OptimizerConfig(weight_averaging=decay, averaging_lag=lag), 0.0
    for step, share in enumerate(share_in_average(config, np.arange(2000)).tolist(), 1):
        average += share * (step - average)  # of weights that count the steps
    assert 2000 - average == pytest.approx(age, rel=1e-3)


def test_accumulation_gives_the_same_run(finished_run, train_flags, tmp_path):
    assert vhred(*train_flags, f"--workdir={tmp_path}", "--accumulate=3").status == 0
    np.testing.assert_allclose(losses(tmp_path), losses(finished_run), rtol=1e-4)
    ours, whole = (load_trained(each, "latest").params for each in (tmp_path, finished_run))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), ours, whole)


def test_bfloat16_stays_close_and_keeps_float32_parameters(finished_run, train_flags, tmp_path):
    assert vhred(*train_flags, f"--workdir={tmp_path}", "--precision=bfloat16").status == 0
    assert 1e-5 < np.abs(losses(tmp_path) / losses(finished_run) - 1).max() < 0.03
    assert {each.dtype for each in jax.tree.leaves(load_trained(tmp_path).params)} == {np.dtype("float32")}


def test_warm_starts(finished_run, train_flags, tmp_path):
    other = write_jsonl(tmp_path / "other.jsonl", [["do you like snow?", f"only {n} times"] for n in range(20)])
    frozen = ["--steps=1", "--learning_rate=1e-30", f"--init_from={finished_run}"]
    tuned = vhred(*train_flags, *frozen, f"--data={other}", f"--workdir={tmp_path}/tuned")
    assert "Fresh: nothing." in tuned.err
    donor, ours = load_trained(finished_run), load_trained(tmp_path / "tuned")
    assert (digest(ours.params), ours.tokenizer.to_bytes()) == (digest(donor.params), donor.tokenizer.to_bytes())

    wider = vhred(*train_flags, *frozen, f"--workdir={tmp_path}/wider", "--decoder_size=65")
    wider.assert_refused("decoder/", "in shape")
    vhred(*train_flags, *frozen, f"--workdir={tmp_path}/x", "--tokenizer=subword").assert_refused("--tokenizer=word")


def test_a_warm_start_that_adds_a_mogrifier_keeps_the_input_weights(finished_run, train_flags, tmp_path):
    frozen = ["--steps=1", "--learning_rate=1e-30", f"--init_from={finished_run}"]
    said = vhred(*train_flags, *frozen, "--mogrifier_rounds=1", f"--workdir={tmp_path}").err
    assert "Fresh: decoder/rnn/gate_0." in said and "Left out" not in said
    theirs, ours = (load_trained(each).params["decoder"]["rnn"] for each in (finished_run, tmp_path))
    assert digest({"kernel": ours["input_kernel"], "bias": ours["input_bias"]}) == digest(theirs["input"])


def test_the_papers_warm_start_of_vhred_from_hred(train_flags, tmp_path):
    shared = [flag for flag in train_flags if not flag.startswith("--kl_")]
    assert vhred(*shared, "--model=hred", "--steps=3", f"--workdir={tmp_path}/hred").status == 0
    frozen = ["--steps=1", "--learning_rate=1e-30", f"--init_from={tmp_path}/hred"]
    said = vhred(*train_flags, *frozen, f"--workdir={tmp_path}/vhred").err
    assert "context, embedding, encoder.\nFresh: decoder, output_bias, posterior, prior." in said
    assert f"Left out of {tmp_path}/hred: decoder, output_bias." in said
    hred, ours = (load_trained(tmp_path / name).params for name in ("hred", "vhred"))
    assert digest(ours["context"]) == digest(hred["context"])
    assert digest(ours["decoder"]["rnn"]) != digest(hred["decoder"]["rnn"])


def test_reproduce(finished_run, corpus_file, tmp_path):
    before = contents(finished_run)
    assert vhred("reproduce", f"--workdir={finished_run}")[:2] == (
        0,
        "All 40 steps match exactly.\nSince the run began: same data, versions and hardware.\n",
    )
    assert contents(finished_run) == before

    copy = shutil.copytree(finished_run, tmp_path / "copy")
    trace, record = (copy / "trace.csv").read_text(), (copy / "run.json").read_text()
    (copy / "trace.csv").write_text(trace.replace("\n7,", "\n7,1"))
    (copy / "run.json").write_text(record.replace(f'"jax": "{jax.__version__}"', '"jax": "0.0.1"'))
    assert vhred("reproduce", f"--workdir={copy}", "--steps=6").status == 0
    status, said, _ = vhred("reproduce", f"--workdir={copy}", "--steps=9")
    assert status == 1
    assert "Step 7 is the first that differs: loss" in said
    assert "jax was 0.0.1" in said

    edited = tmp_path / "edited.jsonl"
    edited.write_text(corpus_file.read_text().replace("love", "LOVE"))
    assert "the train data has changed" in vhred("reproduce", f"--workdir={copy}", "--steps=2", f"--data={edited}").out


def test_the_default_preset_takes_a_donors_layers_and_then_does_without_it(hred_run, corpus_file, tmp_path):
    donor = shutil.copytree(hred_run, tmp_path / "donor")
    settings = {"model": "hred", "tokenizer": "whitespace", "encoder": "forward", "steps": 2}
    run = vhred_jax.train(tmp_path / "run", data=corpus_file, init_from=donor, **settings)
    assert run.config.embedding_size == vhred_jax.load(donor).config.embedding_size == 32
    shutil.rmtree(donor)
    assert vhred_jax.train(tmp_path / "run", data=corpus_file, init_from=donor, **settings).config == run.config
