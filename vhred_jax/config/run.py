"""All the settings of a training run, side by side. The `default` preset adapts their defaults to a corpus."""

import dataclasses
from functools import partial
from typing import TypeVar

from vhred_jax.config.model import ModelConfig
from vhred_jax.config.reading import Reading
from vhred_jax.config.training import BatchConfig, LossConfig, OptimizerConfig
from vhred_jax.errors import UserError
from vhred_jax.settings import SEED_LIMIT, Settings, setting

S = TypeVar("S", bound=Settings)

TUNINGS = ("auto", "cpu", "accelerator")
TUNED_FOR_HELP = "How work is laid out: by default to suit the device. It changes results only by rounding."
BUILT_IN_CORPUS = "chitchat"
SOURCE_HELP = f"A file, folder or zip of dialogues, tfds:NAME, or the built-in `{BUILT_IN_CORPUS}`."
SPLITS = ("train", "validation", "test")
DEFAULT_EPOCHS = 2

# Each pair does one job in two ways, and zero turns either off.
RIVALS = {
    ("steps", "epochs"): "set the run's length",
    ("kl_floor", "free_bits"): "say how much KL is free",
    ("kl_anneal_steps", "kl_cycles"): "say how the KL weight rises",
}

_data = partial(setting, group="Data")
_training = partial(setting, group="Training")
_monitoring = partial(setting, group="Validation, logs and checkpoints")
_devices = partial(setting, group="Devices")


@dataclasses.dataclass(frozen=True)
class DataConfig(Reading):
    data: str = _data(BUILT_IN_CORPUS, SOURCE_HELP, defines_run=False)
    tokenizer: str = _data("subword", "How text becomes tokens.", choices=("subword", "word", "whitespace"))
    vocabulary_size: int = _data(8000, "Most token types, with the unknown and end tokens.", at_least=3, below=2**31)
    pad_vocabulary: bool = _data(False, "Keep the softmax at vocabulary_size where the corpus has fewer types.")


@dataclasses.dataclass(frozen=True)
class Config(BatchConfig, OptimizerConfig, LossConfig, ModelConfig, DataConfig):
    """All that decides a training run. Each part of the code is given `only` its own settings."""

    seed: int = _training(0, "Decides initial weights, data order and all noise.", at_least=0, below=SEED_LIMIT)
    steps: int = _training(0, "Length of the run in updates; 0 if unset.", at_least=0, below=2**31)
    epochs: float = _training(
        0.0,
        f"Length of the run in passes over the data; 0 if unset. With neither, {DEFAULT_EPOCHS}.",
        at_least=0,
    )
    init_from: str = _training("", "Start from the best weights and the tokeniser of this run folder.")
    vectors: str = _training("", "Start the embeddings from this GloVe or word2vec file.")

    validate_every: int = _monitoring(0, "Steps between validations; 0 for one to four an epoch.", at_least=0)
    patience: int = _monitoring(4, "Validations without a new best that are tolerated before stopping.", at_least=0)
    patience_margin: float = _monitoring(
        0.0, "If set, only validations worse than the previous one by this share use up patience.", at_least=0
    )
    log_every: int = _monitoring(50, "Steps between lines of metrics.jsonl.", at_least=1, defines_run=False)
    checkpoint_every: int = _monitoring(
        500, "Steps between checkpoints. Each new best is saved too.", at_least=1, defines_run=False
    )

    accumulate: int = _devices(
        1,
        "Work through each batch in this many parts: the same update in less memory.",
        at_least=1,
        at_most=1024,
        defines_run=False,
    )
    deterministic: bool = _devices(True, "On GPUs, use only kernels that repeat bit for bit.", defines_run=False)
    tuned_for: str = _devices("auto", TUNED_FOR_HELP, choices=TUNINGS, defines_run=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for (one, other), job in RIVALS.items():
            if (first := getattr(self, one)) and (second := getattr(self, other)):
                raise UserError(f"--{one}={first:g} and --{other}={second:g} both {job}: give one, and the other as 0.")
        if self.has_latent and self.latent_family == "mixture" and self.free_bits:
            raise UserError(
                "--free_bits needs a KL for each dimension, and --latent_family=mixture has none: use --kl_floor."
            )
        if self.has_latent and self.kl_cycles and self.autoencoder_fraction:
            raise UserError("--kl_cycles begins every cycle as an autoencoder: drop it or --autoencoder_fraction.")
        if self.vectors and self.init_from:
            raise UserError("--vectors and --init_from both set the first embeddings: give one.")

    @property
    def has_labels(self) -> bool:
        return self.has_context and bool(self.label_names)

    @property
    def extras_read(self) -> tuple[bool, bool, bool]:
        """Whether the model reads a corpus's speakers, its labels and its background."""
        return self.has_speakers, self.has_labels, self.reads_background

    def only(self, kind: type[S]) -> S:
        """The settings of one of the classes that this one joins, such as `ModelConfig`."""
        return kind(**{name: getattr(self, name) for name in kind.declarations()})

    def why_unused(self, name: str) -> str | None:
        """The choice under which this setting changes nothing, as a flag."""
        if name not in self.declarations():
            return None
        if (models := self.declarations()[name].models) and self.model not in models:
            return f"--model={self.model}"
        needs = {
            "latent_pieces": ("latent_family", self.latent_family not in ("gaussian", "mixture")),
            "piecewise_heights": ("latent_family", self.latent_family not in ("gaussian", "mixture")),
            "prior_components": ("latent_family", self.latent_family not in ("gaussian", "piecewise", "hybrid")),
            "variance_scale": ("latent_family", self.latent_family != "piecewise" or self.model == "vhcr"),
            "induction": ("attention_tokens", self.attention_tokens > 0),
            "rare_token_decay": ("weight_decay", self.weight_decay > 0),
            "averaging_lag": ("weight_averaging", self.weight_averaging > 0),
            "bow_size": ("bow_weight", self.bow_weight > 0),
            "labels": ("model", self.has_context),
            "background": ("score_first_turn", self.score_first_turn),
            "speaker_size": ("speakers", self.speakers > 0),
            "speaker_drop": ("speakers", self.speakers > 0),
        }
        choice, is_used = needs.get(name, ("", True))
        return None if is_used else f"--{choice}={getattr(self, choice)}"
