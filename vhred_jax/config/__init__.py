"""Every setting of training, evaluation and generation, declared once. Flags and help are derived from them."""

from vhred_jax.config.cluster import Cluster
from vhred_jax.config.inference import VECTORS_HELP, Decoding, Scoring
from vhred_jax.config.model import ModelConfig
from vhred_jax.config.parts import NewParts, PartFiles
from vhred_jax.config.reading import Reading
from vhred_jax.config.run import (
    BUILT_IN_CORPUS,
    DEFAULT_EPOCHS,
    RIVALS,
    SOURCE_HELP,
    SPLITS,
    TUNED_FOR_HELP,
    TUNINGS,
    Config,
)
from vhred_jax.config.training import BatchConfig, LossConfig, OptimizerConfig

__all__ = [
    "BUILT_IN_CORPUS",
    "DEFAULT_EPOCHS",
    "RIVALS",
    "SOURCE_HELP",
    "SPLITS",
    "TUNED_FOR_HELP",
    "TUNINGS",
    "VECTORS_HELP",
    "BatchConfig",
    "Cluster",
    "Config",
    "Decoding",
    "LossConfig",
    "ModelConfig",
    "NewParts",
    "OptimizerConfig",
    "PartFiles",
    "Reading",
    "Scoring",
]
