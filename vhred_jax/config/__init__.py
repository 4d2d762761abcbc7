"""Every setting of training, evaluation and generation, declared once. Flags and help are derived from them."""

from vhred_jax.config.cluster import Cluster
from vhred_jax.config.inference import VECTORS_HELP, Decoding, Scoring
from vhred_jax.config.reading import Reading
from vhred_jax.config.run import BUILT_IN_CORPUS, DEFAULT_EPOCHS, RIVALS, SOURCE_HELP, SPLITS, Config

__all__ = [
    "BUILT_IN_CORPUS",
    "DEFAULT_EPOCHS",
    "RIVALS",
    "SOURCE_HELP",
    "SPLITS",
    "VECTORS_HELP",
    "Cluster",
    "Config",
    "Decoding",
    "Reading",
    "Scoring",
]
