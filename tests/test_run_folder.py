"""A run harms no file of the user's, keeps its corpus private, and is kept from a second trainer."""

import errno
import gc
import json
import os
import shutil
import socket
import sys
import time
from pathlib import Path

import jax.extend
import pytest

import vhred_jax
from tests.support import ROOT, contents, losses, vhred
from vhred_jax import Config, UserError
from vhred_jax.runs import lock
from vhred_jax.runs.checkpoints import Checkpoints, DamagedCheckpointError
from vhred_jax.runs.files import write_atomically
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.record import VALUES_IN_OLDER_RUNS


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


@pytest.mark.parametrize(
    "name", ["checkpoints/model.pt", "checkpoints/0/model.pt", "held_out/a", "tokenizer.model", "tensorboard/a"]
)
def test_a_lock_left_behind_does_not_give_up_the_users_files(train_flags, tmp_path, name):
    put(tmp_path / name)
    (tmp_path / "vhred.lock").touch()
    before = contents(tmp_path)
    vhred(*train_flags, f"--workdir={tmp_path}").assert_refused("would overwrite")
    assert contents(tmp_path) == before


def test_training_leaves_what_the_user_put_into_a_run(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    names = ["tensorboard/events.out.tfevents.1.other", "run.json.partial", "checkpoints/best-tmp/a", "checkpoints/7"]
    names += ["checkpoints/30/notes.txt", "checkpoints/50/a", "checkpoints/999/model.pt", "checkpoints/40.damaged/a"]
    mine = [put(run / name) for name in names]
    assert vhred("resume", f"--workdir={run}", "--steps=60").status == 0
    mine[5] = run / "checkpoints/50.kept/a"
    assert {path.read_text() for path in mine} == {"mine"}
    assert Checkpoints(run / "checkpoints").steps()[-2:] == [50, 60]
    assert len(list(run.glob("tensorboard/*.vhred"))) == 1


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = put(tmp_path / "a")
    with pytest.raises(TypeError):
        write_atomically(path, [b"half", None])
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("moved", [0, 3])
def test_a_start_that_died_while_moving_its_files_is_completed(finished_run, tmp_path, moved):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / ".vhred-starting").mkdir()
    for name in ["held_out", "lexicon.npz", "tokenizer.model", "training_prints.npz", "run.json"][moved:]:
        (run / name).rename(run / ".vhred-starting" / name)
    with RunFolder(run).locked():
        assert sorted(each.name for each in run.iterdir()) == sorted(each.name for each in finished_run.iterdir())


@pytest.mark.parametrize(("workdir", "phrase"), [("runs\\mine", "backslash"), ("gs://b/run", "not a URL")])
def test_a_place_that_cannot_hold_checkpoints_is_refused(train_flags, tmp_path, monkeypatch, workdir, phrase):
    monkeypatch.chdir(tmp_path)
    vhred(*train_flags, f"--workdir={workdir}").assert_refused(phrase)
    assert not list(tmp_path.iterdir())


def test_the_first_checkpoint_must_read_back(train_flags, tmp_path, monkeypatch):
    def lost(*_):
        raise DamagedCheckpointError("It is gone.")

    monkeypatch.setattr(Checkpoints, "load", lost)
    vhred(*train_flags, f"--workdir={tmp_path}").assert_refused("does not read back")
    assert not RunFolder(tmp_path).holds_run()


def test_a_private_corpus_gives_a_private_run_warm_start_and_export(train_flags, corpus_file, tmp_path, monkeypatch):
    monkeypatch.setattr("vhred_jax.corpus.permissions._mode_allowed_by_folders", lambda folder: 0o666)
    private, public = (Path(shutil.copy(corpus_file, tmp_path / name)) for name in ("a.jsonl", "b.jsonl"))
    private.chmod(0o600)
    public.chmod(0o644)

    def shared_files(name, *flags):
        assert vhred(*train_flags, "--steps=1", f"--workdir={tmp_path / name}", *flags).status == 0
        return [path for path in [tmp_path / name, *(tmp_path / name).rglob("*")] if path.stat().st_mode & 0o077]

    umask = os.umask(0o022)
    try:
        assert not shared_files("private", f"--data={private}")
        assert not shared_files("warm", f"--data={public}", f"--init_from={tmp_path}/private")
        assert tmp_path / "public/lexicon.npz" in shared_files("public", f"--data={public}")
        assert vhred_jax.load(tmp_path / "warm").export(tmp_path / "warm.zip").folder.file_mode == 0o600
    finally:
        os.umask(umask)


