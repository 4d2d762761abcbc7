"""Named starting points for a `Config`."""

import math
from typing import Any

from vhred_jax.config import RIVALS, Config, ModelConfig
from vhred_jax.errors import UserError

_TINY = {
    "vocabulary_size": 600,
    "common_tokens": 0,
    "embedding_size": 32,
    "encoder": "forward",
    "encoder_size": 32,
    "context_size": 32,
    "decoder_size": 64,
    "latent_size": 8,
    "latent_hidden_size": 32,
    "kl_anneal_steps": 50,
    "kl_floor": 2.0,
    "steps": 100,
    "learning_rate": 1e-2,
    "word_drop": 0.05,
    "batch_tokens": 512,
    "max_turn_tokens": 128,
    "validate_every": 100,
    "log_every": 10,
}

# Serban et al. 2017. docs/model.md lists where we differ.
_PAPER = {
    "tokenizer": "whitespace",
    "vocabulary_size": 20_000,
    "context_size": 1000,
    "context_projection": True,
    "output_layer": "projected",
    "common_tokens": 0,
    "initializer": "paper",
    "momentum": 0.9,
    "latent_size": 100,
    "latent_hidden_size": 100,
    "variance_scale": 0.1,
    "piecewise_heights": "free",
    "kl_floor": 0.0,
    "epochs": 1000.0,  # the paper trains until patience runs out
    "schedule": "constant",
    "warmup_fraction": 0.0,
    "weight_decay": 0.0,
    "dropout": 0.0,
    "batch_dialogues": 80,
    "piece_tokens": 80,
    "batch_tokens": 80 * 80,
    "validate_every": 5000,
    "patience": 20,
    "patience_margin": 0.003,
}
_UBUNTU = {
    "embedding_size": 300,
    "encoder": "forward",
    "encoder_size": 500,
    "decoder": "lstm",
    "decoder_size": 500,
    "conditioning": "every_step",
    "learning_rate": 2e-4,
    "kl_anneal_steps": 75_000,
}
_TWITTER = {
    "embedding_size": 400,
    "encoder": "bidirectional",
    "encoder_size": 1000,
    "decoder": "gru",
    "decoder_size": 1000,
    "conditioning": "gated",
    "learning_rate": 1e-4,
    "kl_anneal_steps": 60_000,
}
_PAPER_BY_MODEL: dict[str, dict[str, Any]] = {
    "vhred": {"word_drop": 0.25},
    "vhcr": {"conversation_size": 100},
    "lm": {"decoder_size": 2000},
}
_BY_MODEL = {"vhcr": {"utterance_drop": 0.25}}  # in every preset

# Not the paper's model: its decoder can copy from the history. A floor for each dimension keeps all of z in use.
_BEST = {"attention_tokens": 80, "latent_size": 10, "free_bits": 0.335}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "best": _BEST,
    "tiny": _TINY,
    "ubuntu": _PAPER | _UBUNTU,
    "twitter": _PAPER | _TWITTER,
}


# The default preset is `Config`'s defaults, changed by the number of words in the training split. Small corpora
# need a small vocabulary above all: a token seen once or twice can only be memorised.
_SIZED_LAYERS = ("vocabulary_size", "common_tokens", "embedding_size", "encoder_size", "context_size", "decoder_size")
_SMALL_LAYERS = dict(zip(_SIZED_LAYERS, (1500, 1000, 64, 32, 64, 128), strict=True))
_LARGE_LAYERS = dict(zip(_SIZED_LAYERS, (16_000, 2000, 192, 96, 192, 384), strict=True))
# Where overfitting is the limit, these beat a GRU under a falling rate. Over two passes, averaging does not.
_MANY_PASSES = {
    "decoder": "lstm",
    "schedule": "constant",
    "learning_rate": 4e-3,
    "weight_averaging": 0.999,
    "rare_token_decay": 0.5,
}
_DEFAULT_BY_MOST_WORDS: dict[float, dict[str, Any]] = {
    60_000: _SMALL_LAYERS | {"epochs": 8.0, "dropout": 0.3, "weight_decay": 0.3, "batch_tokens": 512},
    500_000: _MANY_PASSES | {"vocabulary_size": 4000, "epochs": 5.0, "dropout": 0.15, "weight_decay": 0.15},
    1_500_000: _MANY_PASSES | {"epochs": 3.0, "dropout": 0.1, "weight_decay": 0.1},
    10_000_000: {},
    math.inf: _LARGE_LAYERS | {"epochs": 1.0, "dropout": 0.0, "batch_tokens": 4096},
}
# What the best preset changes in each of those rows. The middle one is experiments/dailydialog/vhred.flags.
_WIDER = {"decoder": "lstm", "encoder_size": 96, "decoder_size": 320}
_MOGRIFIED = _WIDER | {"mogrifier_rounds": 2, "induction": True}
_WIDEST = _MOGRIFIED | {"embedding_size": 160, "decoder_size": 448, "softmaxes": 3}
_LONG_STEPS = {"batch_tokens": 2048, "piece_tokens": 320, "learning_rate": 5e-3, "warmup_fraction": 0.033}
_CALIBRATED_AVERAGE = {"weight_averaging": 0.9995, "averaging_lag": 0.2, "calibration_temperature": 1.05}
_BEST_BY_MOST_WORDS: dict[float, dict[str, Any]] = {
    500_000: _MOGRIFIED | {"epochs": 7.0, "dropout": 0.25, "weight_decay": 0.25},
    1_500_000: _WIDEST | _LONG_STEPS | _CALIBRATED_AVERAGE | {"epochs": 8.0, "dropout": 0.27, "weight_decay": 0.15},
    10_000_000: _WIDER | {"epochs": 3.0},
    math.inf: {"decoder": "lstm"},
}
_SIZED_PRESETS = {"default": {}, "best": _BEST_BY_MOST_WORDS}
_VOCABULARY = ("tokenizer", "vocabulary_size", "pad_vocabulary")
_NOT_LAYERS = (
    "model",
    "initializer",
    "calibration_temperature",
    "dropout",
    "word_drop",
    "speaker_drop",
    "precision",
    "score_first_turn",
    "background",
)
_TRAINING_LAYERS = ("bow_weight", "bow_size", "utterance_drop")  # each brings weights that only training uses
_LENGTHS = {"steps", "epochs"}
_FEW_WORDS, _STEPS_ON_FEW_WORDS = 15_000, 300  # on fewer, eight epochs would end before learning begins


