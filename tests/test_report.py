import csv
import json
import os
import re
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import vhred_jax
from tests.support import ROOT, chats, vhred, write_jsonl
from vhred_jax import source_code
from vhred_jax.corpus.cache import cache_folder
from vhred_jax.evaluation import catalog
from vhred_jax.evaluation.estimates import Estimate, Evaluation
from vhred_jax.evaluation.significance import difference_of_means
from vhred_jax.reporting.exports import comma_separated, latex, markdown
from vhred_jax.reporting.numbers import decimals_for
from vhred_jax.reporting.table import Model, Table

MARKUP = "<img src=x onerror=document.title=1><script>document.title=2</script>{{ 7*7 }} &amp;"
NAME = "=<b>$x_1$ & 5%"
QUICK = "--importance_samples=2"


def constant(value, fingerprint=""):
    return Estimate(value, np.full(9, value), fingerprint)


def table_of(names, *estimates, models=()):
    return Table(names, [Evaluation({}, {"perplexity": constant(*each)}) for each in estimates], models)


def copy_with_seed(run, path, seed):
    """The same weights, but for all that a report can tell, another seed of the run."""
    shutil.copytree(run, path)
    record = json.loads((path / "run.json").read_text())
    record["config"]["seed"] = seed
    (path / "run.json").write_text(json.dumps(record))
    return path


def test_only_values_that_compare_are_ranked_and_tested():
    table = table_of("wxyz", (30.0, "words"), (20.0, "words"), (5.0, "letters"), (25.0, "words"))
    cells = table.measured["perplexity"].cells
    assert [cell.is_best for cell in cells] == [False, True, False, False]
    assert [cell.letter for cell in cells] == list("aaba")
    assert [cell.difference and cell.difference.value for cell in cells] == [None, -10, None, -5]
    assert "cannot show that a method is better" in markdown(table)


def test_without_test_set_noise_the_seeds_are_tested_as_welch_does():
    ours, theirs = [31.0, 31.9, 32.5], [30.1, 30.3, 30.9, 30.2]
    found = difference_of_means(list(map(constant, ours)), list(map(constant, theirs)))
    welch = stats.ttest_ind(ours, theirs, equal_var=False)
    assert (found.p_value, *found.interval) == pytest.approx((welch.pvalue, *welch.confidence_interval()))
    alone = difference_of_means([constant(31.0)], list(map(constant, theirs)))
    assert alone.p_value == pytest.approx(stats.ttest_ind([31.0], theirs).pvalue)
    assert difference_of_means([constant(1.0, "other")], list(map(constant, theirs))) is None


def share_significant(seeds, noise, effect=0.0, trials=300, dialogues=40):
    """A run's score on a dialogue has a part from its seed, one from its model on that dialogue, and one of both."""
    rng, (of_seed, of_dialogue, of_both) = np.random.default_rng(0), noise
    resamples = rng.multinomial(dialogues, np.full(dialogues, 1 / dialogues), 200) / dialogues

    def model(count, mean):
        by_dialogue = of_dialogue * rng.normal(size=dialogues) + of_both * rng.normal(size=(count, dialogues))
        scores = mean + of_seed * rng.normal(size=(count, 1)) + by_dialogue * dialogues**0.5
        return [Estimate(each.mean(), resamples @ each, "") for each in scores]

    tests = [difference_of_means(model(seeds[0], effect), model(seeds[1], 0)) for _ in range(trials)]
    return np.mean([each.p_value < 0.05 for each in tests])


@pytest.mark.parametrize("noise", [(1, 0.1, 0.1), (1, 1, 1), (0.1, 1, 0.1)], ids=["seeds", "both", "dialogues"])
@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (5, 5), (1, 3)], ids=str)
def test_equal_models_seldom_differ(seeds, noise):
    assert share_significant(seeds, noise) < 0.075  # 5%, and two standard errors of the simulation


def test_seeds_show_what_one_pair_of_runs_cannot():
    assert share_significant((1, 1), (1, 0.1, 0.1)) > 0.5
    assert share_significant((3, 3), (1, 0.1, 0.1), effect=4) > 0.8


