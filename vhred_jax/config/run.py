"""Every setting of training, evaluation and generation. The `default` preset adapts the defaults to a corpus."""

import dataclasses
from functools import partial

from vhred_jax.config.reading import Reading
from vhred_jax.errors import UserError
from vhred_jax.model.families import FAMILY_NAMES
from vhred_jax.settings import SEED_LIMIT, setting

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

_WITH_LATENT = ("vhred", "vhcr")
_HIERARCHICAL = (*_WITH_LATENT, "hred")
_MOST_LAYERS = 8
_data = partial(setting, group="Data")
_model = partial(setting, group="Model")
_hierarchy = partial(setting, group="Model", models=_HIERARCHICAL)
_latent = partial(setting, group="Latent", models=_WITH_LATENT)
_remedy = partial(setting, group="Keeping the latent in use", models=_WITH_LATENT)
_training = partial(setting, group="Training")
_batches = partial(setting, group="Batches")
_monitoring = partial(setting, group="Validation, logs and checkpoints")
_devices = partial(setting, group="Devices")


@dataclasses.dataclass(frozen=True)
class Config(Reading):
    """All that decides a training run."""

    data: str = _data(BUILT_IN_CORPUS, SOURCE_HELP, defines_run=False)
    tokenizer: str = _data("subword", "How text becomes tokens.", choices=("subword", "word", "whitespace"))
    vocabulary_size: int = _data(8000, "Most token types, with the unknown and end tokens.", at_least=3)
    pad_vocabulary: bool = _data(False, "Keep the softmax at vocabulary_size where the corpus has fewer types.")

    model: str = _model(
        "vhred",
        "vhcr has one more latent, for the whole conversation; hred has none; lm has no encoder or context.",
        choices=(*_HIERARCHICAL, "lm"),
    )
    embedding_size: int = _model(128, "Width of token embeddings.", at_least=1)
    encoder: str = _hierarchy("bidirectional", "Directions of the turn encoder.", choices=("forward", "bidirectional"))
    encoder_size: int = _hierarchy(64, "Width of the encoder GRU, per direction.", at_least=1)
    encoder_layers: int = _hierarchy(1, "Stacked layers in the encoder.", at_least=1, at_most=_MOST_LAYERS)
    context_size: int = _hierarchy(128, "Width of the context GRU.", at_least=1)
    context_layers: int = _hierarchy(1, "Stacked layers in the context GRU.", at_least=1, at_most=_MOST_LAYERS)
    context_projection: bool = _hierarchy(False, "Put a tanh layer between the encoder and the context GRU.")
    decoder: str = _model("gru", "The decoder's cell.", choices=("gru", "lstm"))
    decoder_size: int = _model(256, "Width of the decoder.", at_least=1)
    decoder_layers: int = _model(1, "Stacked layers in the decoder.", at_least=1, at_most=_MOST_LAYERS)
    attention_tokens: int = _hierarchy(
        0, "The decoder attends to this many of the history's last tokens, and can copy them.", at_least=0, at_most=1024
    )
    speakers: int = _hierarchy(
        0, "Learn an embedding for this many speakers, those with the most turns.", at_least=0, at_most=1_000_000
    )
    speaker_size: int = _hierarchy(32, "Width of speaker embeddings.", at_least=1)
    conditioning: str = _hierarchy(
        "every_step",
        "How context and z reach the decoder: its initial state only, also every step, or through a learned gate.",
        choices=("initial_state", "every_step", "gated"),
    )
    output_layer: str = _model(
        "tied",
        "direct: softmax on the decoder state. projected: through a layer of embedding width that also sees the "
        "input and context. tied: the same, with the embeddings as softmax weights.",
        choices=("direct", "projected", "tied"),
    )
    common_tokens: int = _model(
        1000,
        "The softmax chooses among this many commonest tokens and a class for the rest, and only then within that "
        "class: exact, and faster. 0 for one softmax over all tokens.",
        at_least=0,
    )
    initializer: str = _model(
        "counted",
        "scaled: by fan-in, with output biases at the unigram log-probabilities. counted: the same, with embeddings "
        "from which tokens neighbour which in the training text. paper: standard deviation 0.01.",
        choices=("counted", "scaled", "paper"),
    )

    latent_family: str = _latent(
        "gaussian",
        "The distribution of z. hybrid is half Gaussian and half piecewise constant. mixture is a prior of several "
        "Gaussians, with a Gaussian posterior.",
        choices=FAMILY_NAMES,
    )
    latent_size: int = _latent(16, "Dimensions of z.", at_least=1)
    latent_hidden_size: int = _latent(128, "Width of the hidden layers of prior and posterior.", at_least=1)
    variance_scale: float = _latent(1.0, "Factor on the softplus that gives the variance.", above=0)
    latent_pieces: int = _latent(3, "Pieces in each piecewise-constant dimension.", at_least=2, at_most=100)
    piecewise_heights: str = _latent(
        "bounded",
        "free: exponentials, as published. bounded: the prior stays nearly flat, which keeps z in use at high rates.",
        choices=("bounded", "free"),
    )
    prior_components: int = _latent(3, "Gaussians in a mixture prior.", at_least=2, at_most=100)
    pooled_posterior: bool = _latent(False, "The posterior reads the maximum of the encoder's states, not the last.")
    conversation_size: int = _latent(16, "Dimensions of the conversation's latent.", at_least=1, models=("vhcr",))

    kl_floor: float = _remedy(4.0, "Nats per turn below which a batch's mean KL is not penalised.", at_least=0)
    free_bits: float = _remedy(0.0, "The same for each dimension on its own, in place of kl_floor.", at_least=0)
    kl_anneal_steps: int = _remedy(100, "Steps over which the KL weight rises from 0.", at_least=0)
    kl_cycles: int = _remedy(0, "Let it rise this many times instead, in the first half of each cycle.", at_least=0)
    kl_weight: float = _remedy(1.0, "What the KL weight rises to.", above=0)
    autoencoder_fraction: float = _remedy(0.0, "Share of the run before the KL weight rises.", at_least=0, below=1)
    bow_weight: float = _remedy(0.0, "Weight of the loss for telling a turn's bag of words from z.", at_least=0)
    bow_size: int = _remedy(400, "Width of the hidden layer that predicts the bag of words.", at_least=1)

    seed: int = _training(0, "Decides initial weights, data order and all noise.", at_least=0, below=SEED_LIMIT)
    steps: int = _training(0, "Length of the run in updates; 0 if unset.", at_least=0, below=2**31)
    epochs: float = _training(
        0.0,
        f"Length of the run in passes over the data; 0 if unset. With neither, {DEFAULT_EPOCHS}.",
        at_least=0,
    )
    init_from: str = _training("", "Start from the best weights and the tokeniser of this run folder.")
    vectors: str = _training("", "Start the embeddings from this GloVe or word2vec file.")
    learning_rate: float = _training(1e-2, "Adam's peak rate.", above=0)
    momentum: float = _training(0.85, "Adam's first decay rate.", at_least=0, below=1)
    schedule: str = _training(
        "linear", "The rate after warm-up: falling to zero, or flat.", choices=("linear", "constant")
    )
    warmup_fraction: float = _training(0.02, "Share of the run over which the rate rises.", at_least=0, below=1)
    weight_averaging: float = _training(
        0.0,
        "Validate and keep a moving average of the weights, which decays by this factor a step; 0 for none.",
        at_least=0,
        below=1,
    )
    weight_decay: float = _training(0.05, "Decoupled weight decay on matrices.", at_least=0)
    clip_norm: float = _training(1.0, "Largest global gradient norm.", above=0)
    dropout: float = _training(0.05, "Rate on embeddings and decoder outputs, one mask per turn.", at_least=0, below=1)
    word_drop: float = _training(0.0, "Chance that a decoder input becomes the unknown token.", at_least=0, below=1)
    utterance_drop: float = _training(
        0.0,
        "Chance that the context GRU reads a learned vector in place of a turn. Presets give vhcr 0.25.",
        at_least=0,
        below=1,
        models=_HIERARCHICAL,
    )
    speaker_drop: float = _training(
        0.1, "Chance that a turn's speaker counts as unknown.", at_least=0, below=1, models=_HIERARCHICAL
    )
    score_first_turn: bool = _training(True, "Also learn each dialogue's first turn, as the paper does.")

    batch_tokens: int = _batches(1024, "Most decoded tokens in a step, over all devices.", at_least=2)
    batch_dialogues: int = _batches(0, "Most dialogues in a step; 0 for as many as fit.", at_least=0)
    piece_tokens: int = _batches(
        96, "A longer dialogue is cut between turns, and goes on in the next step from its carried state.", at_least=1
    )
    max_turn_tokens: int = _batches(256, "Training shortens longer turns. Scoring never does.", at_least=2)

    validate_every: int = _monitoring(0, "Steps between validations; 0 for one to four an epoch.", at_least=0)
    patience: int = _monitoring(4, "Validations without a new best that are tolerated before stopping.", at_least=0)
    patience_margin: float = _monitoring(
        0.0, "If set, only validations worse than the previous one by this share use up patience.", at_least=0
    )
    log_every: int = _monitoring(50, "Steps between lines of metrics.jsonl.", at_least=1, defines_run=False)
    checkpoint_every: int = _monitoring(
        500, "Steps between checkpoints. Each new best is saved too.", at_least=1, defines_run=False
    )

    precision: str = _devices("float32", "Type of matrix products in training.", choices=("float32", "bfloat16"))
    accumulate: int = _devices(
        1,
        "Work through each batch in this many parts: the same update in less memory.",
        at_least=1,
        at_most=1024,
        defines_run=False,
    )
    deterministic: bool = _devices(True, "On GPUs, use only kernels that repeat bit for bit.", defines_run=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for (one, other), job in RIVALS.items():
            if (first := getattr(self, one)) and (second := getattr(self, other)):
                raise UserError(f"--{one}={first:g} and --{other}={second:g} both {job}: give one, and the other as 0.")
        if clash := self.has_latent and self._latent_clash():
            raise UserError(clash)
        if self.vectors and self.init_from:
            raise UserError("--vectors and --init_from both set the first embeddings: give one.")
        if self.max_turn_tokens > self.batch_tokens:
            raise UserError(
                f"--max_turn_tokens={self.max_turn_tokens} is more than --batch_tokens={self.batch_tokens}: "
                "a turn must fit in a batch. Lower the first or raise the second."
            )

    def _latent_clash(self) -> str | None:
        if self.model == "vhcr" and not self.score_first_turn:
            return "--model=vhcr gives probabilities to whole dialogues only: drop --noscore_first_turn."
        if self.latent_family == "mixture" and self.free_bits:
            return "--free_bits needs a KL for each dimension, and --latent_family=mixture has none: use --kl_floor."
        if self.latent_family == "hybrid" and self.latent_size < 2:
            return "--latent_family=hybrid needs a --latent_size of 2 or more, for its two kinds of dimension."
        if self.kl_cycles and self.autoencoder_fraction:
            return "--kl_cycles begins every cycle as an autoencoder: drop it or --autoencoder_fraction."
        return None

    def why_unused(self, name: str) -> str | None:
        """The choice under which this setting changes nothing, as a flag."""
        if (models := self.declarations()[name].models) and self.model not in models:
            return f"--model={self.model}"
        needs = {
            "latent_pieces": ("latent_family", self.latent_family not in ("gaussian", "mixture")),
            "piecewise_heights": ("latent_family", self.latent_family not in ("gaussian", "mixture")),
            "prior_components": ("latent_family", self.latent_family not in ("gaussian", "piecewise", "hybrid")),
            "variance_scale": ("latent_family", self.latent_family != "piecewise" or self.model == "vhcr"),
            "bow_size": ("bow_weight", self.bow_weight > 0),
            "speaker_size": ("speakers", self.speakers > 0),
            "speaker_drop": ("speakers", self.speakers > 0),
        }
        choice, is_used = needs.get(name, ("", True))
        return None if is_used else f"--{choice}={getattr(self, choice)}"

    def architecture(self) -> "Config":
        """Only what trained weights need in order to run. All else, the precision too, is at its default."""
        names = [name for name, each in self.declarations().items() if each.group in ("Model", "Latent")]
        return Config(**{name: getattr(self, name) for name in [*names, "score_first_turn"] if name != "initializer"})

    @property
    def has_context(self) -> bool:
        return self.model in _HIERARCHICAL

    @property
    def has_latent(self) -> bool:
        return self.model in _WITH_LATENT

    @property
    def has_conversation_latent(self) -> bool:
        return self.model == "vhcr"

    @property
    def window(self) -> int:
        """How many of the history's tokens the decoder attends to."""
        return self.attention_tokens * self.has_context

    @property
    def has_speakers(self) -> bool:
        return self.has_context and self.speakers > 0

    @property
    def context_state_size(self) -> int:
        """Every layer of the context GRU, then the conversation's latent."""
        return self.context_layers * self.context_size + self.conversation_size * self.has_conversation_latent

    @property
    def decodes_first_turn(self) -> bool:
        """The language model has no other way to read a first turn, even one that it is not scored on."""
        return self.score_first_turn or not self.has_context
