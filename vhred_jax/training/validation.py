"""Validation during training, and what its figures say about a run's health."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices import hosts
from vhred_jax.devices.parallel import replicated
from vhred_jax.evaluation.likelihood import Scorer
from vhred_jax.evaluation.sums import Sums, perplexity
from vhred_jax.inference.network import Network
from vhred_jax.model.dialogue import DialogueModel, Params
from vhred_jax.objective.schedules import kl_weight
from vhred_jax.training.progress import Progress

log = logging.getLogger(__name__)

_COLLAPSED_KL = 0.1  # nats per reply
_WIDE_GAP = 0.5  # nats per token


class SignalledError(Exception):
    """A signal reached some host during validation."""


class Validator:
    """The bound with beta = 1 and one posterior sample, under the same noise each time. Hosts share the work."""

    def __init__(self, model: DialogueModel, corpus: TokenCorpus, seen: np.ndarray) -> None:
        """Dialogues that are `seen` in training would reward memorising, so they count only if all are."""
        self._config, self._scorer = model.config, Scorer(Network(model))
        counted = seen if seen.all() else ~seen
        self._corpus = corpus.chosen(counted & (np.cumsum(counted) % jax.process_count() == jax.process_index()))
        self._warned: set[str] = set()

    def score(self, params: Params, received_signal: Callable[[], int]) -> Sums:
        def check_signal(_: int) -> None:
            if received_signal():
                raise SignalledError

        replies = Sums()
        with contextlib.suppress(SignalledError):
            replies = Sums.of_replies(
                self._scorer.score(replicated(params), self._corpus, 0, 1, on_tokens=check_signal)
            )
        shares: list[dict[str, Any]] = hosts.gather({"signal": received_signal(), "sums": vars(replies)})
        if signal_number := max(share["signal"] for share in shares):
            raise SignalledError(signal_number)
        return sum((Sums(**share["sums"]) for share in shares), Sums())

    def report(self, sums: Sums, progress: Progress) -> dict[str, Any]:
        """Tell the user, and return the figures for metrics.jsonl."""
        cost, kl = sums.bound_nats_per_token, sums.kl / sums.turns
        figures: dict[str, Any] = {
            "validation_nats_per_token_bound": cost,
            "validation_perplexity_bound": perplexity(cost),
        }
        message = f"perplexity {perplexity(cost):.2f}"
        if self._config.has_latent:
            figures |= {"validation_kl_nats_per_reply": kl, "validation_active_units": sums.active_units}
            message = (
                f"perplexity bound {perplexity(cost):.2f}, KL {kl:.2f} nats per reply, {sums.active_units} active units"
            )
        is_best = progress.stopping.best_step == progress.step
        log.info("Step %d: validation %s%s", progress.step, message, " (best)" if is_best else "")

        if self._config.has_latent and kl < _COLLAPSED_KL and kl_weight(self._config, progress.step) == 1:
            self._warn_once("The latent has collapsed: replies do not depend on z. Raise --kl_floor, to 4 or so.")
        window = progress.window
        if not is_best and window.tokens and cost > (window.reconstruction + window.kl) / window.tokens + _WIDE_GAP:
            self._warn_once(
                "Validation has parted from training: the model is overfitting. "
                "Raise --dropout or --weight_decay, or train for fewer --epochs."
            )
        return figures

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
