"""The settings of the loss, the optimiser and the batches."""

import dataclasses
from functools import partial

from vhred_jax.config.model import WITH_LATENT
from vhred_jax.errors import UserError
from vhred_jax.settings import Settings, setting

_remedy = partial(setting, group="Keeping the latent in use", models=WITH_LATENT)
_training = partial(setting, group="Training")
_batches = partial(setting, group="Batches")


@dataclasses.dataclass(frozen=True)
class LossConfig(Settings):
    kl_floor: float = _remedy(4.0, "Nats per turn below which a batch's mean KL is not penalised.", at_least=0)
    free_bits: float = _remedy(0.0, "The same for each dimension on its own, in place of kl_floor.", at_least=0)
    kl_anneal_steps: int = _remedy(100, "Steps over which the KL weight rises from 0.", at_least=0)
    kl_cycles: int = _remedy(0, "Let it rise this many times instead, in the first half of each cycle.", at_least=0)
    kl_weight: float = _remedy(1.0, "What the KL weight rises to.", above=0)
    autoencoder_fraction: float = _remedy(0.0, "Share of the run before the KL weight rises.", at_least=0, below=1)
    bow_weight: float = _remedy(0.0, "Weight of the loss for telling a turn's bag of words from z.", at_least=0)


@dataclasses.dataclass(frozen=True)
class OptimizerConfig(Settings):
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
    averaging_lag: float = _training(
        0.1, "The averaged weights' mean age is at most this share of the steps so far.", above=0, at_most=0.5
    )
    weight_decay: float = _training(0.05, "Decoupled weight decay on matrices.", at_least=0)
    rare_token_decay: float = _training(
        0.0,
        "An embedding's weight decay grows as this power of its token's rank by frequency; 0 for the same on all.",
        at_least=0,
        at_most=2,
    )
    clip_norm: float = _training(1.0, "Largest global gradient norm.", above=0)


@dataclasses.dataclass(frozen=True)
class BatchConfig(Settings):
    batch_tokens: int = _batches(1024, "Most decoded tokens in a step, over all devices.", at_least=2)
    batch_dialogues: int = _batches(0, "Most dialogues in a step; 0 for as many as fit.", at_least=0)
    piece_tokens: int = _batches(
        96, "A longer dialogue is cut between turns, and goes on in the next step from its carried state.", at_least=1
    )
    max_turn_tokens: int = _batches(256, "Training shortens longer turns. Scoring never does.", at_least=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_turn_tokens > self.batch_tokens:
            raise UserError(
                f"--max_turn_tokens={self.max_turn_tokens} is more than --batch_tokens={self.batch_tokens}: "
                "a turn must fit in a batch. Lower the first or raise the second."
            )
