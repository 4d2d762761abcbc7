"""One seed gives one run, on simulated devices and on real processes."""

import re
import shutil
import signal
import socket
from unittest import mock

import numpy as np
import pytest

from tests.support import (
    ROOT,
    assert_close,
    contents,
    launch,
    losses,
    metrics,
    outcome_of,
    prepared,
    vhred,
    wait_for_step,
)
from vhred_jax.config import Cluster
from vhred_jax.devices import hosts, runtime
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.trained import load_trained
from vhred_jax.training.train import train


def assert_same_run(workdir, expected):
    np.testing.assert_allclose(losses(workdir), losses(expected), rtol=1e-3)
    for name in ("tokens", "validation_perplexity_bound"):
        assert metrics(workdir)[-1][name] == pytest.approx(metrics(expected)[-1][name], rel=1e-3)


def launch_two(command, workdirs, extra=((), ()), folders=(ROOT, ROOT)):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    cluster = [f"--coordinator_address={address}", "--num_processes=2", "--host_timeout_seconds=20"]
    return [
        launch(*command, *cluster, f"--process_id={n}", f"--workdir={workdirs[n]}", *extra[n], folder=folders[n])
        for n in (0, 1)
    ]


def test_the_shared_run_is_on_both_sides_of_its_kl_floor(finished_run):
    """Otherwise the tests below would not notice a floor that is taken per device."""
    floor = RunFolder(finished_run).read_record().config.kl_floor
    kl = [line["kl_nats_per_turn"] for line in metrics(finished_run)]
    assert min(kl) < floor < max(kl)


@pytest.mark.parametrize("devices", [2, pytest.param(4, marks=pytest.mark.slow), 8])
def test_any_number_of_devices_gives_the_same_run(finished_run, train_flags, tmp_path, devices):
    outcome = outcome_of(launch(*train_flags, f"--workdir={tmp_path}", devices=devices))
    assert outcome.status == 0, outcome.err
    assert metrics(tmp_path)[-1]["devices"] == devices
    assert_same_run(tmp_path, finished_run)


def test_a_run_resumes_on_other_devices_with_accumulation(finished_run, train_flags, tmp_path):
    config = RunFolder(finished_run).read_record().config
    train(config, prepared(config.data), tmp_path, pause_at=13)
    assert outcome_of(launch(*train_flags, f"--workdir={tmp_path}", "--accumulate=2", devices=3)).status == 0
    assert [metrics(tmp_path)[each]["devices"] for each in (0, -1)] == [1, 3]
    assert_same_run(tmp_path, finished_run)


def test_evaluation_and_generation_do_not_depend_on_the_devices(finished_run, corpus_file):
    evaluate = ["evaluate", f"--workdir={finished_run}", "--json", "--importance_samples=5"]
    figures = outcome_of(launch(*evaluate, devices=3)).json()
    assert_close(figures, vhred(*evaluate).json(), rel=1e-5, abs=1e-5)
    generate = ["generate", f"--workdir={finished_run}", f"--input={corpus_file}", "--samples=2"]
    assert outcome_of(launch(*generate, devices=3)).lines() == vhred(*generate).lines()


def test_two_processes_give_the_one_process_run_and_one_writes(finished_run, train_flags, tmp_path):
    outcomes = [outcome_of(each) for each in launch_two(train_flags, [tmp_path / "first", tmp_path / "second"])]
    assert [each.status for each in outcomes] == [0, 0], outcomes
    assert not (tmp_path / "second").exists()
    assert metrics(tmp_path / "first")[-1]["devices"] == 2
    assert_same_run(tmp_path / "first", finished_run)


@pytest.mark.slow
def test_hosts_without_a_common_disk_find_the_run_in_any_order(finished_run, train_flags, tmp_path):
    config, disks = RunFolder(finished_run).read_record().config, [tmp_path / "empty", tmp_path / "run"]
    train(config, prepared(config.data), disks[1], pause_at=13)
    outcomes = [outcome_of(each) for each in launch_two(["resume"], disks)]
    assert [each.status for each in outcomes] == [0, 0], outcomes
    assert "Resuming from step 13" in outcomes[1].err
    assert not disks[0].exists()
    assert_same_run(disks[1], finished_run)
    assert load_trained(disks[1], "latest").step == 40

    shutil.copytree(disks[1], disks[0], ignore=shutil.ignore_patterns("40"))
    for process in launch_two(train_flags, disks):
        status, _, said = outcome_of(process)
        assert (status, "see different runs or checkpoints" in said) == (1, True)


