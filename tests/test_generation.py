import collections
import itertools
import math

import jax
import numpy as np
import pytest
from scipy import stats

from tests.reference import Reference
from tests.support import SCRIPTS, TOKENIZER, VARIANTS, letters, random_model, vhred, write_jsonl, writer_of
from vhred_jax.batching.tuning import ACCELERATOR, CPU
from vhred_jax.config import Decoding
from vhred_jax.decoding.generate import generate
from vhred_jax.decoding.sampling import draw_tokens
from vhred_jax.errors import UserError

UNCONSTRAINED = {"min_length": 0, "allow_unknown": True}


def generated(writer, contexts, **settings):
    return list(generate(writer, contexts, Decoding(**settings)))


def replies(model, params, contexts, **settings):
    return [each.replies for each in generated(writer_of(model, params), contexts, **settings)]


def is_greedy(reference, reply, condition, most):
    words = TOKENIZER.encode([reply])[0]
    return reference.decode(words, condition)[0].argmax(axis=1)[:most].tolist() == [*words, 1][:most]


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
        assert is_greedy(reference, reply, reference.context_after(TOKENIZER.encode(context)), 6)


@pytest.mark.parametrize("common_tokens", [6, 0])
def test_a_decoder_that_copies_and_mixes_softmaxes_gives_each_reply_the_cost_that_scoring_gives_it(common_tokens):
    model, params = random_model(**VARIANTS["hred"], common_tokens=common_tokens)
    params["attention"]["token_bias"] += 4  # so that copies matter
    reference, contexts = Reference(model.config, params), [[], *letters(4)]
    found = generated(writer_of(model, params), contexts, method="beam", max_length=6, turns=2, **UNCONSTRAINED)
    for context, each in zip(contexts, found, strict=True):
        turns = reference.score(TOKENIZER.encode([*context, *each.continuations[0]]))
        assert each.nats[0] == pytest.approx(sum(turn.reconstruction for turn in turns[-2:]), rel=1e-4)


@pytest.mark.parametrize("method", ["sample", "beam"])
def test_a_reply_depends_on_neither_the_posterior_nor_the_batch(monkeypatch, method):
    model, params = random_model()
    contexts, settings = letters(300), {"samples": 2, "method": method, "max_length": 12}
    expected = replies(model, params, contexts, **settings)
    params["posterior"]["moments"]["kernel"][:] = np.nan
    writer = writer_of(model, params)
    monkeypatch.setattr("vhred_jax.decoding.generate._BLOCK_REPLIES", 10)  # which also takes the small program
    found = generated(writer, letters(7, seed=1) + contexts[7:60], **settings)
    assert [each.replies for each in found[7:]] == expected[7:60]
    assert [each.replies for each in generated(writer, contexts[:9], seed=1, **settings)] != expected[:9]


@pytest.mark.parametrize("settings", [{"top_p": 0.8, "top_k": 6}, {"method": "beam", "beam_width": 3}])
def test_replies_are_the_same_tuned_for_an_accelerator(settings):
    model, params = random_model(**VARIANTS["hred"])
    contexts = [*letters(40), ["a b c " * 100]]
    cpu, accelerator = (
        [
            each.replies
            for each in generated(writer_of(model, params, tuned_for=kind), contexts, max_length=9, **settings)
        ]
        for kind in ("cpu", "accelerator")
    )
    assert cpu == accelerator


def test_contexts_answered_one_at_a_time_get_their_own_noise():
    model, params = random_model()
    writer = writer_of(model, jax.tree.map(np.zeros_like, params))  # ignores its context
    assert len({generated(writer, [[letter]], min_length=6)[0].replies[0] for letter in "abcdefghi"}) == 9


def test_an_endless_input_streams(monkeypatch):
    monkeypatch.setattr("vhred_jax.decoding.generate._BLOCK_REPLIES", 10)
    places = itertools.count()
    stream = generate(writer_of(*random_model()), (["a"] for _ in places), Decoding())
    assert len(list(itertools.islice(stream, 25))) == 25
    assert next(places) == 30


