"""The tutorial's commands, as they stand on its page, on a small corpus with small models."""

import csv
import os
import re
import shlex
import subprocess
import zipfile
from pathlib import Path

from tests.support import ROOT, chats, vhred
from vhred_jax.training import sweep

DIALOGUES = {"train": 60, "validation": 6, "test": 6}
SMALL = "--preset=tiny\n--batch_tokens=256\n--max_turn_tokens=32\n"


def write_dailydialog(folder):
    """The first dialogues of each split where the corpus is at hand, or else made-up ones in its layout."""
    real = Path(os.environ.get("VHRED_CORPORA", "missing"), "dailydialog")
    folder.mkdir()
    for seed, (split, count) in enumerate(DIALOGUES.items()):
        name = f"{split}/dialogues_{split}.txt"
        if real.is_dir():
            lines = zipfile.Path(real / f"{split}.zip", name).read_text("utf-8").split("\n")[:count]
        else:
            lines = [" ".join(f"{turn} __eou__" for turn in turns) for turns in chats(count, seed)]
        with zipfile.ZipFile(folder / f"{split}.zip", "w") as archive:
            archive.writestr(name, "".join(f"{line}\n" for line in lines))
            for label in ("act", "emotion"):
                numbers = "".join("1 " * line.count("__eou__") + "\n" for line in lines)
                archive.writestr(f"{split}/dialogues_{label}_{split}.txt", numbers)


def run_block(block):
    """`vhred` runs in this process, which spares starting JAX each time. Gives what it printed, by command."""
    if "vhred " not in block:
        subprocess.run(["sh", "-e", "-c", block], check=True)
        return {}
    printed = {}
    for line in block.replace("\\\n", " ").splitlines():
        before, _, command = line.partition("vhred ") if re.search(r"(^|\| )vhred ", line) else (line, "", "")
        typed = subprocess.check_output(["sh", "-e", "-c", before.removesuffix("| ")], text=True)
        if arguments := shlex.split(command, comments=True):
            outcome = vhred(*arguments, typed=typed)
            assert outcome.status == 0, outcome.err
            printed[arguments[0]] = outcome.out
    return printed


def test_it_leads_from_the_download_to_the_table(tmp_path, monkeypatch):
    write_dailydialog(tmp_path / "dailydialog")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep, "_run_vhred", lambda arguments: vhred(*arguments).status)
    printed = {}
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        printed |= run_block(block.replace("--seeds=1,2,3", "--seeds=1,2"))
        if block.startswith("cat > shared.flags"):
            Path("shared.flags").write_text(Path("shared.flags").read_text() + SMALL)

    assert len(printed["chat"].splitlines()) == 3
    assert printed["sweep"].count("finished") == 4
    rows = [line for line in Path("table.tex").read_text().splitlines() if "&" in line and line[0] != "%"]
    assert [row.count("&") for row in rows] == [5, 5, 5]
    assert [(row.split()[0], r"\pm" in row) for row in rows[1:]] == [("hred", True), ("vhred", True)]
    with Path("latents.csv").open() as table:
        assert {row["dialogue"] for row in csv.DictReader(table)} == set("012345")
    assert zipfile.is_zipfile("vhred.zip")