def test_a_damaged_best_checkpoint_suggests_the_latest_and_says_no_more(finished_run, tmp_path, monkeypatch, caplog):
    run, unraisable = shutil.copytree(finished_run, tmp_path / "run"), []
    checkpoints = Checkpoints(run / "checkpoints")
    latest = checkpoints.load(40, ["params", "training"])
    latest.progress["stopping"]["best_step"] = 30
    checkpoints.save(latest, keep=[30])
    for path in run.glob("checkpoints/30/params/ocdbt.process_0/d/*"):
        path.write_bytes(path.read_bytes()[:100])
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    with pytest.raises(UserError, match=r"30 is damaged.*--checkpoint=latest"):
        vhred_jax.load(run).reply(["hi"])
    gc.collect()
    assert (unraisable, caplog.records) == ([], [])


def test_every_setting_has_a_value_in_the_oldest_runs(monkeypatch):
    run = RunFolder(ROOT / "tests/fixtures/format_1/run")
    stored = json.loads((run.path / "run.json").read_text())["config"]
    assert stored.keys() | VALUES_IN_OLDER_RUNS.keys() == Config.declarations().keys()
    monkeypatch.setitem(VALUES_IN_OLDER_RUNS, "kl_weight", 0.5)
    assert run.read_record().config.kl_weight == 0.5


def test_a_begun_run_keeps_what_its_preset_gave_but_not_a_flag_left_out(train_flags, finished_run, monkeypatch):
    monkeypatch.setitem(vhred_jax.presets.PRESETS["tiny"], "decoder_size", 65)
    command = [*train_flags, f"--workdir={finished_run}"]
    assert "already finished" in vhred(*command).err
    vhred(*(flag for flag in command if flag != "--dropout=0.1")).assert_refused("--dropout was 0.1")
    vhred(*command, "--preset=default").assert_refused("--embedding_size was 32")


def live_programs():
    gc.collect()
    return len(jax.extend.backend.get_backend().live_executables())


def test_a_config_and_dialogues_in_memory_give_the_run_of_a_file(finished_run, corpus_file, tmp_path, monkeypatch):
    dialogues = [json.loads(line)["turns"] for line in corpus_file.read_text().splitlines()]
    config = vhred_jax.load(finished_run).config
    monkeypatch.setattr(jax, "clear_caches", None)
    run = vhred_jax.train(tmp_path, config=config, data=iter(dialogues))
    assert losses(tmp_path).tolist() == losses(finished_run).tolist()
    with pytest.raises(UserError, match="in memory"):
        vhred_jax.resume(tmp_path, steps=41)
    programs = live_programs()
    assert vhred_jax.resume(tmp_path, dialogues, steps=41).config.steps == len(losses(tmp_path)) == 41
    assert live_programs() == programs
    assert run.select().records == vhred_jax.load(finished_run).select().records


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def _no_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr("fcntl.flock", flock)


def assert_one_trainer_at_a_time(folder):
    assert not folder.is_being_trained()
    with folder.locked():
        assert folder.is_being_trained()
        with pytest.raises(UserError, match="Another process"), folder.locked():
            pass
    assert not folder.is_being_trained()


def test_the_lock(tmp_path):
    assert_one_trainer_at_a_time(RunFolder(tmp_path))


@pytest.mark.usefixtures("_no_flock")
def test_without_flock_a_dead_owner_is_no_obstacle(tmp_path):
    note = {"host": socket.gethostname(), "pid": os.getpid(), "started": 0}  # an earlier process with our number
    (tmp_path / "vhred.owner").write_text(json.dumps(note))
    assert_one_trainer_at_a_time(RunFolder(tmp_path))


@pytest.mark.usefixtures("_no_flock")
def test_without_flock_another_host_is_refused_until_it_falls_silent(tmp_path, monkeypatch):
    folder, note = RunFolder(tmp_path), tmp_path / "vhred.owner"
    note.write_text(json.dumps({"host": "elsewhere", "pid": 1, "started": 0}))
    assert folder.is_being_trained()
    monkeypatch.setattr(time, "sleep", lambda _: os.utime(note, (0, note.stat().st_mtime + 1)))
    with pytest.raises(UserError, match="Another process"), folder.locked():
        pass
    monkeypatch.setattr(time, "sleep", lambda _: monkeypatch.setattr(lock, "_SILENCE_SECONDS", -9))
    with folder.locked():
        assert json.loads(note.read_text())["pid"] == os.getpid()
