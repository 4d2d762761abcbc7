"""Choosing the latents of the replies to be written, as `Decoding.latent` says."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vhred_jax.config import Decoding
from vhred_jax.model.dialogue import Situation
from vhred_jax.model.latent import Distribution
from vhred_jax.objective.noise import Purpose
from vhred_jax.runs.trained import TrainedModel


@dataclasses.dataclass(frozen=True)
class LatentChoice:
    trained: TrainedModel
    decoding: Decoding
    identity: np.ndarray  # [rows, 4] as in `Requests`

    def g(self, posterior: Distribution) -> np.ndarray:
        """VHCR's, given the context. Where z is taken from a reply, it is the mean."""
        if self.decoding.latent != "prior":
            return np.asarray(posterior.mean)
        identity = np.c_[self.identity, np.full(len(self.identity), Purpose.CONVERSATION)]
        return self._drawn(posterior, np.asarray(posterior.mean), identity)

    def z(self, situation: Situation, given: Sequence[np.ndarray] = ()) -> np.ndarray | None:
        """From the prior, or from the posteriors of the `given` encoded replies."""
        network, params, decoding = self.trained.network, self.trained.device_params, self.decoding
        if not network.config.has_latent:
            return None
        no_reply = np.zeros((len(self.identity), network.model.encoded_size), np.float32)  # the prior ignores it
        found = [network.latents(params, situation, encoded) for encoded in given or [no_reply]]
        priors, posteriors, moments, _ = zip(*found, strict=True)
        if len(given) == 2:
            share = (self.identity[:, 2:3] / (decoding.samples - 1)).astype(np.float32)
            return (1 - share) * moments[0].posterior_mean + share * moments[1].posterior_mean
        if given:
            return self._drawn(posteriors[0], moments[0].posterior_mean, self.identity)
        mean = moments[0].prior_mean
        return mean if decoding.latent == "mean" else self._drawn(priors[0], mean, self.identity)

    def _drawn(self, source: Distribution, mean: np.ndarray, identity: np.ndarray) -> np.ndarray:
        trained, temperature = self.trained, np.float32(self.decoding.latent_temperature)
        value, _ = trained.network.draw(trained.device_params, (source, source), self.decoding.seed, identity)
        return value if temperature == 1 else mean + temperature * (value - mean)
