import dataclasses
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vhred_jax
from tests.support import ROOT, SMALL_RUN, contents, launch, metrics, outcome_of, prepared, vhred, wait_for_step
from vhred_jax.cli.commands import COMMANDS
from vhred_jax.cli.flags import parse
from vhred_jax.presets import make_config
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.listing import find_runs
from vhred_jax.training import sweep
from vhred_jax.training.train import train


@pytest.fixture(scope="module")
def stopped_run(tmp_path_factory, finished_run, corpus_file):
    """`finished_run` with seed 1, at step 18 of 40."""
    workdir = tmp_path_factory.mktemp("runs") / "stopped"
    config = dataclasses.replace(vhred_jax.load(finished_run).config, seed=1)
    train(config, prepared(corpus_file), workdir, pause_at=18)
    return workdir


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """The flags of each run that a sweep would train, by its folder below `tmp_path`."""
    runs = {}

    def note(arguments):
        given = parse(arguments[1:], COMMANDS["train"].flags)
        assert not any(make_config(**given.of(vhred_jax.Config)).why_unused(name) for name in given.typed - {"workdir"})
        runs[str(Path(given.values.pop("workdir")).relative_to(tmp_path))] = given.values
        return 0

    monkeypatch.setattr(sweep, "_run_vhred", note)
    return runs


def test_a_sweep_skips_resumes_and_reports_what_did_not_fail(finished_run, stopped_run, corpus_file, tmp_path, capfd):
    (tmp_path / "small.flags").write_text("\n".join(SMALL_RUN))
    done = shutil.copytree(finished_run, tmp_path / "small/0")
    resumed = shutil.copytree(stopped_run, tmp_path / "small/1")
    foreign = shutil.copytree(finished_run, tmp_path / "small/2")  # has another seed, so training refuses it
    before = contents(done)

    flags = [f"--data={corpus_file}", f"--out={tmp_path}", "--seeds=2,0,1", "--report=--importance_samples=2"]
    status, out, err = vhred("sweep", *flags, "--report=--noreply_metrics", tmp_path / "small.flags")
    assert status == 1
    assert f"left out: {foreign}." in err.splitlines()[-1]
    assert "Resuming from step 18" in capfd.readouterr().err
    assert metrics(resumed)[-1]["step"] == 40
    assert before.items() <= contents(done).items()
    assert "<table" in (tmp_path / "report.html").read_text()
    assert out == (tmp_path / "report.md").read_text()
    assert "perplexity" in out.lower()


@pytest.mark.slow
def test_a_killed_sweep_has_its_run_save_and_starts_no_other(corpus_file, tmp_path):
    (tmp_path / "long.flags").write_text("\n".join([*SMALL_RUN, "--steps=100000", "--patience=100000"]))
    process = launch("sweep", f"--data={corpus_file}", f"--out={tmp_path}", tmp_path / "long.flags")
    try:
        wait_for_step(process, tmp_path / "long/1", 4)
        assert [run.state for run in vhred_jax.list_runs(tmp_path)] == ["running"]
    finally:
        process.send_signal(signal.SIGINT)
    status, _, err = outcome_of(process)
    (run,) = vhred_jax.list_runs(tmp_path)
    assert (status, run.state) == (130, "stopped")
    assert f"Saved step {run.step} " in err


def test_a_grid_has_every_combination_that_differs(launched, corpus_file, tmp_path):
    grid = ["--grid=model=hred,vhred", "--grid", "latent_size=4,8 score_first_turn=false"]
    outcome = vhred("sweep", "--data", corpus_file, f"--out={tmp_path}", "--seeds=5,6,5", "--noevaluate", *grid)
    assert outcome.status == 0, outcome.err
    names = ["model=hred", "model=vhred+latent_size=4", "model=vhred+latent_size=8"]
    assert list(launched) == [f"{name}+score_first_turn=False/{seed}" for name in names for seed in (5, 6)]
    last = {"data": str(corpus_file), "model": "vhred", "latent_size": 8, "score_first_turn": False, "seed": 6}
    assert list(launched.values())[-1] == last


