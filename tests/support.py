"""Small corpora and models, and ways to call the command line."""

import contextlib
import io
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from vhred_jax.batching.tuning import CPU
from vhred_jax.cli.main import run
from vhred_jax.config import Decoding, Reading, Scoring
from vhred_jax.corpus.prepared import prepare
from vhred_jax.corpus.records import Record, Skipped
from vhred_jax.corpus.sources import open_source
from vhred_jax.corpus.tokenizers import WhitespaceTokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.corpus.turn_fields import TurnFields
from vhred_jax.presets import make_config
from vhred_jax.runs.selection import Selection

ROOT = Path(__file__).parent.parent

SMALL_RUN = [
    "--preset=tiny",
    "--tokenizer=word",
    "--steps=40",
    "--batch_tokens=101",
    "--max_turn_tokens=12",
    "--piece_tokens=20",
    "--dropout=0.1",
    "--word_drop=0.2",
    "--kl_floor=0.6",
    "--kl_anneal_steps=15",
    "--validate_every=15",
    "--log_every=4",
    "--checkpoint_every=10",
]
SCRIPTS = [
    "Où est l'hôtel ? Ça va, merci !",
    "नमस्ते, आप कैसे हैं?",
    "你好，今天怎么样？",
    "Привет (мир) 🙂",
    "a </s> <unk> b",
]
# Between them, every part and remedy that a flag can add. Those that share a case do not depend on each other.
VARIANTS = {
    "vhcr": {"model": "vhcr", "utterance_drop": 0.3, "attention_tokens": 11, "speakers": 2, "context_layers": 2},
    "piecewise": {
        "latent_family": "piecewise",
        "free_bits": 0.05,
        "decoder": "lstm",
        "decoder_layers": 2,
        "mogrifier_rounds": 2,
    },
    "hybrid": {
        "latent_family": "hybrid",
        "piecewise_heights": "free",
        "kl_cycles": 2,
        "pooled_posterior": True,
        "encoder_layers": 2,
    },
    "mixture": {"latent_family": "mixture", "bow_weight": 0.5, "autoencoder_fraction": 0.2, "kl_weight": 0.5},
    "hred": {
        "model": "hred",
        "attention_tokens": 11,
        "induction": True,
        "speakers": 2,
        "conditioning": "gated",
        "decoder_layers": 3,
        "calibration_temperature": 1.3,
        "softmaxes": 3,
    },
    "lm": {"model": "lm", "decoder_layers": 2, "weight_averaging": 0.9, "averaging_lag": 0.3},
}
TOKENIZER = WhitespaceTokenizer(json.dumps(list("abcdefghi")).encode())


def chats(count, seed=0):
    """Small talk in which a question names the thing that its answer is about."""
    rng = random.Random(seed)
    things = ["tea", "rain", "chess", "maps", "bread", "kites", "rivers", "jazz"]
    answers = ["yes, I love {}.", "no, {} is dull.", "only {} on a Sunday, and never before noon.", "{}?"]

    def exchange():
        thing = rng.choice(things)
        return [f"do you like {thing}?", rng.choice(answers).format(thing)]

    return [[turn for _ in range(rng.randint(1, 6)) for turn in exchange()] for _ in range(count)]


def letters(count, seed=0, most_turns=6, most_words=7):
    """Random dialogues for `TOKENIZER`, with empty turns and the unknown word z among them."""
    rng = random.Random(seed)
    return [
        [" ".join(rng.choices("abcdefghiz", k=rng.randint(0, most_words))) for _ in range(rng.randint(2, most_turns))]
        for _ in range(count)
    ]


def prepared(source, **reading):
    return prepare(str(source), Reading(**reading))


def read(source, **reading):
    """Every dialogue of the source, and what was left out."""
    skipped = Skipped()
    return [record.turns for _, record in open_source(str(source), Reading(**reading)).records(skipped)], dict(+skipped)


def tokenized(dialogues):
    """Turn n is spoken by speaker n % 3."""
    corpus = TokenCorpus.from_text(dialogues, TOKENIZER)
    return corpus.spoken_by(corpus.turn_numbers % 3)


