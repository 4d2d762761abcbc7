"""Interruptions and faults."""

import json
import resource
import shutil
import signal

import numpy as np
import pytest

from experiments.kill_and_resume import ending_of, kill_and_resume
from tests.support import (
    ROOT,
    assert_close,
    chats,
    contents,
    launch,
    metrics,
    outcome_of,
    prepared,
    vhred,
    wait_for_step,
    write_jsonl,
)
from vhred_jax.objective import schedules
from vhred_jax.runs.checkpoints import TRAINING, Checkpoints, digest
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.trained import load_trained
from vhred_jax.training import stepper
from vhred_jax.training.train import train
from vhred_jax.training.validation import Validator

LONGER = ["--steps=400", "--checkpoint_every=25", "--validate_every=90", "--patience=99"]


@pytest.fixture(scope="module")
def longer_run(tmp_path_factory, train_flags):
    workdir = tmp_path_factory.mktemp("longer")
    assert vhred(*train_flags, *LONGER, f"--workdir={workdir}").status == 0
    return workdir


@pytest.fixture(scope="module")
def _paused(tmp_path_factory, finished_run):
    workdir, config = tmp_path_factory.mktemp("paused"), RunFolder(finished_run).read_record().config
    assert train(config, prepared(config.data), workdir, pause_at=22).cursor.unfinished
    return workdir


@pytest.fixture
def paused_run(_paused, tmp_path):
    """The shared run at step 22 of 40: between two log lines, and with dialogues under way."""
    return shutil.copytree(_paused, tmp_path / "run")


