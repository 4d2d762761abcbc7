import csv
import os
import re
import shutil

import numpy as np
import pytest

import vhred_jax
from tests.support import chats, vhred, write_jsonl
from vhred_jax.evaluation.figures import Evaluation, Figure
from vhred_jax.reporting.exports import comma_separated, latex, markdown
from vhred_jax.reporting.table import Table

MARKUP = "<img src=x onerror=document.title=1><script>document.title=2</script>{{ 7*7 }} &amp;"
NAME = "=<b>$x_1$ & 5%"
QUICK = "--importance_samples=2"


def table_of(names, *figures):
    return Table(
        names, [Evaluation({}, {"perplexity": Figure(value, np.full(9, value), each)}) for value, each in figures]
    )


def test_only_figures_that_compare_are_ranked_and_tested():
    (row,) = table_of("wxyz", (30.0, "words"), (20.0, "words"), (5.0, "letters"), (25.0, "words")).rows
    assert [cell.is_best for cell in row.cells] == [False, True, False, False]
    assert [cell.group for cell in row.cells] == list("aaba")
    assert [cell.difference and cell.difference.value for cell in row.cells] == [None, -10, None, -5]


def test_a_runs_name_stays_text_in_every_export():
    table = table_of(["=cmd()|*a*_\n[b](c) <i>", r"\input{x} $5 & 10% #~^;@d"], (2.0, ""), (3.0, ""))
    assert markdown(table).splitlines()[1] == (
        r"| figure | =cmd()\|\*a\*\_ \[b\](c) \<i\> | \\input{x} \$5 \& 10% \#\~^;\@d |"
    )
    assert (
        latex(table)
        .splitlines()[3]
        .endswith(r"& \textbackslash{}input\{x\} \$5 \& 10\% \#\textasciitilde{}\textasciicircum{};@d \\")
    )
    first, second = csv.DictReader(comma_separated(table).splitlines())
    assert (first["run"][:3], second["run"][-4:], second["value"], second["difference"]) == (
        "'=c",
        ";'@d",
        "3.0",
        "1.0",
    )


def test_runs_with_other_tokenisers_compare_by_the_word_and_not_by_the_token(finished_run, hred_run):
    first, second = vhred("compare", f"--workdir={finished_run},{hred_run}", QUICK, "--json").json()["columns"]
    assert second["differences"]["perplexity"] is None
    assert second["differences"]["nats_per_word"]["value"] == second["nats_per_word"] - first["nats_per_word"]
    assert vhred("evaluate", f"--workdir={hred_run}", QUICK, "--json").json().items() <= second.items()


def test_a_report_replaces_only_a_report(finished_run, tmp_path):
    outs = [tmp_path / f"table.{suffix}" for suffix in ("md", "tex", "CSV")]
    command = ["report", f"--workdir={finished_run}", QUICK, f"--out={','.join(map(str, outs))}"]
    assert vhred(*command).status == vhred(*command).status == 0
    perplexity = vhred_jax.load(finished_run).evaluate(scoring=vhred_jax.Scoring(2))["perplexity"]
    assert all(f"{perplexity:.4g}"[:-1] in out.read_text() for out in outs)
    outs[0].write_text("my notes")
    vhred(*command).assert_refused("table.md already exists")
    assert outs[0].read_text() == "my notes"
    vhred(*command, f"--out={tmp_path}/page.pdf").assert_refused("must end in .html")


def test_a_page_without_a_latent_has_no_kl_charts(hred_run, tmp_path):
    vhred_jax.report([hred_run], tmp_path / "page.html")
    captions = re.findall("<figcaption>(.*?)<", (tmp_path / "page.html").read_text())
    assert captions == ["Training loss", "Validation perplexity bound"]


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on the PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    for flag in ["--headless", "--disable-gpu", "--no-first-run", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_page_in_a_browser(browser, finished_run, hred_run, tmp_path):
    runs = [shutil.copytree(run, tmp_path / name) for run, name in ((finished_run, NAME), (hred_run, "hred"))]
    data, page = write_jsonl(tmp_path / "data.jsonl", [[MARKUP, MARKUP], *chats(5, seed=9)]), tmp_path / "page.html"
    assert vhred("report", f"--workdir={runs[0]},{runs[1]}", f"--data={data}", f"--out={page}", QUICK).status == 0
    browser.get(page.as_uri())

    def each(selector, expression="each.textContent"):
        return browser.execute_script(f"return [...document.querySelectorAll({selector!r})].map(each => {expression})")

    assert browser.title == f"Report: {NAME}, hred"
    assert each("#figures thead th") == ["figure", NAME, "hred"]
    assert each(".turn")[:2] == [MARKUP, MARKUP]
    assert each("img", "each.naturalWidth > 0") == [True] * 4
    assert each(".example ul", "each.children.length")[:2] == [4, 1]
    assert {"perplexity", "bleu", "kl_nats_per_reply"} <= set(each("#figures tbody th"))
    assert set(each("[src], [href]", "(each.src || each.href).slice(0, 5)")) == {"data:"}
    assert not each("script") and not browser.get_log("browser")
    assert str(tmp_path) not in page.read_text()
