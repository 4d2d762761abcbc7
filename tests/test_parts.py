"""A user's own parts: the worked examples through every command, and parts that are wrong."""

import functools
import json
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import vhred_jax
from tests.support import (
    ROOT,
    assert_close,
    chats,
    launch,
    letters,
    losses,
    metrics,
    outcome_of,
    prepared,
    random_model,
    scoring_function,
    small_config,
    tokenized,
    vhred,
)
from vhred_jax import Parts, Scoring, UserError
from vhred_jax.api.measuring import open_runs
from vhred_jax.batching.padding import pad_dialogues
from vhred_jax.model import Gaussian, Terms
from vhred_jax.parts.files import load_parts
from vhred_jax.training.part_checks import check_parts
from vhred_jax.training.train import train

EXAMPLES = ",".join(map(str, sorted((ROOT / "experiments/parts").glob("*.py"))))
SETTINGS = "--part_settings=mmd.weight=3,encoder.width=8,encoder.heads=2"


@pytest.fixture(scope="module")
def command(train_flags):
    return [*train_flags, "--steps=16", "--max_turn_tokens=20", f"--parts={EXAMPLES}", SETTINGS]


@pytest.fixture(scope="module")
def run(command, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("parts") / "run"
    outcome = vhred(*command, f"--workdir={workdir}")
    assert outcome.status == 0, outcome.err
    return vhred_jax.load(workdir, parts=EXAMPLES)


def test_the_examples_are_recorded_and_logged_and_learn(run):
    stored = json.loads((run.folder.path / "run.json").read_text())["parts"]
    assert stored["named"]["mmd"] == {"kind": "Mmd", "settings": {"weight": 3.0, "bandwidth": 1.0}}
    assert sorted(stored["files_sha256"]) == ["layer_norm_lstm.py", "mmd.py", "transformer_encoder.py"]
    assert run.model.parts.encoder.width == 8  # the run's setting, and not the file's
    assert all(line["mmd_loss"] != 0 for line in metrics(run.folder.path))
    assert losses(run.folder.path)[-1] < losses(run.folder.path)[0]


@pytest.mark.slow
def test_they_resume_exactly_and_on_other_devices(run, command, corpus_file, tmp_path):
    own = run.record.parts.restored(load_parts(EXAMPLES), run, for_training=True)
    train(run.config, prepared(corpus_file), tmp_path / "same", pause_at=7, parts=own)
    shutil.copytree(tmp_path / "same", tmp_path / "spread")
    spread = launch(*command, f"--workdir={tmp_path}/spread", devices=2)
    vhred(*command, f"--workdir={tmp_path}/same", "--part_settings=mmd.weight=4").assert_refused(
        "weight=3.0", "weight=4.0"
    )
    vhred("resume", f"--workdir={tmp_path}/same").assert_refused("--parts=layer_norm_lstm.py,mmd.py")
    assert vhred("resume", f"--workdir={tmp_path}/same", f"--parts={EXAMPLES}").status == 0
    assert losses(tmp_path / "same").tolist() == losses(run.folder.path).tolist()
    assert outcome_of(spread).status == 0
    np.testing.assert_allclose(losses(tmp_path / "spread"), losses(run.folder.path), rtol=1e-3)


def test_scores_and_latents_do_not_depend_on_the_batch(run):
    dialogues = [*chats(6, seed=3), ["do you like tea ? " * 9, "tea ?"]]
    together = run.score(dialogues, Scoring(1))
    assert_close([run.score([each], Scoring(1))[0] for each in dialogues], together, rel=1e-4, abs=1e-4)
    terms = jax.jit(run.model.apply)({"params": run.params}, run.batch(dialogues), jax.random.key(0))
    np.testing.assert_allclose(
        (terms.reconstruction + terms.kl)[:, 1], [each[0].nats_bound for each in together], rtol=1e-4
    )


def test_an_export_replies_only_when_the_user_names_the_code(run, tmp_path):
    run.export(tmp_path / "model.zip")
    chat = ["chat", f"--workdir={tmp_path}/model.zip", "--method=beam"]
    vhred(*chat, typed="hi\n").assert_refused("was trained with its own", "--parts=")
    expected = run.reply(["hi"], vhred_jax.Decoding("beam", no_repeat_ngram=3))
    assert vhred(*chat, f"--parts={EXAMPLES}", typed="hi\n").out == expected + "\n"


def test_runs_with_rival_parts_open_together(run, finished_run, tmp_path):
    rival = tmp_path / "rival.py"
    rival.write_text("import flax.linen, vhred_jax\nparts = vhred_jax.Parts(decoder_cell=flax.linen.MGUCell(0))")
    own, plain = open_runs([run.folder.path, finished_run], parts=f"{rival},{EXAMPLES}")
    assert type(own.model.parts.decoder_cell).__name__ == "LayerNormLstm"
    assert plain.model.parts.decoder_cell is None


def test_the_mmd_example_against_its_expectation_for_two_gaussians():
    rows, rng = 1500, np.random.default_rng(0)
    prior, posterior = (Gaussian(np.full((rows, 1), mean), np.ones((rows, 1))) for mean in (0.0, 2.0))
    terms = Terms.of(np.ones(rows), np.zeros(rows)).with_latent(
        prior, posterior, posterior.sample(rng.normal(size=(rows, 1)))
    )
    found = load_parts(EXAMPLES).losses["mmd"](terms, jax.random.key(0))
    assert found == pytest.approx(2 * (1 - np.exp(-4 / 6)) / 3**0.5, abs=0.05)


class OffsetGaussian(nn.Module):
    size: int = 0
    variance_factor: float = 1.0  # any other makes its KL wrong

    @nn.compact
    def __call__(self, hidden, prior):
        mean, log_variance = jnp.split(nn.Dense(2 * self.size)(hidden), 2, axis=-1)
        kind = Gaussian if self.variance_factor == 1 else WrongKl
        return kind(mean + (0 if prior is None else prior.mean), jnp.exp(log_variance))


class WrongKl(Gaussian):
    def kl_by_dimension(self, prior):
        return 2 * super().kl_by_dimension(prior)


class LengthFromZ(nn.Module):
    @nn.compact
    def __call__(self, terms, key):
        error = nn.Dense(1)(terms.z)[:, 0] - terms.tokens
        return 0.01 * jnp.mean(error**2, where=terms.tokens > 0)


def test_flaxs_cells_a_latent_a_loss_with_weights_and_an_optimiser_from_python(tmp_path, corpus_file):
    parts = Parts(
        encoder_cell=nn.MGUCell(0),
        context_cell=nn.OptimizedLSTMCell(0),
        latent_family=OffsetGaussian(),
        losses={"length": LengthFromZ()},
        optimizer=functools.partial(optax.sgd, momentum=0.5),
    )
    config = small_config(
        data=str(corpus_file),
        steps=12,
        log_every=6,
        batch_tokens=101,
        max_turn_tokens=12,
        piece_tokens=20,
        learning_rate=0.5,
    )
    run = vhred_jax.train(tmp_path / "run", config, parts=parts)
    first, last = (line["length_loss"] for line in metrics(run.folder.path))
    assert last < first
    assert str(run.record.parts.named["optimizer"]) == "sgd(momentum=0.5)"
    train(run.config, prepared(corpus_file), tmp_path / "resumed", pause_at=5, parts=parts)
    vhred_jax.resume(tmp_path / "resumed", parts=parts)
    assert losses(tmp_path / "resumed").tolist() == losses(run.folder.path).tolist()
    chat = run.chat(decoding := vhred_jax.Decoding(max_length=5))
    replies = [chat.say(message)[0] for message in ("tea?", "jazz?")]
    assert [each.replies[0] for each in run.generate([chat.turns[:1], chat.turns[:3]], decoding)] == replies
    with pytest.raises(UserError, match="own encoder_cell, MGUCell"):
        vhred_jax.load(tmp_path / "run").reply(["hi"])


def test_a_flax_cell_scores_alike_padded_and_cut_into_segments():
    cell = nn.OptimizedLSTMCell(0)
    model, params = random_model(
        parts=Parts(encoder_cell=cell, decoder_cell=cell), pooled_posterior=True, decoder_layers=2
    )
    dialogues = [*letters(3), ["a b c " * 20, "d e " * 30]]
    terms = jax.jit(model.apply)({"params": params}, pad_dialogues(tokenized(dialogues)), jax.random.key(0))
    scores = scoring_function(model, params, scored_rows=72)(dialogues, samples=1)
    np.testing.assert_allclose((terms.reconstruction + terms.kl)[terms.tokens > 0], scores.first_bound, rtol=1e-4)


class MeanWithPadding(nn.Module):
    def __call__(self, embedded, mask, train):
        return embedded.mean(axis=0)


class KeepsStatistics(nn.Module):
    @nn.compact
    def __call__(self, embedded, mask, train):
        return nn.BatchNorm(use_running_average=True)(embedded)[0]


class NarrowOutput(nn.GRUCell):
    def __call__(self, carry, inputs):
        return carry, carry[:1]


class NoFirstCarry(nn.RNNCellBase):
    features: int = 0

    def __call__(self, carry, inputs):
        return carry, carry


class NotSummed(Gaussian):
    def log_density(self, z):
        return -(z**2)


class NotSummedFamily(nn.Module):
    size: int = 0

    def __call__(self, hidden, prior):
        return NotSummed(hidden[:, : self.size], jnp.ones((len(hidden), self.size)))


@pytest.mark.parametrize(
    ("parts", "settings", "problem"),
    [
        ({"context_cell": NoFirstCarry()}, {}, "needs a method `initialize_carry"),
        ({"latent_family": NotSummedFamily()}, {}, "must sum its `log_density`"),
        ({"encoder": MeanWithPadding()}, {}, "another vector when a turn is padded"),
        ({"encoder": KeepsStatistics()}, {}, "keeps `batch_stats`"),
        ({"decoder_cell": NarrowOutput(0)}, {}, "an output of `features` numbers"),
        ({"decoder_cell": MeanWithPadding()}, {}, "needs a field `features`"),
        ({"decoder_cell": nn.GRUCell(0)}, {"conditioning": "gated"}, "cannot be used with --conditioning=gated"),
        ({"latent_family": OffsetGaussian()}, {"model": "hred"}, "cannot be used with --model=hred"),
        ({"latent_family": OffsetGaussian(variance_factor=2.0)}, {}, "`kl_by_dimension` is not the mean"),
        ({"losses": {"norm": lambda terms, key: jnp.mean(terms.z**2)}}, {}, "counts padding"),
        ({"losses": {"length": lambda terms, key: jnp.mean(terms.tokens)}}, {"model": "lm"}, "counts padding"),
        ({"context_cell": nn.GRUCell}, {}, r"Write GRUCell\(...\)"),
    ],
)
def test_a_wrong_part_is_refused(parts, settings, problem):
    with pytest.raises(UserError, match=problem):
        check_parts(Parts(**parts), small_config(**settings))


@pytest.mark.parametrize(
    ("source", "flags", "named"),
    [
        ("import vhred_jax\nparts = (\n", [], "mine.py:2: SyntaxError"),
        ("x = 1\n", [], "must end with a line like"),
        (
            "import vhred_jax\n\nparts = vhred_jax.Parts(losses={'own': lambda terms, key: terms.q})",
            [],
            "mine.py:3: AttributeError",
        ),
        (None, ["--part_settings=mmd.wieght=2"], "mmd.weight, mmd.bandwidth"),
        (None, ["--part_settings=encoder.heads=two"], "of type int"),
        (None, ["--decoder=lstm"], "no meaning with an own decoder_cell"),
    ],
)
def test_a_mistake_in_a_parts_file_is_one_message(source, flags, named, train_flags, tmp_path):
    (tmp_path / "mine.py").write_text(source or "")
    parts = tmp_path / "mine.py" if source else EXAMPLES
    vhred(*train_flags, f"--workdir={tmp_path}/run", f"--parts={parts}", *flags).assert_refused(named)


@pytest.mark.parametrize("flag", ["--decoder_size=100000", "--vocabulary_size=2000000000 --pad_vocabulary"])
def test_a_model_that_cannot_fit_is_refused_before_it_is_made(flag, train_flags, tmp_path):
    vhred(*train_flags, f"--workdir={tmp_path}/run", *flag.split()).assert_refused("does not fit", "GB")


def test_too_many_samples_are_refused(finished_run):
    vhred("evaluate", f"--workdir={finished_run}", "--importance_samples=1000000000").assert_refused("at most")


@pytest.mark.slow
def test_64_bit_jax_gives_the_same_run(finished_run, train_flags, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_X64", "1")
    assert outcome_of(launch(*train_flags, f"--workdir={tmp_path}/run")).status == 0
    assert losses(tmp_path / "run").tolist() == losses(finished_run).tolist()
    flags = ["evaluate", f"--workdir={tmp_path}/run", "--json", "--importance_samples=2"]
    assert_close(outcome_of(launch(*flags)).json(), vhred(*flags).json(), rel=1e-4)