def test_the_table_for_a_paper(tmp_path):
    values = [(30.12, "a"), (30.52, "a"), (31.94, "a"), (31.7, "a"), (29.0, "b")]
    models = [Model("HRED", [0, 1]), Model("*V_HRED", [2, 3]), Model("[$5 & 10%]", [4])]
    table = table_of("vwxyz", *values, models=models)
    lines = latex(table, ["perplexity", "bleu"]).splitlines()
    assert lines[3:10] == [
        r"\toprule",
        r"Model & PPL\,$\downarrow$ & BLEU\,$\uparrow$ \\",
        r"\midrule",
        r"HRED & \textbf{30.3}\textsuperscript{a}{\scriptsize$\,\pm$0.3} & -- \\",
        r"{*}V\_HRED & 31.8\textsuperscript{a}{\scriptsize$\,\pm$0.2} & -- \\",
        r"{[}\$5 \& 10\%{]} & 29.0\textsuperscript{b} & -- \\",
        r"\bottomrule",
    ]
    if shutil.which("pdflatex"):
        document = [r"\documentclass{article}\usepackage{booktabs}\begin{document}", *lines, r"\end{document}"]
        (tmp_path / "paper.tex").write_text("\n".join(document), "utf-8")
        subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("values", "differences", "decimals"),
    [([31.56, 5000.2, 32.9], [], 1), ([25.19, 25.18], [0.01], 2), ([0, 0.0446], [], 3), ([0, 8], [], 0)],
)
def test_digits(values, differences, decimals):
    assert decimals_for(values, differences) == decimals


def test_a_runs_name_stays_text_in_every_export():
    table = table_of(["=cmd()|*a*_\n[b](c) <i>", r"\input{x} $5 & 10% #~^;@d"], (2.0, ""), (3.0, ""))
    assert markdown(table).splitlines()[4:6] == [
        r"| =cmd()\|\*a\*\_ \[b\](c) \<i\> | 1 | **2.00** |",
        r"| \\input{x} \$5 \& 10% \#\~^;\@d | 1 | 3.00 |",
    ]
    lines = latex(table).splitlines()
    assert lines[7] == r"\textbackslash{}input\{x\} \$5 \& 10\% \#\textasciitilde{}\textasciicircum{};@d & 3.00 \\"
    assert all(line.startswith("%") for line in lines[11:])
    first, second = csv.DictReader(comma_separated(table).splitlines())
    assert (first["run"][:3], first["model"][:3], second["run"][-4:]) == ("'=c", "'=c", ";'@d")
    assert (second["value"], second["difference"]) == ("3.0", "1.0")


def test_a_folder_of_runs_is_grouped_by_all_but_the_seed(finished_run, hred_run, tmp_path):
    for seed in (1, 2):
        copy_with_seed(hred_run, tmp_path / f"lr=1e-3,seed={seed}", seed)
        copy_with_seed(finished_run, tmp_path / f"vhred/{seed}", seed)
    log = copy_with_seed(finished_run, tmp_path / "vhred/3", 3) / "metrics.jsonl"
    log.write_text(log.read_text().splitlines(keepends=True)[0])

    def models(workdirs):
        found = vhred("compare", f"--workdir={workdirs}", QUICK, "--noreply_metrics", "--json").json()
        assert found["columns"][1]["differences"]["nats_per_word"]["p_value"] is None
        return [(each["name"], each["runs"]) for each in found["models"]]

    assert models(f"{tmp_path}/vhred,{tmp_path}") == [
        ("vhred", ["vhred/1", "vhred/2"]),
        ("vhred/3 (unfinished)", ["vhred/3"]),
        ("lr=1e-3", ["lr=1e-3,seed=1", "lr=1e-3,seed=2"]),
    ]
    for seed in (1, 2):  # as if trained again after an edit to the code
        copy_with_seed(hred_run, tmp_path / f"edited/{seed}", seed)
    listed = f"{tmp_path}/lr=1e-3,seed=1,{tmp_path}/lr=1e-3,seed=2,{tmp_path}/edited"
    assert [name for name, _ in models(listed)] == ["lr=1e-3", "edited"]
    out = tmp_path / "lr=1e-3,seed=1/table.csv"
    flags = [f"--workdir={out.parent}", f"--out={out},{out}.md", "--metrics=perplexity", "--noreply_metrics"]
    assert vhred("report", *flags, QUICK).status == 0
    assert [row["figure"] for row in csv.DictReader(out.read_text().splitlines())] == ["perplexity"]


