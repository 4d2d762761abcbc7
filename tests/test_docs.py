"""The manual's examples run, and its links and flags exist."""

import re
import shutil

import pytest

from tests.support import ROOT, launch, outcome_of
from vhred_jax.cli.commands import COMMANDS

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data/README.md"])


def test_the_python_examples_run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL), {}
    for example in examples:
        exec(example, names)
    assert len(examples) > 4
    assert "<table" in (tmp_path / "report.html").read_text()


def test_the_one_file_latent_family_trains_and_evaluates(tmp_path, train_flags):
    shutil.copytree(ROOT / "vhred_jax", tmp_path / "vhred_jax")
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "WORKSPACE.md").read_text(), re.DOTALL)
    (tmp_path / "vhred_jax/model/families/laplace.py").write_text(source)
    commands = [[*train_flags, "--latent_family=laplace"], ["evaluate", "--json", "--importance_samples=20"]]
    *_, figures = (outcome_of(launch(*each, "--workdir=run", folder=tmp_path)) for each in commands)
    assert figures.json()["perplexity"] < figures.json()["perplexity_bound"] < 20
    assert figures.json()["kl_nats_per_reply"] > 0.1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_flags_exist(page):
    text = page.read_text()
    for label, target in re.findall(r"\[([^\]]*)\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
        if target.endswith(".py") and re.fullmatch(r"`[\w.]+`", label) and not label.endswith(".py`"):
            assert re.search(rf"(def|class) {label.strip('`').split('.')[-1]}\b", (page.parent / target).read_text()), (
                label
            )
    for command, rest in re.findall(r"\bvhred (\w+)((?: --[^\s`]+)+)", text):
        known = {
            prefix + name for kind in COMMANDS[command].flags for name in kind.declarations() for prefix in ("", "no")
        }
        assert set(re.findall(r" --(\w+)", rest)) <= known | {"help", "flagfile"}, rest