def overridden(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`settings` with `overrides` on top. One that is turned on, or a new length, takes the place of its rival."""
    replaced = set(_LENGTHS) if overrides.keys() & _LENGTHS else set()
    replaced |= {other for pair in RIVALS for one, other in (pair, pair[::-1]) if overrides.get(one)}
    return {name: value for name, value in settings.items() if name not in replaced} | overrides


def make_config(
    preset: str = "default", corpus_words: int | None = None, donor: Config | None = None, /, **overrides: Any
) -> Config:
    """The preset's config, with the given settings changed.

    The presets `default` and `best` size themselves from the words in the training split. The layers of a `donor`,
    whose weights the run starts from, take the place of the preset's.
    """
    if preset not in PRESETS:
        raise UserError(f"--preset={preset} is not allowed: it must be one of {', '.join(PRESETS)}.")
    if unknown := sorted(overrides.keys() - Config.declarations().keys()):
        raise UserError(f"There is no setting {unknown[0]!r}. `vhred train --help` lists them.")
    settings, model = PRESETS[preset], overrides.get("model", Config.model)
    if preset in ("ubuntu", "twitter"):
        settings = settings | _PAPER_BY_MODEL.get(model, {})
    elif preset in _SIZED_PRESETS and corpus_words is not None:
        settings = settings | _sized(preset, corpus_words, overrides.get("tokenizer", Config.tokenizer))
        if overrides.get("max_turn_tokens", 0) > settings.get("batch_tokens", math.inf):
            del settings["batch_tokens"]  # flags that are right together stay so on any corpus
    settings = _BY_MODEL.get(model, {}) | settings
    if donor:
        settings |= _layers_of(donor, model, preset)
    return config_of(overridden(settings, overrides))


def _layers_of(donor: Config, model: str, preset: str) -> dict[str, Any]:
    """The settings that decide which weights the donor has, and what they mean."""
    layers = [name for name in ModelConfig.declarations() if name not in _NOT_LAYERS + _TRAINING_LAYERS]
    if model == donor.model:
        layers += _TRAINING_LAYERS
    elif preset != "default":  # another model takes no other weights, so the preset that was named shapes the rest
        layers = [name for name in layers if name.startswith(("embedding", "encoder", "context", "speaker"))]
    return {name: getattr(donor, name) for name in (*_VOCABULARY, *layers) if not donor.why_unused(name)}


def config_of(settings: dict[str, Any]) -> Config:
    """A remedy that is turned on also takes the place of its rival's default."""
    turned_off = {one: type(getattr(Config, one))(0) for one, other in RIVALS if settings.get(other)}
    return Config(**turned_off | settings)


def _sized(preset: str, words: int, tokenizer: str) -> dict[str, Any]:
    row = next(most for most in _DEFAULT_BY_MOST_WORDS if words <= most)
    settings = _DEFAULT_BY_MOST_WORDS[row] | _SIZED_PRESETS[preset].get(row, {})
    if tokenizer != "subword":  # whatever whole words leave out is unknown
        settings["vocabulary_size"] = 2 * settings.get("vocabulary_size", Config.vocabulary_size)
    return overridden(settings, {"steps": _STEPS_ON_FEW_WORDS}) if words < _FEW_WORDS else settings