def test_the_cache_is_private_and_follows_the_code(hred_run, tmp_path, monkeypatch):
    (source := tmp_path / "model.py").write_text("size = 1")
    os.utime(source, (0, 0))
    monkeypatch.setattr(source_code, "_PACKAGE", tmp_path)

    def is_evaluated():
        return "Evaluating" in vhred("compare", f"--workdir={hred_run}", "--noreply_metrics").err

    assert [is_evaluated(), is_evaluated()] == [True, False]
    assert not any(path.stat().st_mode & 0o077 for path in cache_folder().glob("evaluation-*/evaluation.json"))
    source.write_text("size = 2")  # while this process runs, so neither version may take its results
    assert [is_evaluated(), is_evaluated()] == [True, True]
    os.utime(source, (0, 0))
    assert [is_evaluated(), is_evaluated()] == [True, False]


def test_evaluate_shows_the_main_metrics_and_the_rest_on_request(finished_run):
    def shown(*flags):
        return re.findall(r"^  (\w+) ", vhred("evaluate", f"--workdir={finished_run}", QUICK, *flags).out, re.MULTILINE)

    assert {"perplexity", "kl_nats_per_reply", "bleu"} < set(shown()) < set(catalog.MAIN_METRICS)
    assert len(shown("--metrics=all")) > 30
    assert shown("--metrics=KL_nats_per_reply, perplexity", "--noreply_metrics") == ["perplexity", "kl_nats_per_reply"]
    vhred("evaluate", f"--workdir={finished_run}", "--metrics=blue").assert_refused("Did you mean bleu?")


def test_every_metric_is_defined(finished_run):
    (evaluation,) = vhred_jax.compare(finished_run, scoring=vhred_jax.Scoring(2)).evaluations
    assert evaluation.metrics.keys() == catalog.METRICS.keys()
    manual = (ROOT / "docs/evaluation.md").read_text()
    for name in catalog.METRICS:
        assert f"`{re.sub('^(unseen|whole_dialogue|given_labels)_', '', name)}`" in manual


def test_vhcrs_replies_and_told_speakers_compare_with_nothing_else(hred_run, corpus_file, tmp_path):
    dialogues = [json.loads(line)["turns"] for line in corpus_file.read_text().splitlines()]
    named = tmp_path / "named.jsonl"
    named.write_text(
        "".join(json.dumps({"turns": each, "speakers": list("ab" * 99)[: len(each)]}) + "\n" for each in dialogues)
    )
    settings = {"model": "vhcr", "speakers": 2, "tokenizer": "whitespace", "steps": 1, "batch_tokens": 128}
    vhred_jax.train(tmp_path / "vhcr", "tiny", data=named, **settings)
    hred, vhcr = vhred_jax.load(hred_run), vhred_jax.load(tmp_path / "vhcr")
    selections = [hred.select(), vhcr.select(corpus_file, "test"), vhcr.select()]
    table = vhred_jax.compare([hred, vhcr, vhcr], selections, vhred_jax.Scoring(2, reply_metrics=False))
    letters = {
        column.name: [cell.letter for cell in column.cells] for column in table.measured.values() if all(column.cells)
    }
    assert letters["perplexity"] == letters["nats_per_word"] == ["a", "b", "c"]
    assert letters["whole_dialogue_perplexity_bound"] == ["a", "a", "b"]
    untold = Table("xy", table.evaluations[:2]).columns([], ["perplexity"])
    assert [column.name for column in untold] == ["perplexity", "whole_dialogue_perplexity_bound"]


def test_runs_with_other_tokenisers_compare_by_the_word_and_not_by_the_token(finished_run, hred_run):
    first, second = vhred("compare", f"--workdir={finished_run},{hred_run}", QUICK, "--json").json()["columns"]
    assert second["differences"]["perplexity"] is None
    assert second["differences"]["nats_per_word"]["value"] == second["nats_per_word"] - first["nats_per_word"]
    assert vhred("evaluate", f"--workdir={hred_run}", QUICK, "--json").json().items() <= second.items()


