import dataclasses
import os
import shutil
import statistics
import subprocess
import sys

import pytest

import vhred_jax
from tests.support import ROOT, SMALL_RUN, contents, prepared
from vhred_jax.cli.flags import parse
from vhred_jax.presets import make_config
from vhred_jax.training.train import train


def test_a_sweep_skips_resumes_and_reports_what_did_not_fail(finished_run, corpus_file, tmp_path):
    (tmp_path / "good.flags").write_text("\n".join(SMALL_RUN))
    (tmp_path / "bad.flags").write_text("--no_such_flag")
    done = shutil.copytree(finished_run, tmp_path / "out/good/0")
    config = dataclasses.replace(vhred_jax.load(done).config, seed=1)
    train(config, prepared(corpus_file), tmp_path / "out/good/1", pause_at=9)
    before = contents(done)

    flags = [f"--data={corpus_file}", f"--out={tmp_path}/out", "--seeds=0,1", "--report=--importance_samples=2"]
    command = [sys.executable, ROOT / "experiments/sweep.py", *flags, tmp_path / "bad.flags", tmp_path / "good.flags"]
    swept = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert swept.returncode == 1
    assert "bad/0, " in swept.stderr.splitlines()[-1]
    assert "Resuming from step 9" in swept.stderr
    assert contents(done) == before
    assert "<table" in (tmp_path / "out/report.html").read_text()

    head, _, row = ([cell.strip() for cell in line.split("|")] for line in swept.stdout.splitlines())
    table = vhred_jax.compare([done, tmp_path / "out/good/1"], scoring=vhred_jax.Scoring(2))
    values = [each["perplexity"] for each in table.evaluations]
    mean, deviation = map(float, row[head.index("perplexity")].split("±"))
    assert (mean, deviation) == pytest.approx((statistics.mean(values), statistics.stdev(values)), abs=0.01)
    assert row[1:3] == ["good", "2"]


@pytest.mark.parametrize("flagfile", sorted(ROOT.glob("experiments/**/*.flags")), ids=lambda path: path.stem)
def test_every_flagfile_is_accepted(flagfile):
    given = parse([f"--flagfile={flagfile}"], [vhred_jax.Config]).values
    assert given and given.items() <= vars(make_config(**given)).items()