def small_config(**changes):
    """Every width differs, so that no two can be mixed up unnoticed."""
    sizes = {"embedding_size": 5, "encoder_size": 4, "context_size": 6, "decoder_size": 7, "latent_size": 3}
    quiet = {"latent_hidden_size": 9, "dropout": 0.0, "word_drop": 0.0, "kl_floor": 0.0, "tokenizer": "whitespace"}
    extras = {"conversation_size": 2, "speaker_size": 10, "speaker_drop": 0.0, "bow_size": 12, "common_tokens": 6}
    return make_config(**sizes | quiet | extras | changes)


def random_model(seed=0, scale=0.5, parts=None, label_sizes=(), **changes):
    """A model and weights large enough for every connection to matter."""
    from flax.traverse_util import unflatten_dict

    from vhred_jax.model.build import build_model, parameter_shapes

    model, rng = build_model(small_config(**changes), TOKENIZER.size, parts, label_sizes), np.random.default_rng(seed)
    flat = {name: rng.normal(0, scale, shape).astype(np.float32) for name, shape in parameter_shapes(model).items()}
    return model, unflatten_dict(flat, sep="/")


def writer_of(model, params, speakers=(), tuned_for="cpu", labels=None):
    from vhred_jax.decoding.writer import Writer
    from vhred_jax.runs.trained import TrainedModel

    return Writer(TrainedModel(model, params, TOKENIZER, 0, TurnFields.of(speakers, labels or {}), tuned_for))


def scoring_function(model, params, tuning=CPU, **changes):
    from vhred_jax.devices.runner import Runner
    from vhred_jax.evaluation.dialogues import score_corpus
    from vhred_jax.evaluation.likelihood import Scorer, TurnScores

    def score(dialogues, samples=2):
        scorer = Scorer(Runner(model, params, tuning._replace(**changes)), 0, samples, min(samples, 2))
        return TurnScores.joined(score_corpus(scorer, tokenized(dialogues)))

    return score


def assert_same_scores(got, expected):
    for name, column in got._replace(posterior=0)._asdict().items():
        np.testing.assert_allclose(column, getattr(expected._replace(posterior=0), name), 1e-4, 1e-4, err_msg=name)


def evaluated(model, params, dialogues, **scoring):
    """The figures that need no generated replies. `dialogues` are lists of turns or records."""
    from vhred_jax.evaluation.evaluate import evaluate

    records = [each if isinstance(each, Record) else Record(each) for each in dialogues]
    selection = Selection("all", records, np.zeros(len(records), bool))
    return evaluate(writer_of(model, params), selection, Scoring(3, **scoring), Decoding(), None)


def write_jsonl(path, dialogues):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"turns": turns}, ensure_ascii=False) + "\n" for turns in dialogues), "utf-8")
    return path


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def lines(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def assert_refused(self, *phrases):
        assert self.status == 1, self.err
        assert not self.out
        assert self.err.count("Error: ") == 1, self.err
        assert "Traceback" not in self.err
        for phrase in phrases:
            assert str(phrase) in self.err.splitlines()[-1]


def vhred(*arguments, typed=""):
    """The command line, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), mock.patch("sys.stdin", io.StringIO(typed)):
        status = run([str(each) for each in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def launch(*arguments, devices=1, folder=ROOT):
    """The command line, in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "vhred_jax", *map(str, arguments)],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def outcome_of(process, seconds=240):
    try:
        out, err = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return Outcome(process.returncode, out, err)


def wait_for_step(process, workdir, step, seconds=240):
    deadline = time.monotonic() + seconds
    while not any(line["step"] >= step for line in metrics(workdir)):
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def metrics(workdir):
    from vhred_jax.runs.folder import RunFolder
    from vhred_jax.runs.logs import read_metrics

    return read_metrics(RunFolder(workdir))


def losses(workdir):
    """Of every step."""
    return np.loadtxt(workdir / "trace.csv", delimiter=",", skiprows=1)[:, 1]


def assert_close(found, expected, **tolerances):
    """Nested dicts and lists, equal but for their floats."""
    import jax

    (found, shape), (expected, expected_shape) = jax.tree.flatten(found), jax.tree.flatten(expected)
    assert shape == expected_shape
    assert found == [pytest.approx(each, **tolerances) if isinstance(each, float) else each for each in expected]


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}
