"""`vhred latents`."""

import csv
import io
import json
import stat

import jax
import numpy as np
import pytest

import vhred_jax
from tests.support import letters, random_model, vhred, write_jsonl, writer_of
from vhred_jax.corpus.records import Record
from vhred_jax.evaluation import turn_latents
from vhred_jax.reporting.latent_table import csv_lines

DIALOGUES = [["do you like tea?", '=HYPERLINK("x");+1', "yes,\nI love tea."], ["alone"], ["- jazz?", "no."]]


def test_every_turn_has_the_numbers_of_the_forward_pass(finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr(turn_latents, "BLOCK_TURNS", 2)
    data = write_jsonl(tmp_path / "few.jsonl", DIALOGUES)
    rows = vhred("latents", f"--workdir={finished_run}", f"--data={data}", "--json").lines()
    run = vhred_jax.load(finished_run)
    terms = jax.jit(run.model.apply)({"params": run.params}, run.batch(DIALOGUES), jax.random.key(0))
    assert [(row["dialogue"], row["turn"], row["text"]) for row in rows] == [
        (dialogue, turn, text) for dialogue, turns in enumerate(DIALOGUES) for turn, text in enumerate(turns)
    ]
    for row in rows:
        for name in turn_latents.MOMENTS:
            which, moment = name.split("_")
            expected = getattr(getattr(terms, which), moment)[row["dialogue"], row["turn"]]
            np.testing.assert_allclose(row[name], expected, 1e-4, 1e-5)


def test_csv_has_the_same_numbers_and_no_formula(finished_run, tmp_path):
    flags = ["latents", f"--workdir={finished_run}", f"--data={write_jsonl(tmp_path / 'few.jsonl', DIALOGUES)}"]
    rows = list(csv.DictReader(io.StringIO(vhred(*flags).out)))
    assert [rows[place]["text"] for place in (1, 2, 4)] == ["'=HYPERLINK(\"x\");'+1", "yes, I love tea.", "'- jazz?"]
    expected = [line["prior_variance"][7] for line in vhred(*flags, "--json").lines()]
    assert [float(row["prior_variance_7"]) for row in rows] == expected


def test_the_default_is_the_test_split(finished_run, tmp_path):
    assert vhred("latents", f"--workdir={finished_run}", f"--out={tmp_path / 'z.jsonl'}").status == 0
    texts = [json.loads(line)["text"] for line in (tmp_path / "z.jsonl").read_text().splitlines()]
    assert texts == [turn for record in vhred_jax.load(finished_run).select().records for turn in record.turns]


def test_the_file_is_new_and_as_private_as_its_corpus(finished_run, tmp_path):
    data, out = write_jsonl(tmp_path / "few.jsonl", DIALOGUES), tmp_path / "z.csv"
    data.chmod(0o600)
    flags = ["latents", f"--workdir={finished_run}", f"--data={data}"]
    assert vhred(*flags, f"--out={out}").status == 0
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    out.write_text("mine")
    vhred(*flags, f"--out={out}").assert_refused("already exists")
    assert out.read_text() == "mine"
    vhred(*flags, f"--out={tmp_path / 'z.xlsx'}").assert_refused(".csv or .jsonl")


def test_an_hred_is_refused(hred_run):
    vhred("latents", f"--workdir={hred_run}").assert_refused("no latent")


@pytest.mark.parametrize("changes", [{"score_first_turn": False}, {"model": "vhcr"}])
def test_a_first_turn_has_numbers_only_if_it_was_learned(changes):
    trained, dialogues = writer_of(*random_model(**changes)).trained, letters(3)
    lines = csv_lines(turn_latents.turn_latents(trained, map(Record, dialogues)), 3)
    filled = [bool(row["posterior_mean_2"]) for row in csv.DictReader(lines)]
    assert filled == [turn > 0 or "model" in changes for turns in dialogues for turn in range(len(turns))]
