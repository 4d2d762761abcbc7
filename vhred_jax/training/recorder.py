"""Everything that a run writes while it trains. On all hosts but the primary, it writes nothing."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from vhred_jax.devices import heap, hosts
from vhred_jax.runs.checkpoints import Checkpoint, Checkpoints
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.logs import Logs
from vhred_jax.training.progress import Progress
from vhred_jax.training.stepper import Stepper


class Recorder:
    """Saves in the background, one checkpoint at a time."""

    def __init__(self, folder: RunFolder, progress: Progress) -> None:
        self._progress, self._folder = progress, folder
        self._logs = Logs(folder, progress.step, progress.reviewed_step) if hosts.is_primary() else None
        self._saver = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._saved = (progress.step, progress.reviewed_step)
        self._fallback = self._needed_steps()

    def write_trace(self, loss: float, gradient_norm: float) -> None:
        if self._logs:
            self._logs.write_trace(self._progress.step, loss, gradient_norm)
        if self._saving and self._saving.done():
            self.wait()  # a failed save ends the run now, not at the next one

    def write_metrics(self, line: dict[str, Any]) -> None:
        if self._logs:
            self._logs.write_metrics(line)

    def save(self, stepper: Stepper) -> None:
        """Keeps this checkpoint, the one before it in case this one is damaged, and the best that each knows of."""
        progress = self._progress
        if not self._logs or self._saved == (progress.step, progress.reviewed_step):
            return
        self.wait()
        self._logs.sync()
        heap.release_freed_memory()
        checkpoint = Checkpoint(progress.step, stepper.arrays(), progress.to_json())
        keep = self._needed_steps() | self._fallback
        checkpoints = Checkpoints(self._folder.checkpoints, self._folder.inner_file_mode)
        if progress.step == self._saved[0]:
            keep |= set(checkpoints.steps())
        self._saving = self._saver.submit(checkpoints.save, checkpoint, keep)
        self._saved, self._fallback = (progress.step, progress.reviewed_step), self._needed_steps()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()
            heap.release_freed_memory()

    def close(self) -> None:
        try:
            self.wait()
        finally:
            self._saver.shutdown()
            if self._logs:
                self._logs.close()

    def _needed_steps(self) -> set[int]:
        best = self._progress.stopping.best_step
        return {self._progress.step} if best is None else {self._progress.step, best}
