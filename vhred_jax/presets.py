"""Named starting points for a `Config`."""

import math
from typing import Any

from vhred_jax.config import Config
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
_PAPER_BY_MODEL: dict[str, dict[str, Any]] = {"vhred": {"word_drop": 0.25}, "lm": {"decoder_size": 2000}}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "tiny": _TINY,
    "ubuntu": _PAPER | _UBUNTU,
    "twitter": _PAPER | _TWITTER,
}


_SIZED_LAYERS = ("vocabulary_size", "common_tokens", "embedding_size", "encoder_size", "context_size", "decoder_size")
_DEFAULT_BY_WORDS: list[tuple[float, dict[str, Any]]] = [(math.inf, {})]


def overridden(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`settings` with `overrides` on top. A new length replaces the old one, in whichever unit that was."""
    replaced = {"steps", "epochs"} if {"steps", "epochs"} & overrides.keys() else set()
    return {name: value for name, value in settings.items() if name not in replaced} | overrides


def make_config(
    preset: str = "default", corpus_words: int | None = None, donor: Config | None = None, /, **overrides: Any
) -> Config:
    """The preset's config, with the given settings changed.

    The default preset sizes itself from the words in the training split, but takes its layers from a `donor`
    whose weights it starts from.
    """
    if preset not in PRESETS:
        raise UserError(f"--preset={preset} is not allowed: it must be one of {', '.join(PRESETS)}.")
    if unknown := sorted(overrides.keys() - Config.declarations().keys()):
        raise UserError(f"There is no setting {unknown[0]!r}. `vhred train --help` lists them.")
    settings = PRESETS[preset]
    if preset in ("ubuntu", "twitter"):
        settings = settings | _PAPER_BY_MODEL.get(overrides.get("model", Config.model), {})
    elif preset == "default" and corpus_words is not None:
        settings = next(each for most, each in _DEFAULT_BY_WORDS if corpus_words <= most)
        settings = settings | {name: getattr(donor, name) for name in _SIZED_LAYERS if donor}
    return Config(**overridden(settings, overrides))