def test_typed_flags_win_over_a_variant_and_a_shared_flagfile_does_not(launched, corpus_file, tmp_path):
    (tmp_path / "shared.flags").write_text("--dropout=0.1\n--steps=5\n--latent_size=3\n--workdir=elsewhere\n--seed=9")
    (tmp_path / "my hred.flags").write_text("--model=hred\n--dropout=0.2\n--epochs=2\n--momentum=0.5")
    shared = f"--train=--momentum=0.7 --flagfile={tmp_path}/shared.flags"
    flags = [f"--data={corpus_file}", f"--out={tmp_path}", "--seeds=1", "--noevaluate", shared]
    assert vhred("sweep", tmp_path / "my hred.flags", *flags).status == 0
    expected = {"model": "hred", "dropout": 0.2, "epochs": 2, "momentum": 0.7, "latent_size": 3, "seed": 1}
    assert launched == {"my hred/1": expected | {"data": str(corpus_file)}}


def test_a_sweep_from_python(launched, corpus_file, tmp_path):
    variants = {"hred": {"model": "hred"}, "warm": {"init_from": tmp_path / "hred+dropout=0.5/1", "steps": 7}}
    result = vhred_jax.sweep(tmp_path, variants, {"dropout": np.array([0.5])}, [1], data=corpus_file, steps=3)
    assert result == ([tmp_path / "hred+dropout=0.5/1", tmp_path / "warm+dropout=0.5/1"], [])
    assert [(flags["steps"], flags["dropout"]) for flags in launched.values()] == [(3, 0.5), (7, 0.5)]


@pytest.mark.parametrize(
    ("last_flagfile", "flag", "phrase"),
    [
        ("--no_such_flag", "", "last.flags:2"),
        ("--dropout=2", "", "last: --dropout=2"),
        ("--model=vhcr\n--noscore_first_turn", "", "last: --model=vhcr"),
        ("--data=nowhere.csv", "", "nowhere.csv"),
        ("--init_from=nowhere", "", "--init_from=nowhere"),
        ("--vectors=nowhere.txt", "", "--vectors=nowhere.txt"),
        ("", "nowhere.flags", "nowhere.flags"),
        ("", "elsewhere/first.flags", "Two flagfiles"),
        ("", "--seeds=1,-1", "--seed=-1"),
        ("", "--seeds=one", "one"),
        ("", "--grid=dropout=0,1", "--dropout=1"),
        ("", "--grid=droput=0", "droput"),
        ("", "--grid=seed=1,2", "--seeds"),
        ("", "--grid=bow_size=1,2", "--bow_weight=0"),
        ("", "--train=--data='a", "quotation"),
        ("", "--train=--seed=1", "--seeds"),
        ("", "--report=--importance_samples=-1", "--importance_samples"),
        ("", "--report=--metrics=perplexty", "perplexty"),
        ("", "--report=--no_such_flag", "no_such_flag"),
    ],
)
def test_mistakes_are_found_before_anything_trains(launched, corpus_file, tmp_path, last_flagfile, flag, phrase):
    (tmp_path / "first.flags").write_text(f"--data={corpus_file}")
    (tmp_path / "last.flags").write_text(f"--data={corpus_file}\n{last_flagfile}")
    outcome = vhred(
        "sweep", f"--out={tmp_path}", tmp_path / "first.flags", tmp_path / "last.flags", *filter(None, [flag])
    )
    outcome.assert_refused(phrase)
    assert not launched


def test_runs_are_found_once_and_in_order(tmp_path):
    for name in ("b/10", "b/2", "a", "a/inner", ".hidden/run"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "run.json").touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "link").symlink_to(tmp_path / "a")
    assert find_runs(tmp_path) == [tmp_path / name for name in ("a", "b/2", "b/10")]
    assert find_runs(tmp_path / "a") == [tmp_path / "a"]