@pytest.mark.parametrize("suffix", ["md", "tex", "CSV", "html"])
def test_a_report_replaces_only_an_unchanged_report(hred_run, tmp_path, suffix):
    out = tmp_path / f"table.{suffix}"
    command = ["report", f"--workdir={hred_run}", QUICK, f"--out={out}"]
    assert vhred(*command).status == vhred(*command).status == 0
    written = out.read_bytes()
    for edited in (b"my notes", written + b"my notes", written.replace(b"hred", b"ours")):
        out.write_bytes(edited)
        vhred(*command).assert_refused(f"{out.name} already exists")
        assert out.read_bytes() == edited
    assert list(tmp_path.iterdir()) == [out]
    vhred(*command, f"--out={tmp_path}/page.pdf").assert_refused("must end in .html")


@pytest.fixture
def open_folder():
    """Others may enter it, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def test_a_page_is_as_private_as_what_it_quotes(hred_run, open_folder, tmp_path):
    run = shutil.copytree(hred_run, open_folder / "run")
    for path in (run, *run.rglob("*")):
        path.chmod(0o777)

    def mode_of_page(name, *flags):
        assert vhred("report", f"--workdir={run}", QUICK, f"--out={tmp_path / name}", *flags).status == 0
        return stat.S_IMODE((tmp_path / name).stat().st_mode)

    usual = stat.S_IMODE((other := write_jsonl(tmp_path / "other.jsonl", chats(3, seed=9))).stat().st_mode)
    assert mode_of_page("page.html") == usual
    assert mode_of_page("other.html", f"--data={other}") == 0o600
    assert "all of other.jsonl" in (tmp_path / "other.html").read_text()
    (run / "held_out/test.jsonl").chmod(0o600)
    assert mode_of_page("page.html") == 0o600


def test_an_export_is_compared_and_reported_on_given_data(hred_run, corpus_file, tmp_path):
    vhred_jax.load(hred_run).export(tmp_path / "shared.zip")
    flags = [f"--workdir={hred_run}", f"--workdir={tmp_path}/shared.zip", f"--data={corpus_file}", QUICK]
    assert vhred("compare", *flags, "--json").json()["models"][1]["differences"]["perplexity"]["value"] == 0
    assert vhred("report", *flags[1:], f"--out={tmp_path}/page.html").status == 0
    assert "test split of chats.jsonl" in (tmp_path / "page.html").read_text()
    assert "perplexity" in vhred("evaluate", *flags[1:]).out


def test_a_page_without_a_latent_has_no_kl_charts(hred_run, tmp_path):
    vhred_jax.report([hred_run], tmp_path / "page.html")
    captions = re.findall("<figcaption>(.*?)<", (tmp_path / "page.html").read_text())
    assert captions == ["Training loss", "Validation perplexity bound"]


def test_the_page_in_a_browser(browser, finished_run, hred_run, tmp_path):
    runs = [shutil.copytree(run, tmp_path / name) for run, name in ((finished_run, NAME), (hred_run, "hred"))]
    data, page = write_jsonl(tmp_path / "data.jsonl", [[MARKUP, MARKUP], *chats(5, seed=9)]), tmp_path / "page.html"
    assert vhred("report", f"--workdir={runs[0]},{runs[1]}", f"--data={data}", f"--out={page}", QUICK).status == 0
    browser.set_window_size(1200, 800)
    browser.get(page.as_uri())

    def each(selector, expression="each.textContent"):
        return browser.execute_script(f"return [...document.querySelectorAll({selector!r})].map(each => {expression})")

    assert browser.title == f"Report: {NAME}, hred"
    assert each("#summary tbody th") == [NAME, "hred"]
    assert each(".turn")[:2] == [MARKUP, MARKUP]
    assert each("img", "each.naturalWidth > 0") == [True] * 4
    assert each(".example ul", "each.children.length")[:2] == [4, 1]
    assert {"perplexity", "bleu", "kl_nats_per_reply"} <= set(each(".definitions code"))
    assert "chats.jsonl" in each(".facts dd")
    assert not any(each(".wide", "each.scrollWidth > each.clientWidth"))
    assert set(each("[src], [href]", "(each.src || each.href).slice(0, 5)")) == {"data:"}
    assert not each("script") and not browser.get_log("browser")
    assert str(tmp_path) not in page.read_text()
