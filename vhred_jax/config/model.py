"""The settings of the model. A trained model keeps every one of them wherever it is used."""

import dataclasses
from functools import partial

from vhred_jax.errors import UserError
from vhred_jax.settings import Settings, setting

WITH_LATENT = ("vhred", "vhcr")
HIERARCHICAL = (*WITH_LATENT, "hred")
_MOST_LAYERS = 8
_WIDEST = 1_000_000
_model = partial(setting, group="Model")
_hierarchy = partial(setting, group="Model", models=HIERARCHICAL)
_latent = partial(setting, group="Latent", models=WITH_LATENT)
_remedy = partial(setting, group="Keeping the latent in use", models=WITH_LATENT)
_training = partial(setting, group="Training")
_devices = partial(setting, group="Devices")


@dataclasses.dataclass(frozen=True)
class ModelConfig(Settings):
    model: str = _model(
        "vhred",
        "vhcr has one more latent, for the whole conversation; hred has none; lm has no encoder or context.",
        choices=(*HIERARCHICAL, "lm"),
    )
    embedding_size: int = _model(128, "Width of token embeddings.", at_least=1, at_most=_WIDEST)
    encoder: str = _hierarchy("bidirectional", "Directions of the turn encoder.", choices=("forward", "bidirectional"))
    encoder_size: int = _hierarchy(64, "Width of the encoder GRU, per direction.", at_least=1, at_most=_WIDEST)
    encoder_layers: int = _hierarchy(1, "Stacked layers in the encoder.", at_least=1, at_most=_MOST_LAYERS)
    context_size: int = _hierarchy(128, "Width of the context GRU.", at_least=1, at_most=_WIDEST)
    context_layers: int = _hierarchy(1, "Stacked layers in the context GRU.", at_least=1, at_most=_MOST_LAYERS)
    context_projection: bool = _hierarchy(False, "Put a tanh layer between the encoder and the context GRU.")
    decoder: str = _model("gru", "The decoder's cell.", choices=("gru", "lstm"))
    decoder_size: int = _model(256, "Width of the decoder.", at_least=1, at_most=_WIDEST)
    decoder_layers: int = _model(1, "Stacked layers in the decoder.", at_least=1, at_most=_MOST_LAYERS)
    mogrifier_rounds: int = _model(
        0, "Times that the decoder's state and input gate each other in turn before a step.", at_least=0, at_most=8
    )
    attention_tokens: int = _hierarchy(
        0, "The decoder attends to this many of the history's last tokens, and can copy them.", at_least=0, at_most=1024
    )
    induction: bool = _hierarchy(False, "Attention also seeks what followed the token just written, in the history.")
    speakers: int = _hierarchy(
        0, "Learn an embedding for this many speakers, those with the most turns.", at_least=0, at_most=1_000_000
    )
    speaker_size: int = _hierarchy(32, "Width of speaker embeddings.", at_least=1, at_most=_WIDEST)
    background: bool = _hierarchy(True, "Read a dialogue's persona or document before it, where the corpus has them.")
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
    softmaxes: int = _model(
        1,
        "Mix this many softmaxes, with weights from the decoder's state. Within the class of rare tokens, one serves.",
        at_least=1,
        at_most=16,
    )
    calibration_temperature: float = _model(
        1.0,
        "Outside training, the softmax's logits are divided by this. A little over 1 suits a model that overfits.",
        at_least=0.5,
        at_most=2,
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
        choices=("gaussian", "hybrid", "mixture", "piecewise"),
    )
    latent_size: int = _latent(16, "Dimensions of z.", at_least=1, at_most=_WIDEST)
    latent_hidden_size: int = _latent(
        128, "Width of the hidden layers of prior and posterior.", at_least=1, at_most=_WIDEST
    )
    variance_scale: float = _latent(1.0, "Factor on the softplus that gives the variance.", above=0)
    latent_pieces: int = _latent(3, "Pieces in each piecewise-constant dimension.", at_least=2, at_most=100)
    piecewise_heights: str = _latent(
        "bounded",
        "free: exponentials, as published. bounded: the prior stays nearly flat, which keeps z in use at high rates.",
        choices=("bounded", "free"),
    )
    prior_components: int = _latent(3, "Gaussians in a mixture prior.", at_least=2, at_most=100)
    pooled_posterior: bool = _latent(False, "The posterior reads the maximum of the encoder's states, not the last.")
    conversation_size: int = _latent(
        16, "Dimensions of the conversation's latent.", at_least=1, at_most=_WIDEST, models=("vhcr",)
    )
    bow_size: int = _remedy(
        400, "Width of the hidden layer that predicts the bag of words.", at_least=1, at_most=_WIDEST
    )

    dropout: float = _training(0.05, "Rate on embeddings and decoder outputs, one mask per turn.", at_least=0, below=1)
    word_drop: float = _training(0.0, "Chance that a decoder input becomes the unknown token.", at_least=0, below=1)
    utterance_drop: float = _training(
        0.0,
        "Chance that the context GRU reads a learned vector in place of a turn. Presets give vhcr 0.25.",
        at_least=0,
        below=1,
        models=HIERARCHICAL,
    )
    speaker_drop: float = _training(
        0.1, "Chance that a turn's speaker counts as unknown.", at_least=0, below=1, models=HIERARCHICAL
    )
    score_first_turn: bool = _training(True, "Also learn each dialogue's first turn, as the paper does.")
    precision: str = _devices(
        "float32",
        "Of matrix products in training. tf32 keeps 10 bits of each factor on NVIDIA GPUs, and is float32 on CPUs.",
        choices=("float32", "tf32", "bfloat16"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model == "vhcr" and not self.score_first_turn:
            raise UserError("--model=vhcr gives probabilities to whole dialogues only: drop --noscore_first_turn.")
        if self.has_latent and self.latent_family == "hybrid" and self.latent_size < 2:
            raise UserError(
                "--latent_family=hybrid needs a --latent_size of 2 or more, for its two kinds of dimension."
            )

    @property
    def has_context(self) -> bool:
        return self.model in HIERARCHICAL

    @property
    def has_latent(self) -> bool:
        return self.model in WITH_LATENT

    @property
    def has_conversation_latent(self) -> bool:
        return self.model == "vhcr"

    @property
    def has_speakers(self) -> bool:
        return self.has_context and self.speakers > 0

    @property
    def reads_background(self) -> bool:
        """It is the text of the opening turn, which only a model that writes first turns has."""
        return self.background and self.has_context and self.score_first_turn

    @property
    def attended_tokens(self) -> int:
        """`attention_tokens`, or none for a model without a history to attend to."""
        return self.attention_tokens if self.has_context else 0

    @property
    def decodes_first_turn(self) -> bool:
        """The language model has no other way to read a first turn, even one that it is not scored on."""
        return self.score_first_turn or not self.has_context