@pytest.mark.slow
def test_a_warm_start_needs_its_donor_on_one_host_only(finished_run, train_flags, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    disks = [tmp_path / "first", tmp_path / "second"]
    disks[0].mkdir()
    shutil.copytree(finished_run, disks[1] / "donor")
    command = [*train_flags, "--init_from=donor", "--steps=1", "--learning_rate=1e-30"]
    outcomes = [outcome_of(each) for each in launch_two(command, ["run", "run"], folders=disks)]
    assert [each.status for each in outcomes] == [0, 0], outcomes
    assert load_trained(disks[1] / "run").parameters_sha256 == load_trained(finished_run).parameters_sha256


@pytest.mark.parametrize(
    ("tasks", "rank", "more", "expected"),
    [
        ("1(x2)", 0, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [0, 1, 2, 3]),
        ("4(x2)", 2, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [2]),
        ("4,2", 1, {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [2, 3]),
        ("4(x2)", 3, {"CUDA_VISIBLE_DEVICES": "3", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ("2(x2)", 1, {"CUDA_VISIBLE_DEVICES": "2,3"}, [0, 1]),
        ("1(x2)", 0, {}, [0, 1, 2, 3]),
        ("1(x2)", 0, {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ("2(x2)", 1, {"SLURM_GPUS_ON_NODE": "0"}, None),
    ],
)
def test_slurm_tasks_use_every_gpu(monkeypatch, tasks, rank, more, expected):
    slurm = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": "1", "SLURM_LOCALID": str(rank)}
    monkeypatch.setattr("os.environ", slurm | {"SLURM_GPUS_ON_NODE": "4"} | more)
    with mock.patch("jax.distributed.initialize") as initialize:
        hosts.join(Cluster(distributed=True))
    assert initialize.call_args.kwargs["local_device_ids"] == expected


@pytest.mark.slow
def test_two_processes_survive_a_signal_and_the_death_of_either(train_flags, tmp_path):
    command = [*train_flags, "--steps=100000", "--patience=9999", "--validate_every=50"]
    for victim, number in [(1, signal.SIGTERM), (1, signal.SIGKILL), (0, signal.SIGKILL)]:
        reached = max([0, *(line["step"] for line in metrics(tmp_path))])
        processes = launch_two(command, [tmp_path] * 2)
        try:
            wait_for_step(processes[0], tmp_path, reached + 30)
            processes[victim].send_signal(number)
            survivor = outcome_of(processes[1 - victim], seconds=90)
        finally:
            for process in processes:
                process.kill()
        assert ("Resuming from step" in (survivor.err if victim else outcome_of(processes[0]).err)) == bool(reached)
        assert survivor.status != 0
        # When the coordinator dies, JAX's own message may come before ours.
        said = "Saved step" if number == signal.SIGTERM else "lost contact|distributed service detected fatal errors"
        assert re.search(said, survivor.err), survivor.err
        assert "Traceback" not in survivor.err
    steps = [line["step"] for line in metrics(tmp_path)]
    assert steps == [step for step in range(1, steps[-1] + 1) if step % 4 == 0 or step % 50 == 0]
    assert load_trained(tmp_path, "latest").step > 60


def test_processes_with_different_flags_are_refused(train_flags, tmp_path):
    for process in launch_two(train_flags, [tmp_path] * 2, extra=([], ["--seed=1"])):
        status, _, said = outcome_of(process)
        assert (status, "Process 1 differs from process 0 in --seed" in said) == (1, True)
    assert not contents(tmp_path)


def test_a_gpu_that_jax_cannot_use_is_pointed_out(finished_run, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "Install the CUDA build" in vhred("evaluate", f"--workdir={finished_run}", "--importance_samples=1").err


@pytest.mark.parametrize("deterministic", [True, False])
def test_gpu_kernels_are_deterministic_unless_that_is_given_up(monkeypatch, deterministic):
    monkeypatch.setenv("XLA_FLAGS", "--kept")
    runtime.configure_process(deterministic)
    assert runtime.os.environ["XLA_FLAGS"] == "--kept" + " --xla_gpu_deterministic_ops=true" * deterministic
