import collections
import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from tests.reference import Reference
from tests.support import TOKENIZER, letters, random_model, vhred, write_jsonl
from vhred_jax.config import Decoding
from vhred_jax.decoding.generate import generate
from vhred_jax.decoding.sampling import draw_tokens
from vhred_jax.errors import UserError
from vhred_jax.runs.trained import TrainedModel

UNCONSTRAINED = {"min_length": 0, "allow_unknown": True}


def replies(model, params, contexts, **settings):
    return list(generate(TrainedModel(model, params, TOKENIZER, 0), contexts, Decoding(**settings)))


@pytest.mark.parametrize("kind", ["vhred", "hred", "lm"])
def test_sampled_frequencies_match_scored_probabilities(kind):
    model, params = random_model(seed=2, model=kind, latent_size=1)
    params["output_bias"][1] += 2
    reference, context, draws = Reference(model.config, params), ["a b", "c"], 6000
    history = TOKENIZER.encode(context)

    def probability(words):
        if kind != "vhred":
            return math.exp(-reference.score([*history, words])[-1].reconstruction)
        c = reference.context_after(history)
        mean, variance = reference.head("prior", c)
        points, weights = np.polynomial.hermite_e.hermegauss(16)
        nats = [reference.nats(words, np.r_[c, mean + variance**0.5 * x])[0] for x in points]
        return np.exp(np.negative(nats)) @ weights / weights.sum()

    short = [list(words) for n in range(3) for words in itertools.product([0, *range(2, 11)], repeat=n)]
    expected = {TOKENIZER.decode(words): draws * probability(words) for words in short}
    expected = {text: count for text, count in expected.items() if count > 10}
    assert len(expected) > 8
    counts = collections.Counter(replies(model, params, [context], samples=draws, max_length=3, **UNCONSTRAINED)[0])
    observed, due = [counts[text] for text in expected], list(expected.values())
    assert stats.chisquare([*observed, draws - sum(observed)], [*due, draws - sum(due)]).pvalue > 1e-3


@pytest.mark.parametrize("decoder", ["gru", "lstm"])
@pytest.mark.parametrize("conditioning", ["initial_state", "every_step", "gated"])
def test_greedy_takes_the_likeliest_token_at_each_step(decoder, conditioning):
    model, params = random_model(model="hred", decoder=decoder, conditioning=conditioning)
    reference, contexts = Reference(model.config, params), [[], *letters(4)]
    found = replies(model, params, contexts, method="greedy", max_length=6, **UNCONSTRAINED)
    for context, (reply,) in zip(contexts, found, strict=True):
        words = TOKENIZER.encode([reply])[0]
        log_probabilities, _ = reference.decode(words, reference.context_after(TOKENIZER.encode(context)))
        assert log_probabilities.argmax(axis=1)[:6].tolist() == [*words, 1][:6]


def test_generation_uses_neither_the_posterior_nor_other_contexts(monkeypatch):
    model, params = random_model()
    contexts = letters(40)
    expected = replies(model, params, contexts, samples=2)
    params["posterior"]["moments"]["kernel"][:] = np.nan
    monkeypatch.setattr("vhred_jax.decoding.generate.BLOCK_TURNS", 16)
    assert replies(model, params, letters(7, seed=1) + contexts[7:], samples=2)[7:] == expected[7:]
    assert replies(model, params, contexts, samples=2, seed=1) != expected


def test_length_limits_and_tokens_without_text():
    model, params = random_model(pad_vocabulary=True, vocabulary_size=30)
    params["output_bias"][[0, 1, 20]] = 9, 2, 9
    (found,) = replies(model, params, [["a"]], samples=300, min_length=3, max_length=5)
    assert {len(reply.split()) for reply in found} == {3, 4, 5}
    assert set(" ".join(found).split()) <= set("abcdefghi")


def test_temperature_and_bans_in_the_draw():
    logits = np.log(np.r_[1e-9, np.arange(1, 40)]).astype(np.float32)
    logits[[0, 7, 39]] = -np.inf
    evenly = np.linspace(0, 1 - 2**-24, 50_000, dtype=np.float32)
    counts = np.bincount(draw_tokens(np.tile(logits, (len(evenly), 1)), 0.5, evenly), minlength=40)
    np.testing.assert_allclose(counts, len(evenly) * np.exp(2 * logits) / np.exp(2 * logits).sum(), atol=1.5)
    assert not counts[[0, 7, 39]].any()
    assert draw_tokens(jnp.array(logits[None]), 1e-60, evenly[:1]) == 38


def test_a_model_that_never_saw_a_first_turn_refuses_to_write_one():
    with pytest.raises(UserError, match="Context 2 has no turns"):
        replies(*random_model(score_first_turn=False), [["a"], []])


def test_different_z_give_different_greedy_replies(tmp_path):
    answers = {"green tea with honey", "just some cold water", "black coffee no sugar", "orange juice for me"}
    dialogues = [["what will you drink ?", answer] for answer in sorted(answers)]
    write_jsonl(tmp_path / "data/train.jsonl", dialogues * 50)
    write_jsonl(tmp_path / "data/validation.jsonl", dialogues)
    workdir = f"--workdir={tmp_path}/run"
    flags = ["--preset=tiny", "--tokenizer=whitespace", "--steps=300", "--noscore_first_turn"]
    assert vhred("train", f"--data={tmp_path}/data", workdir, *flags).status == 0
    context = write_jsonl(tmp_path / "context.jsonl", [dialogues[0][:1]])
    (line,) = vhred("generate", workdir, f"--input={context}", "--method=greedy", "--samples=60").lines()
    assert set(line["replies"]) >= answers
    assert sum(reply in answers for reply in line["replies"]) > 50
