"""The training loss and its gradient, against the float64 reference."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from tests import support
from tests.reference import Normal, Reference, as_float64
from tests.support import TOKENIZER, letters, random_model, small_config, tokenized
from vhred_jax.batching.padding import pad_dialogues
from vhred_jax.batching.planner import Cursor
from vhred_jax.corpus.tokenizers import END, UNKNOWN
from vhred_jax.model import noise
from vhred_jax.objective import schedules
from vhred_jax.parts.slots import Parts
from vhred_jax.training.step import Learner
from vhred_jax.training.stepper import Feed, Position

KEY = noise.fold(noise.root_key(0), noise.Purpose.TRAINING, 0)
BETA = 0.7
VARIANTS = {
    "default": {},
    "baseline": {
        "conditioning": "initial_state",
        "output_layer": "direct",
        "score_first_turn": False,
        "common_tokens": 0,
    },
    "ubuntu": {"encoder": "forward", "decoder": "lstm", "output_layer": "projected", "context_projection": True},
    "twitter": {"conditioning": "gated", "output_layer": "projected", "variance_scale": 0.1, "kl_floor": 1000.0},
    "gated_lstm_hred": {"model": "hred", "encoder": "forward", "decoder": "lstm", "conditioning": "gated"},
    "lm": {"model": "lm", "decoder": "lstm", "score_first_turn": False},
} | {f"family_{name}": settings for name, settings in support.VARIANTS.items() if name != "lm"}
VARIANTS["family_vhcr"] = VARIANTS["family_vhcr"] | {"free_bits": 1.0, "speaker_drop": 0.3}
for name in ("family_vhcr", "family_hybrid", "gated_lstm_hred"):
    VARIANTS[name] = VARIANTS[name] | {"labels": "act,emotion"}
VARIANTS["lm"] |= {"decoder_layers": 2, "mogrifier_rounds": 1, "softmaxes": 2, "common_tokens": 0}
VARIANTS["mogrified_gated_gru"] = {"conditioning": "gated", "mogrifier_rounds": 3}
for name in ("twitter", "family_piecewise", "family_vhcr"):
    VARIANTS[name] = VARIANTS[name] | {"tuned_for": "accelerator"}


def config_and_weights(**settings):
    config = small_config(steps=100, **settings)
    return config, random_model(label_sizes=label_sizes(config), **settings)[1]


def label_sizes(config):
    return tuple(range(3, 3 + len(config.label_names)))


def labels_of(config, number):
    """Those of turn `number`, in any dialogue."""
    return [(number + size) % (size - 1) for size in label_sizes(config)]


def background_of(config, dialogue):
    """A run with labels gets background too. That of every third dialogue is empty."""
    return [" ".join("ihg"[: dialogue % 3])] * bool(config.labels)


def epoch_of_steps(config, params, dialogues, with_gradients=False):
    """The totals and gradients of each step of an epoch, all under the same weights and key."""
    learner, corpus = Learner.of(config, TOKENIZER.size, Parts(), 1, label_sizes(config)), tokenized(dialogues)
    if config.labels:
        corpus = corpus.labelled(np.array([labels_of(config, n) for n in corpus.turn_numbers], np.int32))
        corpus = corpus.with_background((background_of(config, n) for n in range(len(corpus))), TOKENIZER)
    feed = Feed(config, learner, corpus, shards=[0])
    step = jax.jit(jax.grad(learner.loss_of, has_aux=True) if with_gradients else learner.loss_of)
    cursor, carried = Cursor(), learner.model.zero_state(feed.planner.capacity.pieces)
    while cursor.begun < len(dialogues) or cursor.unfinished:
        (given,), (*_, cursor) = feed.inputs(Position(0, 0, cursor))
        gradients, (totals, _, carried) = jax.device_get(step(params, carried, given._replace(kl_weight=BETA)))
        yield totals, gradients


@functools.cache
def draws_of(dialogue, turn):
    """The noise that training gives this turn."""
    keys = noise.fold(KEY, np.array([dialogue]), turn)
    drops = {
        each: float(jax.random.uniform(noise.fold(keys[0], noise.Purpose[each], 0)))
        for each in ("UTTERANCE_DROP", "SPEAKER_DROP")
    }
    of_g = noise.latent_noise(noise.fold(keys, noise.Purpose.CONVERSATION), 2)[0]
    return drops | {"z": np.array(noise.latent_noise(keys, 3)[0], float), "g": np.array(of_g, float)}


def reference_totals(config, params, dialogues):
    in_training = dataclasses.replace(config, calibration_temperature=1.0)
    reference, turns, of_g = Reference(in_training, params), [], []
    for number, dialogue in enumerate(map(TOKENIZER.encode, dialogues)):

        def drawn(name, turn, number=number):
            return draws_of(number, turn + config.decodes_first_turn)[name]

        context = {"is_dropped": lambda n: drawn("UTTERANCE_DROP", n) < config.utterance_drop}
        if config.model == "vhcr":
            q = reference.conversation(dialogue)
            context["g"] = q.draw(drawn("g", 0))
            of_g.append(q.kl(Normal(0, 1)))
        speakers = [n % 3 * (drawn("SPEAKER_DROP", n) >= config.speaker_drop) for n in range(len(dialogue))]
        labels = [labels_of(config, n) for n in range(len(dialogue))]
        (context["background"],) = TOKENIZER.encode([" ".join(background_of(config, number))])
        turns += reference.score(dialogue, functools.partial(drawn, "z"), speakers, labels, **context)
    tokens, reconstruction, kl, bag = np.sum([each[:4] for each in turns], axis=0)
    kl += np.sum(of_g)
    charged = max(kl, config.kl_floor * len(turns))
    if config.free_bits:
        latents = [[each.kl_by_dimension for each in turns], *[of_g] * bool(of_g)]
        means = np.concatenate([np.mean(each, axis=0) for each in latents])
        assert means.min() < config.free_bits < means.max()  # or this would test one side of the floor only
        charged = sum(len(each) * np.maximum(np.mean(each, axis=0), config.free_bits).sum() for each in latents)
    loss = reconstruction + BETA * charged + config.bow_weight * bag
    return loss + sum(each.label_nats + each.proposal_nats for each in turns), reconstruction, kl, tokens, len(turns)


@pytest.mark.parametrize("variant", VARIANTS)
def test_loss_and_gradient_agree_with_float64(variant):
    config, params = config_and_weights(**VARIANTS[variant])
    dialogues = [*letters(4), ["a b", "c d e " * 12, "f"]]
    ((totals, gradients),) = epoch_of_steps(config, params, dialogues, with_gradients=True)
    np.testing.assert_allclose(totals, reference_totals(config, params, dialogues), rtol=2e-5)

    rng, size = np.random.default_rng(1), 1e-5
    for part in params:  # one random direction in each part, so that no small part hides behind a large one
        direction = jax.tree.map(lambda each: rng.normal(size=each.shape), params[part])

        def loss_at(distance, part=part, direction=direction):
            moved = jax.tree.map(lambda x, d: x + distance * d, as_float64(params[part]), direction)
            return reference_totals(config, params | {part: moved}, dialogues)[0] / totals.tokens

        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradients[part], direction)))
        assert slope == pytest.approx((loss_at(size) - loss_at(-size)) / (2 * size), rel=2e-3, abs=1e-5), part


@pytest.mark.parametrize("kind", ["vhred", "lm"])
def test_dialogues_cut_across_steps_cost_what_they_cost_whole(kind):
    sizes = {"attention_tokens": 11, "context_layers": 2, "batch_tokens": 30, "max_turn_tokens": 8, "piece_tokens": 9}
    config, params = config_and_weights(model=kind, labels="act" * (kind != "lm"), **sizes)
    dialogues = letters(12, most_turns=12)
    steps = [totals for totals, _ in epoch_of_steps(config, params, dialogues)]
    assert len(steps) > 10
    np.testing.assert_allclose(np.sum(steps, axis=0), reference_totals(config, params, dialogues), rtol=2e-5)


def test_noise_does_not_depend_on_packing():
    def epoch_total(**batches):
        config, params = config_and_weights(dropout=0.3, word_drop=0.3, max_turn_tokens=8, **batches)
        return np.sum([totals for totals, _ in epoch_of_steps(config, params, letters(8))], axis=0)

    together = epoch_total(batch_tokens=1000)
    np.testing.assert_allclose(epoch_total(batch_tokens=16, piece_tokens=5), together, rtol=2e-5)
    assert together[0] != pytest.approx(reference_totals(small_config(), random_model()[1], letters(8))[0], rel=1e-3)


@pytest.mark.parametrize("bias", [-1e4, 1e4])
def test_kl_stays_finite_under_extreme_weights(bias):
    model, params = random_model(latent_family="hybrid")
    params["prior"]["moments"]["bias"][2:], params["posterior"]["moments"]["bias"][2:] = bias, -bias
    params["prior"]["heights"]["bias"][0], params["posterior"]["heights"]["bias"][0] = bias, -bias
    terms = jax.jit(model.apply)({"params": params}, pad_dialogues(tokenized([["a", "b"]])), KEY)
    assert 0 < terms.kl.sum() < 1e12


def test_tokens_are_dropped_independently_at_their_rate():
    turn, position = np.divmod(np.arange(40_000), 20)
    keys = noise.fold(noise.root_key(0), turn)
    per_turn = np.reshape(noise.Noise(keys, True).drops(noise.Purpose.WORD_DROP, 0.25, position), (-1, 20)).sum(axis=1)
    assert per_turn.mean() == pytest.approx(20 * 0.25, rel=0.03)
    assert per_turn.var() == pytest.approx(20 * 0.25 * 0.75, rel=0.1)
    assert noise.Noise(keys, False).drops(noise.Purpose.WORD_DROP, 0.25, position) is False


def test_word_drop_gives_the_decoder_the_unknown_token_but_spares_a_turns_start():
    model, params = random_model(model="hred", word_drop=1 - 1e-9, encoder="forward")
    terms = model.apply({"params": params}, pad_dialogues(tokenized([["a b c"]])), KEY, train=True)
    reference = Reference(model.config, params)
    log_probabilities, _ = reference.decode([UNKNOWN] * 3, reference.context_after([]))
    assert terms.reconstruction[0, 0] == pytest.approx(-log_probabilities[range(4), [2, 3, 4, END]].sum(), rel=1e-5)


def test_dropout_keeps_the_mean():
    masks = np.hstack(noise.Noise(noise.fold(noise.root_key(0), np.arange(500)), True).with_dropout(0.2, 30, 40).masks)
    assert set(masks.flat) == {0, 1.25}
    assert masks.mean() == pytest.approx(1, abs=0.01)


def test_schedules():
    config = small_config(kl_anneal_steps=200, learning_rate=0.1, warmup_fraction=0.2)
    assert [schedules.kl_weight(config, step, 1000) for step in (0, 50, 200, 900)] == [0, 0.25, 1, 1]
    rates = [schedules.learning_rate(config, step / 10, (step + 1) / 10) for step in (0, 1, 2, 6, 9)]
    assert rates == pytest.approx([0.05, 0.1, 0.1, 0.05, 0.0125])
    assert schedules.learning_rate(small_config(schedule="constant", learning_rate=0.1), 0.9, 1.0) == 0.1


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kl_cycles": 4}, {0: 0, 25: 0.2, 125: 1, 249: 1, 250: 0, 800: 0.4, 999: 1, 1010: 1}),
        ({"autoencoder_fraction": 0.3, "kl_anneal_steps": 100}, {0: 0, 300: 0, 350: 0.5, 400: 1}),
        ({"autoencoder_fraction": 0.3, "kl_anneal_steps": 0, "kl_weight": 0.25}, {299: 0, 300: 0.25, 999: 0.25}),
    ],
)
def test_other_kl_schedules(settings, expected):
    found = {step: schedules.kl_weight(small_config(**settings), step, 1000) for step in expected}
    assert found == pytest.approx(expected)