def test_the_list_has_each_runs_state_progress_and_own_settings(finished_run, stopped_run, tmp_path):
    for name in ("broken", "busy", "emptied", "garbled", "stopped"):
        shutil.copytree(stopped_run, tmp_path / name)
    for name in ("done", "killed"):
        shutil.copytree(finished_run, tmp_path / name)
    (tmp_path / "broken/run.json").write_text("{")
    (tmp_path / "garbled/metrics.jsonl").write_text('{"step": 1, "validation_perplexity_bound": "low"}\n')
    shutil.rmtree(tmp_path / "emptied/checkpoints")
    shutil.rmtree(tmp_path / "killed/checkpoints/40")  # as if killed between its last log line and its last save
    with RunFolder(tmp_path / "busy").locked():
        runs = {run["name"]: run for run in vhred("list", f"--workdir={tmp_path}", "--json").json()}
    assert {name: (run["state"], run["step"], run["progress"]) for name, run in runs.items()} == {
        "broken": ("damaged", 0, 0),
        "busy": ("running", 18, 0.45),
        "done": ("finished", 40, 1),
        "emptied": ("damaged", 0, 0),
        "garbled": ("damaged", 0, 0),
        "killed": ("stopped", 30, 0.75),
        "stopped": ("stopped", 18, 0.45),
    }
    assert "run.json" in runs["broken"]["problem"]
    assert [runs[name]["differing_settings"] for name in ("done", "stopped")] == [{"seed": 0}, {"seed": 1}]
    bounds = {
        line["step"]: line["validation_perplexity_bound"]
        for line in metrics(finished_run)
        if line["step"] in (15, 30, 40)
    }
    assert runs["done"]["best_validation_perplexity_bound"] == bounds[runs["done"]["best_step"]] == min(bounds.values())
    rows = [line.split() for line in vhred("list", f"--workdir={tmp_path}").out.splitlines()]
    assert [
        "done",
        "finished",
        "40",
        "100%",
        f"{min(bounds.values()):.2f}",
        str(runs["done"]["best_step"]),
        "seed=0",
    ] in rows


def test_a_run_that_was_given_a_new_length_is_no_longer_finished(finished_run, tmp_path):
    folder = RunFolder(shutil.copytree(finished_run, tmp_path / "run"))
    folder.write_record(folder.read_record().with_length(steps=50, epochs=0.0, after_step=40))
    assert [(run.state, run.progress) for run in vhred_jax.list_runs(tmp_path)] == [("stopped", 0.8)]
    vhred_jax.resume(folder.path)
    assert [(run.state, run.step, run.progress) for run in vhred_jax.list_runs(tmp_path)] == [("finished", 50, 1)]


def test_progress_of_a_run_that_is_measured_in_epochs(tmp_path):
    workdir = shutil.copytree(ROOT / "tests/fixtures/format_2/run", tmp_path / "run")
    record = json.loads((workdir / "run.json").read_text())
    record["config"] |= {"steps": 0, "epochs": 4.0}
    (workdir / "run.json").write_text(json.dumps(record))
    (run,) = vhred_jax.list_runs(workdir)
    assert (run.name, run.progress) == ("run", pytest.approx(0.46514 / 4, abs=1e-5))


def test_listing_needs_no_jax(tmp_path):
    source = (
        "import sys, vhred_jax.cli.main as m; m.run(['list', '--workdir=tests/fixtures']); print('jax' in sys.modules)"
    )
    lines = subprocess.check_output([sys.executable, "-c", source], cwd=ROOT, text=True).splitlines()
    assert (lines[1].split()[:3], lines[-1]) == (["format_1/run", "stopped", "12"], "False")
    assert vhred("list", f"--workdir={tmp_path}", "--json").json() == []
    vhred("list", f"--workdir={tmp_path}/nowhere").assert_refused("nowhere")


@pytest.mark.parametrize("flagfile", sorted(ROOT.glob("experiments/**/*.flags")), ids=lambda path: path.stem)
def test_every_flagfile_is_accepted(flagfile):
    given = parse([f"--flagfile={flagfile}"], [vhred_jax.Config]).values
    assert given and given.items() <= vars(make_config(**given)).items()
