"""The training loop: step, review, save."""

import collections
import dataclasses
import math
import signal
from collections.abc import Callable
from typing import Any, NoReturn

import jax

from vhred_jax.config import Config
from vhred_jax.errors import Interrupted, UserError
from vhred_jax.terminal import progress_bar
from vhred_jax.training.progress import Progress, Window
from vhred_jax.training.recorder import Recorder
from vhred_jax.training.stepper import Stepper
from vhred_jax.training.validation import SignalledError, Validator

MOST_SKIPS_IN_A_ROW = 10
_FIRST_CHECKPOINT = 100  # steps; so that there is soon a model to try
_STEPS_IN_FLIGHT = 2
_STEPS_IN_SHOWN_SPEED = 50
_BAR_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"


@dataclasses.dataclass(frozen=True)
class Loop:
    config: Config
    progress: Progress
    stepper: Stepper
    validator: Validator | None
    recorder: Recorder
    received_signal: Callable[[], int]

    def run(self, pause_at: int | None = None) -> None:
        """Train until the run is finished, or until step `pause_at`, and save."""
        progress = self.progress
        if progress.reviewed_step < progress.step:
            self._review()
        recent = collections.deque([(progress.tokens, progress.train_seconds)], _STEPS_IN_SHOWN_SPEED)
        with progress_bar("training", 1.0, "run", self.stepper.share_done, _BAR_LAYOUT) as bar:
            stop_signal = 0
            while not progress.is_finished(self.stepper.plan.earlier_lengths) and progress.step != pause_at:
                if progress.stop_reason:  # it has a new length, and gets its patience back
                    progress.stop_reason, progress.stopping.strikes = "", 0
                while not stop_signal and self._may_send(pause_at):
                    self.stepper.send(self.received_signal())
                result = self.stepper.receive()
                loss, stop_signal = (
                    float(result.totals.loss) / max(int(result.totals.tokens), 1),
                    stop_signal or int(result.stop_signal),
                )
                self.recorder.write_trace(loss, float(result.gradient_norm))
                recent.append((progress.tokens, progress.train_seconds))
                speed = (progress.tokens - recent[0][0]) / (progress.train_seconds - recent[0][1])
                bar.set_postfix_str(f"step {progress.step}, loss {loss:.2f}, {speed:,.0f} tokens/s", refresh=False)
                bar.update(self.stepper.share_done - bar.n)
                self._review()
                if progress.skipped_in_a_row >= MOST_SKIPS_IN_A_ROW:
                    self._give_up()
                if stop_signal and not self.stepper.in_flight and not progress.stop_reason:
                    self._leave(stop_signal)
        self.recorder.save(self.stepper)

    def _may_send(self, pause_at: int | None) -> bool:
        """Steps are sent ahead, so that the devices never idle. None goes past one whose weights may be needed."""
        stepper, (step, decoded_tokens, _) = self.stepper, self.stepper.sent
        if not stepper.in_flight:
            return True
        return not (
            stepper.in_flight == _STEPS_IN_FLIGHT
            or step in (pause_at, _FIRST_CHECKPOINT)
            or step % stepper.plan.validate_every == 0
            or step % self.config.checkpoint_every == 0
            or stepper.plan.share_done(step, decoded_tokens) == 1
            or self.progress.skipped_in_a_row + stepper.in_flight >= MOST_SKIPS_IN_A_ROW
        )

    def _review(self) -> None:
        """Validate, log and save, as far as each is due after this step."""
        config, progress, step = self.config, self.progress, self.progress.step
        is_last = self.stepper.share_done == 1
        validation = self._validate() if is_last or step % self.stepper.plan.validate_every == 0 else {}
        if is_last:
            progress.stop_reason = "it reached its planned length"
        elif progress.stopping.strikes > config.patience:
            progress.stop_reason = (
                f"it stopped early, as validation has not improved since step {progress.stopping.best_step} "
                f"(--patience={config.patience})"
            )
        if validation or is_last or step % config.log_every == 0:
            self.recorder.write_metrics(self._metrics() | validation)
            progress.window = Window()
        progress.reviewed_step = step
        if step % config.checkpoint_every == 0 or step in (_FIRST_CHECKPOINT, progress.stopping.best_step):
            self.recorder.save(self.stepper)

    def _validate(self) -> dict[str, Any]:
        if not self.validator:
            return {}
        try:
            sums = self.validator.score(self.stepper.params, self.received_signal)
        except SignalledError as signalled:
            self._leave(signalled.args[0])
        config, progress, stepper = self.config, self.progress, self.stepper
        is_annealed = stepper.plan.kl_weight(progress.step) == config.kl_weight
        is_poor_by_design = (
            config.has_latent and bool(config.kl_cycles or config.autoencoder_fraction) and not is_annealed
        )
        progress.stopping.record(progress.step, sums.bound_nats_per_token, config.patience_margin, is_poor_by_design)
        metrics = self.validator.report(sums, progress)
        if config.has_latent and (is_annealed or stepper.share_done == 1):
            self.validator.check_latent(stepper.params, sums)
        return metrics

    def _metrics(self) -> dict[str, Any]:
        progress, window = self.progress, self.progress.window
        tokens = window.tokens or math.nan
        line = {
            "step": progress.step,
            "loss": window.loss / tokens,
            "devices": jax.device_count(),
            "tokens_per_second": window.all_tokens / window.seconds,
            "tokens": progress.tokens,
            "train_seconds": progress.train_seconds,
            "epochs": progress.decoded_tokens / self.stepper.planner.epoch_tokens,
            "learning_rate": progress.learning_rate,
            "skipped_updates": progress.skipped_updates,
        }
        if self.config.has_latent:
            line |= {
                "reconstruction_nats_per_token": window.reconstruction / tokens,
                "kl_nats_per_turn": window.kl / (window.turns or math.nan),
                "kl_weight": self.stepper.plan.kl_weight(progress.step - 1),
            }
        line |= {f"{name}_loss": nats / tokens for name, nats in window.own_losses.items()}
        return line | ({"stop_reason": progress.stop_reason} if progress.stop_reason else {})

    def _leave(self, signal_number: int) -> NoReturn:
        self.recorder.save(self.stepper)
        name = signal.Signals(signal_number).name
        raise Interrupted(f"Saved step {self.progress.step} on {name}. Run the same command to resume.", signal_number)

    def _give_up(self) -> NoReturn:
        self.recorder.save(self.stepper)
        progress = self.progress
        raise UserError(
            f"The loss or its gradient was not finite for {progress.skipped_in_a_row} steps in a row, so training "
            f"stopped. The weights of the last good update, step {progress.step - progress.skipped_in_a_row}, are "
            f"saved. Start a new run with a lower --learning_rate (now {self.config.learning_rate:g})."
        )
