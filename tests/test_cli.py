"""Flags, help and bad input."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, chats, vhred, write_jsonl
from vhred_jax.cli.commands import COMMANDS
from vhred_jax.cli.flags import parse
from vhred_jax.config import Config
from vhred_jax.presets import make_config

GOOD_LINE = b'{"turns": ["hi", "hello"]}\n'


def test_help_and_mistakes_are_answered_without_jax(tmp_path):
    program = f"""
import sys
from vhred_jax.cli.main import run
for arguments in [[], *([name, "--help"] for name in {list(COMMANDS)})]:
    assert run(arguments) == 0
assert run(["train", "--data=missing"]) == run(["evaluate", "--workdir=missing"]) == 1
assert "jax" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr


def test_help_lists_every_setting_under_its_group():
    groups = {block.split(":")[0]: block for block in vhred("train", "--help").out.split("\n\n")}
    for name, declared in Config.declarations().items():
        assert f"--{name}=" in groups[declared.group] or f"--[no]{name} " in groups[declared.group]


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        (b"", ["data.jsonl is empty"]),
        (b"\n \n", ["data.jsonl is empty"]),
        (b'{"turns": ["alone"]}\n{"turns": []}', ["no dialogue of two turns"]),
        (GOOD_LINE + b'\n{"turns": ["a", "b"', ["data.jsonl:3", "not valid JSON"]),
        (GOOD_LINE + b"42", ["data.jsonl:2", "not a JSON object"]),
        (b"oops\n" + GOOD_LINE, ["data.jsonl:1", "not valid JSON"]),
        (GOOD_LINE + b'{"text": "a"}', ["data.jsonl:2", 'no "turns" key']),
        (GOOD_LINE + b'{"turns": "ab"}', ["data.jsonl:2", "not a list"]),
        (GOOD_LINE + b'{"turns": ["a", null]}', ["data.jsonl:2", "turn 2 is not a string"]),
        (GOOD_LINE + b'{"turns": ["a", "\\ud83d"]}', ["data.jsonl:2", "surrogate"]),
        (GOOD_LINE + b"[" * 100_000, ["data.jsonl:2", "nested too deeply"]),
        (bytes(range(256)), ["data.jsonl:"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_bad_data(tmp_path, content, phrases):
    (tmp_path / "data.jsonl").write_bytes(content)
    vhred("train", f"--data={tmp_path}/data.jsonl", f"--workdir={tmp_path}/run").assert_refused(*phrases)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("train --data=nowhere.jsonl", "'nowhere.jsonl' does not exist"),
        ("train --data=.", "holds no file of dialogues"),
        ("train --steps=5 --epochs=1", "both set the run's length"),
        ("train --steps=-1", "--steps=-1"),
        ("train --steps=many", "--steps=many"),
        ("train --dropout=1", "below 1"),
        ("train --learning_rate=nan", "finite"),
        ("train --learning_rate=0", "above 0"),
        ("train --seed=4294967296", "--seed"),
        ("train --model=gpt", "one of vhred, vhcr, hred, lm"),
        ("train --preset=huge", "one of default, best, tiny, ubuntu, twitter"),
        ("train --model=hred --kl_floor=3", "no meaning with --model=hred"),
        ("train --batch_tokens=100", "--max_turn_tokens=256 is more than"),
        ("train --lerning_rate=1", "Did you mean: learning_rate"),
        ("train --flagfile=none.flags", "none.flags does not exist"),
        ("train --process_id=0", "go together"),
        ("train stray", "Unexpected argument 'stray'"),
        ("evaluate", "--workdir is required"),
        ("evaluate --workdir=nowhere", "nowhere does not exist"),
        ("evaluate --workdir=.", "not a run folder"),
        ("evaluate --workdir=. --importance_samples=0", "at least 1"),
        ("generate --workdir=.", "--input is required"),
        ("generate --workdir=. --input=x --method=greedy --temperature=2", "no meaning"),
        ("generate --workdir=. --input=x --min_length=9 --max_length=3", "--min_length=9"),
        ("generate --workdir=. --input=x --beam_width=3", "no meaning with --method=sample"),
        ("generate --workdir=. --input=x --top_p=1.5", "at most 1"),
        ("generate --workdir=. --input=x --latent=interpolate", "needs --samples"),
        ("score --replies=a", "--references are required"),
        ("score --replies=a --references=b", "--replies=a"),
        ("report --workdir=nowhere", "nowhere does not exist"),
        ("dance", "Unknown command"),
    ],
)
def test_bad_flags(tmp_path, monkeypatch, line, phrase):
    monkeypatch.chdir(tmp_path)
    vhred(*line.split()).assert_refused(phrase)
    assert not list(tmp_path.iterdir())


def test_settings_take_numpy_numbers():
    assert json.dumps(make_config(seed=np.int64(3), dropout=np.float32(0.5)).seed) == "3"


def test_a_vocabulary_too_small_for_subwords(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", chats(9))
    vhred("train", f"--data={data}", f"--workdir={tmp_path}/run", "--vocabulary_size=50").assert_refused("at least 300")


def test_the_command_line_wins_over_flagfiles_and_those_over_the_preset(tmp_path):
    (tmp_path / "a.flags").write_bytes("# note\r\n--epochs=3\r\n\r\n--seed=4\r\n--dropout=0.3\r\n".encode("utf-8-sig"))
    from_file = parse(["--seed=5", f"--flagfile={tmp_path}/a.flags"], [Config])
    config = make_config("tiny", **from_file.values)
    assert (config.steps, config.epochs, config.seed, config.dropout, config.decoder_size) == (0, 3, 5, 0.3, 64)
    assert parse(["--flagfile", f"{tmp_path}/a.flags", "--steps", "7"], [Config]).values == {
        "steps": 7,
        "seed": 4,
        "dropout": 0.3,
    }


def test_a_mistake_in_a_flagfile_names_its_line(tmp_path):
    (tmp_path / "a.flags").write_text("--seed=1\n\n--sede=2\n")
    vhred("train", f"--flagfile={tmp_path}/a.flags").assert_refused("a.flags:3", "sede")
