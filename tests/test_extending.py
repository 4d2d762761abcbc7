"""A run that is given a new length."""

import shutil

import pytest

from experiments.kill_and_resume import ending_of
from tests.support import contents, losses, metrics, vhred
from vhred_jax.runs.folder import RunFolder


def test_a_constant_rate_just_goes_on(train_flags, tmp_path):
    flags = [*train_flags, "--schedule=constant", "--warmup_fraction=0"]
    assert vhred(*flags, "--steps=19", f"--workdir={tmp_path}/straight").status == 0
    assert vhred(*flags, "--steps=7", f"--workdir={tmp_path}/longer").status == 0
    assert vhred("resume", f"--workdir={tmp_path}/longer", "--steps=19").status == 0
    straight, longer = (ending_of(tmp_path / name) for name in ("straight", "longer"))
    for name in ("parameters", "optimiser and carried states", "trace.csv"):
        assert longer[name] == straight[name]


def test_a_falling_rate_follows_the_new_length_survives_kills_and_is_reproduced(train_flags, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    assert vhred("resume", f"--workdir={run}", "--steps=52").status == 0
    rates = {line["step"]: line["learning_rate"] for line in metrics(run)}
    assert [rates[40], rates[44], rates[52]] == pytest.approx([0.01 * left / 0.98 for left in (1 / 40, 9 / 52, 1 / 52)])
    assert vhred("reproduce", f"--workdir={run}").out.startswith("All 52 steps match exactly.")

    # Killed just after it stored its new length, and with its last checkpoint lost besides.
    killed = shutil.copytree(finished_run, tmp_path / "killed")
    shutil.copy(run / "run.json", killed)
    shutil.rmtree(killed / "checkpoints/40")
    assert "Resuming from step 30" in vhred(*train_flags, f"--workdir={killed}").err
    assert ending_of(killed) == ending_of(run)

    before = contents(run)
    assert "already finished" in vhred("resume", f"--workdir={run}", "--steps=52").err
    vhred("resume", f"--workdir={run}", "--steps=45").assert_refused("already done 52 steps")
    vhred(*train_flags, f"--workdir={run}", "--steps=99").assert_refused("vhred resume")
    assert contents(run) == before

    assert vhred("resume", f"--workdir={run}", "--epochs=1.1").status == 0
    assert metrics(run)[-1]["epochs"] == pytest.approx(1.11, abs=0.01)
    assert len(losses(run)) == metrics(run)[-1]["step"] > 52


def test_a_new_length_replaces_one_under_which_no_step_was_kept(finished_run):
    record = RunFolder(finished_run).read_record().with_length(60, 0, 40).with_length(0, 2, 50)
    assert [(each.steps, each.until_step) for each in record.earlier_lengths] == [(40, 40), (60, 50)]
    assert [(each.steps, each.until_step) for each in record.with_length(90, 0, 40).earlier_lengths] == [(40, 40)]