def test_resuming_ends_where_an_undisturbed_run_ends(paused_run, finished_run, corpus_file, tmp_path):
    with (paused_run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 24, "loss": 1}\n{"step": 28, "lo')
    moved = shutil.copy(corpus_file, tmp_path / "moved.jsonl")
    assert "Resuming from step 22" in vhred("resume", f"--workdir={paused_run}", f"--data={moved}").err
    assert ending_of(paused_run) == ending_of(finished_run)


@pytest.mark.slow
def test_kills_at_random_moments(train_flags, longer_run, tmp_path):
    kills = kill_and_resume([*train_flags[1:], *LONGER], tmp_path, kills=4, last_step=400, seed=0)
    assert len(kills) == 4
    assert any(kill.during_save for kill in kills)
    assert ending_of(tmp_path) == ending_of(longer_run)


def test_signals_save_and_leave_while_a_second_process_is_refused(train_flags, longer_run, tmp_path):
    command = [*train_flags, *LONGER, f"--workdir={tmp_path}"]
    for number, step in [(signal.SIGINT, 8), (signal.SIGTERM, 150)]:
        process = launch(*command)
        wait_for_step(process, tmp_path, step)
        process.send_signal(signal.SIGSTOP)  # so that it cannot finish meanwhile
        vhred(*command).assert_refused("Another process is training")
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        status, _, said = outcome_of(process)
        saved = load_trained(tmp_path, "latest").step
        assert (status, saved >= step) == (128 + number, True)
        assert f"Saved step {saved} on {number.name}" in said
        assert "Traceback" not in said
    assert vhred(*command).status == 0
    assert ending_of(tmp_path) == ending_of(longer_run)


def test_a_signal_during_validation_postpones_it(train_flags, paused_run, finished_run, monkeypatch):
    score = Validator.score

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return score(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Validator, "score", interrupted)
        assert "Saved step 30 on SIGTERM" in vhred(*train_flags, f"--workdir={paused_run}").err
    assert metrics(paused_run)[-1]["step"] == 28
    assert vhred(*train_flags, f"--workdir={paused_run}").status == 0
    assert ending_of(paused_run) == ending_of(finished_run)


def test_a_finished_run_says_so_and_changes_nothing(train_flags, finished_run):
    before = contents(finished_run)
    status, _, said = vhred(*train_flags, f"--workdir={finished_run}")
    assert (status, "already finished" in said) == (0, True)
    assert contents(finished_run) == before


def test_other_settings_or_data_are_refused(train_flags, paused_run, tmp_path):
    before, command = contents(paused_run), [*train_flags, f"--workdir={paused_run}"]
    vhred(*command, "--seed=3", "--dropout=0.2").assert_refused("--seed was 0 and is now 3", "--dropout was 0.1")
    other = write_jsonl(tmp_path / "other.jsonl", chats(119))
    vhred(*command, f"--data={other}").assert_refused("data has changed")
    assert contents(paused_run) == before


def test_files_that_are_not_a_run_are_never_overwritten(train_flags, paused_run, tmp_path):
    for name in ("run.json", "metrics.jsonl", "trace.csv"):
        (paused_run / name).unlink()
    shutil.rmtree(paused_run / "tensorboard")
    before = contents(paused_run)
    vhred(*train_flags, f"--workdir={paused_run}").assert_refused("would overwrite", "checkpoints")
    vhred(*train_flags, f"--workdir={paused_run}/tokenizer.model").assert_refused("is a file")
    assert contents(paused_run) == before


def test_a_start_that_died_before_its_first_step_is_no_obstacle(train_flags, paused_run, finished_run, tmp_path):
    workdir = tmp_path / "half"
    shutil.copytree(paused_run / "checkpoints/22", workdir / "checkpoints/0")
    (workdir / "vhred.lock").touch()
    assert vhred(*train_flags, f"--workdir={workdir}").status == 0
    assert ending_of(workdir) == ending_of(finished_run)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_leaves_the_last_good_checkpoint(train_flags, paused_run, finished_run, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:Error writing persistent")  # JAX's cache is on the same disk
    command = [*train_flags, f"--workdir={paused_run}"]
    process = launch(*command)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    outcome_of(process).assert_refused("Could not save step 30", "File too large")
    assert load_trained(paused_run, "latest").step == 22
    assert vhred(*command).status == 0
    assert ending_of(paused_run) == ending_of(finished_run)


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete", "progress"])
def test_a_damaged_checkpoint_is_named_and_passed_over(train_flags, paused_run, finished_run, damage):
    latest = paused_run / "checkpoints/22"
    largest = max((path for path in latest.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    if damage == "flip":
        content[len(content) // 2] ^= 1
    largest.write_bytes(content[: len(content) // 2] if damage == "truncate" else content)
    if damage == "delete":
        largest.unlink()
    if damage == "progress":
        notes = latest / "notes/notes.json"
        notes.write_text(notes.read_text().replace('"epoch": ', '"epoch": 1'))
    said = vhred(*train_flags, f"--workdir={paused_run}").err
    assert f"{latest} is damaged" in said
    assert "Resuming from step 20" in said
    assert ending_of(paused_run) == ending_of(finished_run)


def test_a_step_that_is_not_finite_is_skipped_and_counted(train_flags, paused_run, monkeypatch):
    monkeypatch.setattr(schedules, "kl_weight", lambda config, step, _planned: np.nan if step in (24, 25) else 1.0)
    assert vhred(*train_flags, f"--workdir={paused_run}").status == 0
    last = metrics(paused_run)[-1]
    assert (last["step"], last["skipped_updates"], last["loss"] < 3) == (40, 2, True)
    assert Checkpoints(paused_run / "checkpoints").load(40, [TRAINING]).arrays[TRAINING]["adam"]["count"] == 38


def test_lasting_failure_stops_with_the_last_good_state(train_flags, paused_run, monkeypatch):
    good = digest(load_trained(paused_run, "latest").params)
    monkeypatch.setattr(schedules, "kl_weight", lambda config, step, _planned: np.nan)
    vhred(*train_flags, f"--workdir={paused_run}").assert_refused("not finite for 10 steps", "step 22")
    assert digest(load_trained(paused_run, "latest").params) == good
    assert metrics(paused_run)[-1]["loss"] is None


def test_a_step_too_large_for_the_device_fails_before_it_claims_the_folder(train_flags, tmp_path, monkeypatch):
    monkeypatch.setattr(stepper, "device_memory", lambda: 1000)
    vhred(*train_flags, f"--workdir={tmp_path}").assert_refused("does not fit", "--accumulate", "--batch_tokens")
    assert not RunFolder(tmp_path).holds_run()


def test_loading_is_strict(train_flags, paused_run):
    workdir, record = f"--workdir={paused_run}", json.loads((paused_run / "run.json").read_text())
    (paused_run / "run.json").write_text(json.dumps(record | {"format_version": 7, "config": "anything"}))
    for command in (["evaluate"], train_flags):
        vhred(*command, workdir).assert_refused("format 7", "format 6")
    (paused_run / "run.json").write_text(json.dumps(record | {"config": record["config"] | {"model": "hred"}}))
    vhred("evaluate", workdir).assert_refused("does not fit", "prior/first/kernel")
    (paused_run / "tokenizer.model").write_text("[]")
    vhred("evaluate", workdir).assert_refused("tokenizer.model", "not the file")
    (paused_run / "run.json").write_text("{")
    vhred("evaluate", workdir).assert_refused("run.json is damaged")


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_a_stored_run_opens_scores_and_resumes(tmp_path, name):
    """Never remake these fixtures: they stand for what users have saved."""
    fixture = ROOT / "tests/fixtures" / name
    workdir, expected = (
        shutil.copytree(fixture / "run", tmp_path / "run"),
        json.loads((fixture / "expected.json").read_text()),
    )
    figures = vhred("evaluate", f"--workdir={workdir}", "--json", "--importance_samples=5").json()
    assert_close({name: figures[name] for name in expected["evaluate"]}, expected["evaluate"], rel=1e-4, abs=1e-5)

    assert vhred("resume", f"--workdir={workdir}", f"--data={fixture}/dialogues.jsonl").status == 0
    assert [line["loss"] for line in metrics(workdir)] == pytest.approx(expected["losses"], rel=1e-3)


def test_an_earlier_releases_run_keeps_the_settings_that_its_preset_gave(tmp_path):
    fixture = ROOT / "tests/fixtures/format_1"
    command = [
        "train",
        f"--data={fixture}/dialogues.jsonl",
        f"--workdir={shutil.copytree(fixture / 'run', tmp_path / 'run')}",
    ]
    vhred(*command, "--seed=77").assert_refused("holds another run: --seed")
    assert "Resuming from step" in vhred(*command).err
