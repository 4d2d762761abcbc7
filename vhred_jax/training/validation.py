"""Validation during training, and what its metrics say about a run's health."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from vhred_jax.arrays import Params
from vhred_jax.config import Config
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices import hosts
from vhred_jax.devices.parallel import tuning_for
from vhred_jax.devices.runner import Runner
from vhred_jax.evaluation.dialogues import score_corpus
from vhred_jax.evaluation.likelihood import Scorer, TurnScores
from vhred_jax.evaluation.sums import Sums, perplexity
from vhred_jax.model.base import BaseModel
from vhred_jax.training.progress import Progress

log = logging.getLogger(__name__)

_COLLAPSED_NATS = 0.1  # of KL or of latent gain, per reply
_PROBED_TURNS = 500  # for the latent gain, which takes a second pass of the decoder
_WIDE_GAP = 0.5  # nats per token


class SignalledError(Exception):
    """A signal reached some host during validation."""


class Validator:
    """The bound with beta = 1 and one posterior sample, under the same noise each time. Hosts share the work."""

    def __init__(self, config: Config, model: BaseModel, corpus: TokenCorpus, seen: np.ndarray) -> None:
        """Dialogues that are `seen` in training would reward memorising, so they count only if all are."""
        self._config, self._model = config, model
        counted = seen if seen.all() else ~seen
        self._corpus = corpus.chosen(counted & (np.cumsum(counted) % jax.process_count() == jax.process_index()))
        self._probe = next(corpus.chosen(counted).blocks(_PROBED_TURNS))
        self._warned: set[str] = set()

    def score(self, params: Params, received_signal: Callable[[], int]) -> Sums:
        def check_signal(_: int) -> None:
            if received_signal():
                raise SignalledError

        replies = Sums()
        with contextlib.suppress(SignalledError):
            scorer = Scorer(self._runner(params), seed=0, samples=1, on_tokens=check_signal)
            # Only a whole dialogue has a bound under VHCR.
            replies = Sums.of_replies(score_corpus(scorer, self._corpus), self._config.has_conversation_latent)
        shares: list[dict[str, Any]] = hosts.gather({"signal": received_signal(), "sums": vars(replies)})
        if signal_number := max(share["signal"] for share in shares):
            raise SignalledError(signal_number)
        return sum((Sums(**share["sums"]) for share in shares), Sums())

    def report(self, sums: Sums, progress: Progress) -> dict[str, Any]:
        """Tell the user, and return the metrics for metrics.jsonl."""
        cost, kl = sums.bound_nats_per_token, sums.kl / sums.turns
        metrics: dict[str, Any] = {
            "validation_nats_per_token_bound": cost,
            "validation_perplexity_bound": perplexity(cost),
        }
        message = f"perplexity {perplexity(cost):.2f}"
        if self._config.has_latent:
            metrics |= {"validation_kl_nats_per_reply": kl, "validation_active_units": sums.active_units}
            message = (
                f"perplexity bound {perplexity(cost):.2f}, KL {kl:.2f} nats per reply, {sums.active_units} active units"
            )
        is_best = progress.stopping.best_step == progress.step
        log.info("Step %d: validation %s%s", progress.step, message, " (best)" if is_best else "")

        window = progress.window
        if not is_best and window.tokens and cost > (window.reconstruction + window.kl) / window.tokens + _WIDE_GAP:
            self._warn_once(
                "Validation has parted from training: the model is overfitting. "
                "Raise --dropout or --weight_decay, or train for fewer --epochs."
            )
        return metrics

    def check_latent(self, params: Params, sums: Sums) -> None:
        """A KL that a floor holds up says nothing of whether the decoder reads z, so the gain is measured too."""
        config, scorer = self._config, Scorer(self._runner(params), seed=0, samples=1, gain_samples=1)
        if sums.kl / sums.turns < _COLLAPSED_NATS or (
            TurnScores.joined(score_corpus(scorer, self._probe)).latent_gain.mean() < _COLLAPSED_NATS
        ):
            has_floor = config.kl_floor or config.free_bits
            remedy = "Train longer, lower --weight_decay" if has_floor else "Raise --kl_floor to 4 or so"
            self._warn_once(f"The latent has collapsed: replies do not depend on z. {remedy}, or add --bow_weight=1.")

    def _runner(self, params: Params) -> Runner:
        """With one draw at a time, so that the latent gain needs no program of its own."""
        return Runner(self._model, params, tuning_for(self._config.tuned_for)._replace(samples_at_once=1))

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
