"""The Flax Linen modules. `dialogue.py` has the forward pass; `vhred_jax/arrays.py` names the axes."""

from vhred_jax.model.build import build_model
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.families.gaussian import Gaussian
from vhred_jax.model.terms import Terms

__all__ = ["Distribution", "Gaussian", "Terms", "build_model"]
