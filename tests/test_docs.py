"""The manual's examples run, and its links and flags exist."""

import re
import shutil

import pytest

from tests.support import ROOT
from vhred_jax.cli.commands import COMMANDS

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data/README.md"])


@pytest.mark.parametrize(("page", "result"), [("python.md", "report.html"), ("changing-the-model.md", "runs/own")])
def test_the_python_examples_run(page, result, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL), {}
    for example in examples:
        exec(example, names)
    assert len(examples) > 4
    assert (tmp_path / result).exists()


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