@pytest.mark.parametrize("method", ["sample", "greedy", "beam"])
def test_every_method_keeps_the_limits_and_bans(method):
    model, params = random_model(pad_vocabulary=True, vocabulary_size=30, common_tokens=0)
    params["output_bias"][[0, 2, 20]] = 9, 4, 9
    for end_bias, length in ((50, 3), (-50, 9)):
        params["output_bias"][1] = end_bias
        found = replies(model, params, letters(10), method=method, min_length=3, max_length=9, no_repeat_ngram=2)
        for words in (reply.split() for (reply,) in found):
            assert len(words) == length
            assert set(words) <= set("abcdefghi")
            assert len(set(itertools.pairwise(words))) == length - 1


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"),
    [(0, 1.0, 37), (5, 1.0, 5), (1, 1.0, 1), (0, 0.5, 8), (3, 0.5, 3), (0, 1e-60, 1), (99, 1.0, 37)],
)
@pytest.mark.parametrize("tuning", [CPU, ACCELERATOR], ids=["cpu", "accelerator"])
def test_temperature_top_k_and_top_p_in_the_draw(top_k, top_p, kept, tuning):
    weights, draws = np.random.default_rng(0).permutation(np.r_[0, 0, 0, np.arange(1.0, 38)]) ** 2, 20_000
    # The eight greatest of the squares up to 37 are the fewest that hold half of their sum.
    expected = np.where(weights >= np.sort(weights)[-kept], weights, 0)
    with np.errstate(divide="ignore"):
        logits = np.tile(np.log(weights).astype(np.float32) / 2, (draws, 1))
    tokens = jax.jit(draw_tokens, static_argnums=(3, 4, 5))(
        logits, jax.random.split(jax.random.key(0), draws), 0.5, top_k, top_p, tuning
    )
    counts, due = np.bincount(tokens, minlength=40), draws * expected / expected.sum()
    assert not counts[expected == 0].any()
    assert (np.abs(counts - due) <= 4 * np.sqrt(due)).all()


@pytest.mark.parametrize("kind", ["vhred", "lm"])
def test_a_beam_of_one_is_greedy(kind):
    model, params = random_model(model=kind)
    params["output_bias"][1] += 1
    settings = {"contexts": letters(12), "max_length": 8, "no_repeat_ngram": 3, "turns": 2, "samples": 2}
    writer = writer_of(model, params)
    beam, greedy = (
        generated(writer, method="beam", beam_width=1, **settings),
        generated(writer, method="greedy", **settings),
    )
    assert [each.continuations for each in beam] == [each.continuations for each in greedy]


def test_a_wide_beam_is_exhaustive_and_its_scores_are_teacher_forced():
    model, params = random_model(model="hred", seed=4, scale=0.9)
    reference, contexts, writer = Reference(model.config, params), letters(4), writer_of(model, params)
    allowed = [list(words) for n in (1, 2, 3) for words in itertools.product(range(2, 11), repeat=n)]
    settings = {"method": "beam", "min_length": 1, "max_length": 3}
    wide, narrow = (generated(writer, contexts, beam_width=width, **settings) for width in (len(allowed), 2))
    assert [each.replies for each in wide] != [each.replies for each in narrow]
    for context, best, found in zip(contexts, wide, narrow, strict=True):
        condition = reference.context_after(TOKENIZER.encode(context))
        costs = {TOKENIZER.decode(words): reference.nats(words, condition)[0] for words in allowed}
        assert best.replies[0] == min(costs, key=lambda text: costs[text] / (len(text.split()) + 1))
        for each in (best, found):
            assert each.nats[0] == pytest.approx(costs[each.replies[0]], rel=1e-4)


@pytest.mark.parametrize("kind", ["hred", "lm"])
def test_a_continuation_is_one_reply_after_another(kind):
    writer, contexts = writer_of(*random_model(model=kind, scale=0.9)), letters(6)
    settings = {"method": "greedy", "max_length": 5}
    continued = [each.continuations[0] for each in generated(writer, contexts, turns=3, **settings)]
    for turn in range(3):
        so_far = [context + turns[:turn] for context, turns in zip(contexts, continued, strict=True)]
        assert [each.replies[0] for each in generated(writer, so_far, **settings)] == [each[turn] for each in continued]


