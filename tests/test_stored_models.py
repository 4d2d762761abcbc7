"""Stopped runs of every model, as release 0.2 stored them. Never remake these fixtures."""

import json
import shutil

import pytest

import vhred_jax
from tests.support import ROOT, assert_close, losses
from vhred_jax import Decoding, Scoring

FIXTURES = ROOT / "tests/fixtures/format_2_models"


@pytest.mark.parametrize("model", ["vhred", "vhcr", "hred", "lm"])
def test_it_scores_replies_and_resumes_as_it_did(model, tmp_path):
    expected = json.loads((FIXTURES / model / "expected.json").read_text())
    dialogues = list(map(json.loads, (FIXTURES / "dialogues.jsonl").read_text().splitlines()))
    run = vhred_jax.load(shutil.copytree(FIXTURES / model / "run", tmp_path / "run"))

    metrics = run.evaluate(run.select(split="validation"), Scoring(5, reply_metrics=False))
    assert_close({name: metrics[name] for name in expected["evaluate"]}, expected["evaluate"], rel=1e-4, abs=1e-5)
    scores = [list(map(list, each)) for each in run.score(dialogues[:3], Scoring(3))]
    assert_close(scores, expected["scores"], rel=1e-4, abs=1e-5)
    for method in ("greedy", "sample"):
        found = run.generate(dialogues[:4], Decoding(method, samples=2, turns=2, max_length=8))
        assert [each.continuations for each in found] == expected[method]

    vhred_jax.resume(tmp_path / "run", FIXTURES / "dialogues.jsonl")
    assert losses(tmp_path / "run").tolist() == pytest.approx(expected["losses"], rel=1e-4)
