"""Stopped runs of every model, as releases 0.2 to 0.4 stored them. Never remake these fixtures."""

import json
import shutil

import pytest

import vhred_jax
from tests.support import ROOT, assert_close, losses, vhred
from vhred_jax import Decoding, Scoring

FIXTURES = ROOT / "tests/fixtures/format_2_models"
STORED = [FIXTURES / model for model in ("vhred", "vhcr", "hred", "lm")]
# These were trained on the same dialogues.
STORED += [
    ROOT / "tests/fixtures" / name
    for name in ("format_3_models/attention", "format_4_models/mogrifier", "format_5_models/calibrated")
]


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: folder.name)
def test_it_scores_replies_and_resumes_as_it_did(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    dialogues = list(map(json.loads, (FIXTURES / "dialogues.jsonl").read_text().splitlines()))
    run = vhred_jax.load(shutil.copytree(stored / "run", tmp_path / "run"))

    metrics = run.evaluate(run.select(split="validation"), Scoring(5, reply_metrics=False))
    assert_close({name: metrics[name] for name in expected["evaluate"]}, expected["evaluate"], rel=1e-4, abs=1e-5)
    scores = [list(map(list, each)) for each in run.score(dialogues[:3], Scoring(3))]
    assert_close(scores, expected["scores"], rel=1e-4, abs=1e-5)
    for method in ("greedy", "sample"):
        found = run.generate(dialogues[:4], Decoding(method, samples=2, turns=2, max_length=8))
        assert [each.continuations for each in found] == expected[method]

    vhred_jax.resume(tmp_path / "run", FIXTURES / "dialogues.jsonl")
    assert losses(tmp_path / "run").tolist() == pytest.approx(expected["losses"], rel=1e-4)


@pytest.fixture
def stopped_hred(tmp_path):
    return shutil.copytree(FIXTURES / "hred/run", tmp_path / "run")


def test_a_split_column_does_not_change_the_splits_of_a_run_that_began_without_it(stopped_hred, tmp_path):
    rows = [json.loads(line) for line in (FIXTURES / "dialogues.jsonl").read_text().splitlines()]
    named = [row | {"split": "train" if number % 2 else "test"} for number, row in enumerate(rows)]
    (path := tmp_path / "named.jsonl").write_text("".join(json.dumps(row) + "\n" for row in named))
    assert "Resuming from step" in vhred("resume", f"--workdir={stopped_hred}", f"--data={path}").err


def test_a_run_whose_corpus_reads_differently_goes_on_from_a_converted_copy(stopped_hred, tmp_path):
    record = json.loads((stopped_hred / "run.json").read_text())
    record["config"] |= {"data": str(tmp_path / "chats.csv"), "format": "table", "text_column": "said"}
    (stopped_hred / "run.json").write_text(json.dumps(record))
    rows = [f"{number},{turn}" for number in range(9) for turn in ("Ann,tea?", f"Bo,{number} cups")]
    workdir = f"--workdir={stopped_hred}"
    for last_row, cause in (("", "data has changed"), ("9", "chats.csv:20")):
        (tmp_path / "chats.csv").write_text("\n".join(["chat,speaker,said", *rows, last_row]))
        vhred("resume", workdir).assert_refused(cause, "earlier release's `vhred convert --keep_speakers --out=DIR/`")
    assert vhred("evaluate", workdir, "--noreply_metrics", "--json").json()["perplexity"] > 1

    copy = f"{tmp_path}/copy/"  # as the earlier release would write it
    assert vhred("convert", f"--data={FIXTURES}/dialogues.jsonl", "--keep_speakers", f"--out={copy}").status == 0
    assert "steps match" in vhred("reproduce", workdir, f"--data={copy}", "--tolerance=1e-3").out
    assert vhred("resume", workdir, f"--data={copy}").status == 0
    expected = json.loads((FIXTURES / "hred/expected.json").read_text())["losses"]
    assert losses(stopped_hred).tolist() == pytest.approx(expected, rel=1e-4)
