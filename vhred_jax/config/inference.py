"""The settings of scoring and decoding."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from vhred_jax.errors import UserError
from vhred_jax.settings import SEED_LIMIT, Settings, setting

VECTORS_HELP = "A GloVe or word2vec file for the embedding metrics. By default, vectors fitted on the training text."
_scoring = partial(setting, group="Scoring")


@dataclasses.dataclass(frozen=True)
class Scoring(Settings):
    """How held-out dialogues are scored."""

    importance_samples: int = _scoring(
        100, "Draws of z per turn. Time grows in proportion.", at_least=1, at_most=100_000
    )
    last_turn_only: bool = _scoring(False, "Score each dialogue's last turn, instead of every turn but its first.")
    reply_metrics: bool = _scoring(True, "Also generate replies, and measure them.")
    vectors: str = _scoring("", VECTORS_HELP)
    seed: int = _scoring(0, "Decides the draws of z and the sampled replies.", at_least=0, below=SEED_LIMIT)


_decoding = partial(setting, group="Decoding")
GIVEN_REPLIES = {"prior": 0, "mean": 0, "posterior": 1, "interpolate": 2}
_MOST_REPLIES = 100_000  # to one context
_DEPENDENT_DECODING = (  # a setting, and the choices under which it has an effect
    ("temperature", "method", ("sample",)),
    ("top_k", "method", ("sample",)),
    ("top_p", "method", ("sample",)),
    ("beam_width", "method", ("beam",)),
    ("latent_temperature", "latent", ("prior", "posterior")),
)


@dataclasses.dataclass(frozen=True)
class Decoding(Settings):
    """How replies are generated."""

    method: str = _decoding(
        "sample", "How tokens are chosen. z is drawn first, whichever it is.", choices=("sample", "greedy", "beam")
    )
    samples: int = _decoding(1, "Replies per context, each with its own z.", at_least=1, at_most=_MOST_REPLIES)
    temperature: float = _decoding(1.0, "Divides the logits when sampling.", above=0)
    top_k: int = _decoding(0, "Sample among this many likeliest tokens; 0 for all.", at_least=0, below=2**31)
    top_p: float = _decoding(1.0, "Sample among the fewest tokens that hold this much probability.", above=0, at_most=1)
    beam_width: int = _decoding(5, "Hypotheses that beam search keeps.", at_least=1, at_most=2000)
    min_length: int = _decoding(2, "Fewest tokens in a reply.", at_least=0)
    max_length: int = _decoding(100, "Most tokens in a reply.", at_least=1, at_most=10_000)
    no_repeat_ngram: int = _decoding(0, "No run of this many tokens occurs twice in a reply.", at_least=0, at_most=20)
    allow_unknown: bool = _decoding(False, "Let replies contain the unknown token.")
    latent: str = _decoding(
        "prior",
        "Where z comes from. mean: the prior's mean. posterior: the posterior given the input's last turn, which is "
        "then no part of the context. interpolate: --samples even steps between the posterior means of its last two.",
        choices=tuple(GIVEN_REPLIES),
    )
    latent_temperature: float = _decoding(1.0, "Multiplies z's distance from its mean.", at_least=0, at_most=1000)
    turns: int = _decoding(1, "Turns by which each reply continues the dialogue.", at_least=1, at_most=1000)
    seed: int = _decoding(0, "Decides the draws of z and the sampled replies.", at_least=0, below=SEED_LIMIT)
    speaker: str = _decoding("", "Who replies, in a run with --speakers. By default, whoever is next in the input.")
    label: str | Sequence[str] | Mapping[str, str] = _decoding(
        (),
        "The reply's labels in a run with --labels, such as act:question,emotion:none. Others are predicted and drawn.",
    )
    label_strength: float = _decoding(
        1.0, "Multiplies a given label's distance from the mean of its values.", at_least=0, at_most=100
    )
    candidates: int = _decoding(
        1, "Write this many for each reply, and keep the best by mutual information.", at_least=1, at_most=1000
    )
    mmi_weight: float = _decoding(
        0.5, "Candidates are ranked by log p(reply | context) less this times log p(reply), per token.", at_least=0
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", _label_pairs(self.label))
        super().__post_init__()
        if self.min_length > self.max_length:
            raise UserError(f"--min_length={self.min_length} is more than --max_length={self.max_length}.")
        for name, choice, meaningful in _DEPENDENT_DECODING:
            if (value := getattr(self, name)) != getattr(Decoding, name) and getattr(self, choice) not in meaningful:
                raise UserError(f"--{name}={value:g} has no meaning with --{choice}={getattr(self, choice)}: drop one.")
        if self.latent == "interpolate" and self.samples < 2:
            raise UserError("--latent=interpolate needs --samples, the number of points on the way: give 2 or more.")
        if self.candidates > 1 and (self.turns > 1 or self.latent == "interpolate"):
            raise UserError("--candidates ranks single replies: drop it, or --turns and --latent=interpolate.")
        if self.samples * self.candidates > _MOST_REPLIES:
            raise UserError(f"--samples times --candidates must be at most {_MOST_REPLIES:,}.")
        if self.candidates == 1 and self.mmi_weight != Decoding.mmi_weight:
            raise UserError(f"--mmi_weight={self.mmi_weight:g} has no meaning without --candidates: give 2 or more.")
        if not all(name and value for name, value in self.labels.items()):
            raise UserError(f"--label={','.join(self.label)} is not allowed: it must be like act:question.")
        if len(self.labels) < len(self.label):
            raise UserError(f"--label={','.join(self.label)} gives one label twice.")

    @property
    def labels(self) -> dict[str, str]:
        """`label` as a value for each name."""
        return {name.strip(): value.strip() for name, _, value in (each.partition(":") for each in self.label)}

    @property
    def given_replies(self) -> int:
        """How many of an input dialogue's last turns are replies to take z from, and not context."""
        return GIVEN_REPLIES[self.latent]

    def summary(self) -> str:
        """The method, and each setting that is not at its default."""
        changed = {name: value for name, value in vars(self).items() if value != getattr(Decoding, name)}
        changed |= {"label": ",".join(self.label)} if self.label else {}
        return ", ".join(f"{name}={value}" for name, value in ({"method": self.method} | changed).items())

    def require_one_reply_to_a_context(self, purpose: str) -> None:
        if self.given_replies or self.turns > 1:
            flag = f"--latent={self.latent}" if self.given_replies else f"--turns={self.turns}"
            raise UserError(f"{flag} is for `vhred generate`: {purpose} writes one turn from the context alone.")


# For replies that people read: the model's own distribution rambles.
CHAT_DEFAULTS = {"temperature": 0.5, "top_p": 0.9, "no_repeat_ngram": 3}


def chat_decoding(**settings: Any) -> Decoding:
    """`Decoding(**settings)`, with those of `CHAT_DEFAULTS` that its method uses."""
    method = settings.get("method", Decoding.method)
    unused = {name for name, choice, methods in _DEPENDENT_DECODING if choice == "method" and method not in methods}
    defaults: dict[str, Any] = {name: value for name, value in CHAT_DEFAULTS.items() if name not in unused}
    return Decoding(**defaults | settings)


def _label_pairs(given: object) -> object:
    """As a tuple of "name:value". A comma that no name follows is part of a value."""
    if isinstance(given, Mapping):
        given = [f"{name}:{value}" for name, value in given.items()]
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, Sequence):
        return given  # for the check of its type
    return tuple(pair.strip() for text in texts for pair in re.split(r",(?=[^,:]*:)", str(text)) if pair.strip())
