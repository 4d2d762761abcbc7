"""metrics.jsonl, trace.csv and TensorBoard events."""

import json
import os
import re
import time
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from vhred_jax.corpus.permissions import folder_mode_for
from vhred_jax.errors import UserError
from vhred_jax.runs.files import open_to_append
from vhred_jax.runs.folder import RunFolder
from vhred_jax.strict_json import to_json

_TRACE_HEADER = b"step,loss,gradient_norm\n"
_OUR_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.vhred")


class Logs:
    """Opens at a checkpoint's step: whatever a dead process logged beyond it is dropped, to be logged again."""

    def __init__(self, folder: RunFolder, step: int, logged_step: int) -> None:
        mode = folder.inner_file_mode
        self._metrics = _reopened(folder.metrics, b"", logged_step, mode)
        self._trace = _reopened(folder.trace, _TRACE_HEADER, step, mode)
        # Our events are a copy of metrics.jsonl, and are rebuilt from it. Other programs' events stay.
        folder.tensorboard.mkdir(folder_mode_for(mode), exist_ok=True)
        for path in folder.tensorboard.iterdir():
            if _OUR_EVENTS.fullmatch(path.name):
                path.unlink()
        self._events_file = open_to_append(folder.tensorboard / f"events.out.tfevents.{int(time.time())}.vhred", mode)
        self._events = RecordWriter(self._events_file)
        self._events.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for line in read_metrics(folder):
            self._write_event(line)

    def write_metrics(self, line: dict[str, Any]) -> None:
        self._metrics.write(to_json(line).encode() + b"\n")
        self._write_event(line)
        for file in (self._metrics, self._trace, self._events_file):
            file.flush()

    def write_trace(self, step: int, loss: float, gradient_norm: float) -> None:
        self._trace.write(f"{step},{loss:.9g},{gradient_norm:.9g}\n".encode())

    def sync(self) -> None:
        """Call before a checkpoint, which must never be ahead of the logs."""
        for file in (self._metrics, self._trace):
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        for file in (self._metrics, self._trace, self._events_file):
            file.close()

    def _write_event(self, line: dict[str, Any]) -> None:
        values = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in line.items()
            if name != "step" and isinstance(value, int | float)
        ]
        event = Event(wall_time=time.time(), step=line["step"], summary=Summary(value=values))
        self._events.write(event.SerializeToString())


def read_metrics(folder: RunFolder) -> list[dict[str, Any]]:
    return [_parsed(folder.metrics, number, line) for number, line in _whole_lines(folder.metrics)]


def read_trace(folder: RunFolder) -> list[dict[str, Any]]:
    return [_parsed(folder.trace, number, line) for number, line in _whole_lines(folder.trace)[1:]]


def _whole_lines(path: Path) -> list[tuple[int, bytes]]:
    """Numbered lines, without a last one that a kill cut short."""
    return list(enumerate(path.read_bytes().split(b"\n")[:-1], 1)) if path.exists() else []


def _parsed(path: Path, number: int, line: bytes) -> dict[str, Any]:
    try:
        if path.suffix == ".csv":
            step, loss, gradient_norm = line.split(b",")
            return {"step": int(step), "loss": float(loss), "gradient_norm": float(gradient_norm)}
        metrics = json.loads(line)
        return metrics | {"step": int(metrics["step"])}
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path}:{number}: this line is damaged. Delete it to go on.") from None


def _reopened(path: Path, header: bytes, last_step: int, mode: int) -> BinaryIO:
    size, step = 0, 0
    for number, line in _whole_lines(path):
        # Lines past the checkpoint are not parsed: a crash may have left anything there.
        if not (header and number == 1) and (
            step >= last_step or (step := _parsed(path, number, line)["step"]) > last_step
        ):
            break
        size += len(line) + 1
    file = open_to_append(path, mode)
    file.truncate(size)
    if not size:
        file.write(header)
    return file
