"""Every variant, from training to replies. The other files check each one's mathematics."""

import json
import random
import shutil

import numpy as np
import pytest

import vhred_jax
from tests.support import SMALL_RUN, VARIANTS, assert_close, chats, launch, losses, outcome_of, prepared, vhred
from vhred_jax import Decoding, Scoring
from vhred_jax.cli.flags import parse
from vhred_jax.presets import make_config
from vhred_jax.training.train import train

SCORING = Scoring(importance_samples=3)


@pytest.fixture(scope="module")
def named_chats(tmp_path_factory):
    rng, path = random.Random(0), tmp_path_factory.mktemp("named") / "chats.jsonl"
    named = [{"turns": turns, "speakers": rng.choices(["Ana", "Bo", "Cy"], k=len(turns))} for turns in chats(80)]
    extras = [{"labels": {"end": [turn[-1] for turn in each["turns"]]}, "background": ["i love tea"]} for each in named]
    path.write_text("".join(json.dumps(each | more) + "\n" for each, more in zip(named, extras, strict=True)))
    return path, named


def test_every_family_is_a_variant():
    assert {each.get("latent_family", "gaussian") for each in VARIANTS.values()} == set(
        vhred_jax.Config.declarations()["latent_family"].choices
    )


@pytest.mark.parametrize(
    "variant", [name if name in ("hred", "lm") else pytest.param(name, marks=pytest.mark.slow) for name in VARIANTS]
)
def test_a_variant_trains_resumes_scores_and_replies(variant, named_chats, tmp_path):
    (data, named), flagfile = named_chats, tmp_path / "variant.flags"
    flagfile.write_text("\n".join([*SMALL_RUN[1:], "--steps=20"]))
    own = [f"--{name}={value}" for name, value in VARIANTS[variant].items()]
    own += ["--labels=end"] if variant == "vhcr" else []
    command = ["train", "--preset=tiny", f"--data={data}", f"--flagfile={flagfile}", *own]
    outcome = vhred(*command, f"--workdir={tmp_path}/whole")
    assert outcome.status == 0, outcome.err
    run = vhred_jax.load(tmp_path / "whole", "latest")
    assert np.mean(losses(run.folder.path)[-3:]) < losses(run.folder.path)[0]

    # Resumed: bit for bit on one device, and within rounding on three with accumulation.
    tuned_for = "accelerator" if variant in ("hybrid", "lm") else "cpu"  # which compiles far sooner
    train(run.config, prepared(data), tmp_path / "resumed", pause_at=7)
    shutil.copytree(tmp_path / "resumed", tmp_path / "spread")
    spread = launch(*command, f"--workdir={tmp_path}/spread", "--accumulate=2", f"--tuned_for={tuned_for}", devices=3)
    assert vhred(*command, f"--workdir={tmp_path}/resumed").status == 0
    resumed = vhred_jax.load(tmp_path / "resumed", "latest")
    assert resumed.writer.trained.parameters_sha256 == run.writer.trained.parameters_sha256
    assert outcome_of(spread).status == 0
    np.testing.assert_allclose(losses(tmp_path / "spread"), losses(run.folder.path), rtol=1e-3)

    together = run.score(named[:6], SCORING)
    assert_close([run.score([each], SCORING)[0] for each in named[:6]], together, rel=1e-4, abs=1e-4)
    longest = max(named, key=lambda each: len(each["turns"]))
    (whole,), (beginning,) = (run.score([{key: longest[key][:n] for key in longest}], SCORING) for n in (None, 3))
    assert_close(whole[:2], beginning, rel=1e-4, abs=1e-4)

    contexts = [each["turns"][:n] for n, each in enumerate(named[:4])]
    for method in ("sample", "greedy", "beam"):
        decoding = Decoding(method, samples=2, max_length=8, turns=2)
        found = [each.continuations for each in run.generate(contexts, decoding)]
        assert np.shape(found) == (4, 2, 2)
        assert [each.continuations for each in run.generate(contexts[:2], decoding)] == found[:2]
    chat = run.chat(sampling := Decoding(max_length=8))
    replies = [chat.say(message)[0] for message in ("do you like tea ?", "do you like jazz ?")]
    assert [each.replies[0] for each in run.generate([chat.turns[:1], chat.turns[:3]], sampling)] == replies

    figures = run.evaluate(run.select(split="validation"), Scoring(3, reply_metrics=False))
    assert 1 < figures["whole_dialogue_perplexity"] < run.writer.trained.tokenizer.size
    assert (figures["kl_nats_per_reply"] > 0) == run.config.has_latent


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--model=vhcr --noscore_first_turn", "whole dialogues only"),
        ("--latent_family=mixture --free_bits=0.1", "a KL for each dimension"),
        ("--latent_family=hybrid --latent_size=1", "2 or more"),
        ("--latent_family=flow", "gaussian, hybrid, mixture, piecewise"),
        ("--free_bits=0.1 --kl_floor=2", "give one"),
        ("--kl_cycles=4 --kl_anneal_steps=50", "give one"),
        ("--kl_cycles=4 --autoencoder_fraction=0.1", "as an autoencoder"),
        ("--model=hred --bow_weight=1", "--bow_weight has no meaning with --model=hred"),
        ("--model=lm --attention_tokens=8", "--model=lm"),
        ("--conversation_size=4", "--model=vhred"),
        ("--latent_pieces=5", "--latent_family=gaussian"),
        ("--latent_family=piecewise --prior_components=5", "--latent_family=piecewise"),
        ("--induction", "--attention_tokens=0"),
        ("--speaker_size=8", "--speakers=0"),
        ("--bow_size=8", "--bow_weight=0"),
    ],
)
def test_a_combination_without_sense_is_refused_before_the_data_is_read(flags, named, tmp_path):
    vhred("train", "--data=nowhere", f"--workdir={tmp_path}/run", *flags.split()).assert_refused(named)


def test_a_remedy_replaces_its_rival_from_a_preset():
    config = make_config("tiny", free_bits=0.05, kl_cycles=4, model="vhcr")
    assert (config.kl_floor, config.kl_anneal_steps, config.utterance_drop) == (0, 0, 0.25)
    assert make_config("tiny", free_bits=0.0).kl_floor == 2
    assert make_config("ubuntu", steps=0).epochs == 0


def test_a_flagfiles_remedy_that_is_turned_off_leaves_the_default(tmp_path):
    (tmp_path / "a.flags").write_text("--free_bits=0.25\n--kl_cycles=4")
    given = parse([f"--flagfile={tmp_path}/a.flags", "--free_bits=0", "--kl_cycles=0"], [vhred_jax.Config])
    assert make_config(**given.values) == make_config()
