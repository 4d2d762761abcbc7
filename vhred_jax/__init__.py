"""HRED and VHRED dialogue models (Serban et al. 2017) in JAX. docs/python.md shows how to use these names.

Importing the package does not import JAX: that happens when a model is first needed.
"""

from vhred_jax.api.latents import write_latents
from vhred_jax.api.measuring import compare, report, score_files, score_replies
from vhred_jax.api.run import Run, load
from vhred_jax.api.sweeping import list_runs, sweep
from vhred_jax.api.training import resume, train
from vhred_jax.config import Cluster, Config, Decoding, Reading, Scoring
from vhred_jax.errors import Interrupted, UserError
from vhred_jax.parts.slots import Parts
from vhred_jax.terminal import show_messages
from vhred_jax.version import __version__

__all__ = [
    "Cluster",
    "Config",
    "Decoding",
    "Interrupted",
    "Parts",
    "Reading",
    "Run",
    "Scoring",
    "UserError",
    "__version__",
    "compare",
    "list_runs",
    "load",
    "report",
    "resume",
    "score_files",
    "score_replies",
    "show_messages",
    "sweep",
    "train",
    "write_latents",
]