def test_z_from_the_mean_the_posterior_and_between_two_replies():
    model, params = random_model(seed=3)
    params["decoder"]["condition_to_output"]["kernel"][-3:] *= 20  # so that z decides the reply
    reference, writer = Reference(model.config, params), writer_of(model, params)
    context, given, settings = ["a b", "c"], ["d e f", "i"], {"method": "greedy", "max_length": 6, **UNCONSTRAINED}
    c = reference.context_after(TOKENIZER.encode(context))
    start, end = (reference.head("posterior", np.r_[c, reference.encode(each)])[0] for each in TOKENIZER.encode(given))
    cases = [
        (context, {"latent": "mean", "samples": 2}, [reference.head("prior", c)[0]] * 2),
        (context, {"latent_temperature": 0.0}, [reference.head("prior", c)[0]]),
        (context + given[:1], {"latent": "posterior", "latent_temperature": 0.0}, [start]),
        (context + given, {"latent": "interpolate", "samples": 9}, np.linspace(start, end, 9)),
    ]
    for dialogue, source, points in cases:
        (found,) = generated(writer, [dialogue], **source, **settings)
        assert (found.context, found.given) == (context, dialogue[2:])
        assert all(is_greedy(reference, reply, np.r_[c, z], 6) for reply, z in zip(found.replies, points, strict=True))
    assert len(set(found.replies)) > 1
    under_given = generate(writer, [context] * 9, Decoding(**settings), z=points)
    assert [each.replies[0] for each in under_given] == found.replies
    with pytest.raises(UserError, match=r"shape \(1, 3\), not \(9, 3\)"):
        next(generate(writer, [context], Decoding(), z=points))
    with pytest.raises(UserError, match="Context 2 is too short"):
        generated(writer, [given, given[:1]], latent="interpolate", samples=2)


def test_what_a_model_cannot_do_is_refused():
    with pytest.raises(UserError, match="an hred has no z"):
        replies(*random_model(model="hred"), [["a"]], latent="mean")
    with pytest.raises(UserError, match="too few tokens"):
        replies(*random_model(), [["a"]], no_repeat_ngram=1, min_length=10)
    with pytest.raises(UserError, match="a list of turns"):
        replies(*random_model(), ["a b"])


def test_long_contexts_and_unseen_scripts_get_replies(finished_run, tmp_path):
    contexts = [["tea " * 20_000], ["do you like tea?"] * 3000, SCRIPTS, [""], []]
    lines = vhred(
        "generate", f"--workdir={finished_run}", f"--input={write_jsonl(tmp_path / 'in.jsonl', contexts)}"
    ).lines()
    assert [line["context"] for line in lines] == contexts
    assert all(line.keys() == {"context", "replies"} and line["replies"][0] for line in lines)


def test_which_contexts_the_command_answers(finished_run, tmp_path):
    command = [
        "generate",
        f"--workdir={finished_run}",
        f"--input={write_jsonl(tmp_path / 'in.jsonl', [list('abc'), ['d'], list('ef')])}",
    ]
    for which, expected in {"before_last": ["ab", "e"], "before_each": ["a", "ab", "e"]}.items():
        assert ["".join(line["context"]) for line in vhred(*command, f"--contexts={which}").lines()] == expected
    line = vhred(*command, "--latent=posterior", "--turns=2").lines()[0]
    assert (line["context"], line["given"], line["continuations"][0][:1]) == (["a", "b"], ["c"], line["replies"])
    with (tmp_path / "in.jsonl").open("a") as file:
        file.write("{broken\n")
    vhred(*command).assert_refused("in.jsonl:4")


def test_a_model_that_never_saw_a_first_turn_refuses_to_write_one():
    with pytest.raises(UserError, match="Context 2 has no turns"):
        replies(*random_model(score_first_turn=False), [["a"], []])


@pytest.mark.parametrize("family", ["gaussian", pytest.param("piecewise", marks=pytest.mark.slow)])
def test_different_z_give_different_greedy_replies(tmp_path, family):
    answers = {"green tea with honey", "just some cold water", "black coffee no sugar", "orange juice for me"}
    dialogues = [["what will you drink ?", answer] for answer in sorted(answers)]
    write_jsonl(tmp_path / "data/train.jsonl", dialogues * 50)
    write_jsonl(tmp_path / "data/validation.jsonl", dialogues)
    workdir = f"--workdir={tmp_path}/run"
    flags = [
        "--preset=tiny",
        "--tokenizer=whitespace",
        "--steps=300",
        "--noscore_first_turn",
        f"--latent_family={family}",
    ]
    assert vhred("train", f"--data={tmp_path}/data", workdir, *flags).status == 0
    context = write_jsonl(tmp_path / "context.jsonl", [dialogues[0][:1]])
    (line,) = vhred("generate", workdir, f"--input={context}", "--method=greedy", "--samples=60").lines()
    assert set(line["replies"]) >= answers
    assert sum(reply in answers for reply in line["replies"]) > 50
