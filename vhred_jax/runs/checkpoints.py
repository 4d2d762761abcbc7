"""Orbax checkpoints, one folder a step, each with hashes that expose damage.

Orbax's manager is not used, as it takes every folder that is named by a number for its own, and deletes it.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as orbax
from flax.traverse_util import flatten_dict

from vhred_jax.corpus.permissions import PUBLIC, folder_mode_for
from vhred_jax.errors import UserError
from vhred_jax.runs import step_folders
from vhred_jax.runs.files import restrict
from vhred_jax.runs.numpy_handler import NumpyHandler
from vhred_jax.runs.step_folders import NOTES, NOTES_FILE, PARAMS, TRAINING

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    step: int
    arrays: dict[str, Any]  # PARAMS and TRAINING, as nested dicts of NumPy arrays
    progress: dict[str, Any]  # the loop's own state, as JSON


class DamagedCheckpointError(UserError):
    pass


class Checkpoints:
    """Used by one process only, whatever the size of the launch."""

    def __init__(self, folder: Path, file_mode: int = PUBLIC) -> None:
        self._folder, self._file_mode = folder.absolute(), file_mode

    def steps(self) -> list[int]:
        return step_folders.steps_in(self._folder)

    def save(self, checkpoint: Checkpoint, keep: Collection[int]) -> None:
        """Write atomically, and only then delete the steps that are not in `keep`."""
        path = self._path(checkpoint.step)
        notes = {"progress": checkpoint.progress, "sha256": _hashes(checkpoint.arrays, checkpoint.progress)}
        items = {name: orbax.args.PyTreeSave(arrays) for name, arrays in checkpoint.arrays.items()}
        try:
            self._folder.mkdir(folder_mode_for(self._file_mode), parents=True, exist_ok=True)
            step_folders.remove(path)  # a step that was saved before its validation is saved again after it
            if os.path.lexists(path):
                step_folders.set_aside(path, "kept")
            step_folders.remove_interrupted(self._folder)
            _checkpointer().save(path, orbax.args.Composite(**items, **{NOTES: orbax.args.JsonSave(notes)}))
        except Exception as error:  # Orbax and TensorStore report a full disk under several types
            step_folders.remove_interrupted(self._folder)
            raise UserError(
                f"Could not save step {checkpoint.step} in {self._folder}: {_cause(error)}. Earlier checkpoints "
                "are intact. If the disk is full, make room and run the same command to resume."
            ) from None
        restrict(path, self._file_mode)
        for step in set(self.steps()) - {checkpoint.step, *keep}:
            step_folders.remove(self._path(step))

    def load(self, step: int, names: Collection[str]) -> Checkpoint:
        path = self._path(step)
        items = {name: orbax.args.PyTreeRestore() for name in names}
        try:
            stored = _checkpointer().restore(path, orbax.args.Composite(**items, **{NOTES: orbax.args.JsonRestore()}))
            arrays, notes = {name: stored[name] for name in names}, stored[NOTES]
            if not _hashes(arrays, notes["progress"]).items() <= notes["sha256"].items():
                raise ValueError("its contents do not match their hash")
        except Exception as error:  # a damaged file can fail at any depth of Orbax, with any type
            raise DamagedCheckpointError(f"The checkpoint {path} is damaged ({_cause(error)}).") from None
        return Checkpoint(step, jax.tree.map(np.asarray, arrays), notes["progress"])

    def load_newest_sound(self, names: Collection[str]) -> Checkpoint:
        for step in reversed(self.steps()):
            try:
                return self.load(step, names)
            except DamagedCheckpointError as damage:
                log.warning("%s Trying the one before it.", damage)
        raise UserError(f"{self._folder} holds no sound checkpoint.")

    def set_aside_after(self, step: int) -> None:
        """Rename later checkpoints, which failed to load, so that training can pass their steps again."""
        for later in self.steps():
            if later > step:
                step_folders.set_aside(self._path(later), "damaged")

    def _path(self, step: int) -> Path:
        return self._folder / str(step)


def digest(arrays: dict[str, Any]) -> str:
    """SHA-256 of the arrays' names, types, shapes and bytes."""
    sha256 = hashlib.sha256()
    for name, array in sorted(flatten_dict(arrays, sep="/").items()):
        array = np.asarray(array)
        sha256.update(f"{name} {array.dtype} {array.shape}".encode())
        sha256.update(np.ascontiguousarray(array).data)
    return sha256.hexdigest()


def _hashes(arrays: dict[str, Any], progress: dict[str, Any]) -> dict[str, str]:
    of_progress = hashlib.sha256(json.dumps(progress, sort_keys=True).encode()).hexdigest()
    return {name: digest(each) for name, each in arrays.items()} | {"progress": of_progress}


def _checkpointer() -> orbax.Checkpointer:
    """For this process alone. Orbax's v1 API cannot do that: each of its saves involves every host."""
    alone = orbax.options.MultiprocessingOptions(
        primary_host=jax.process_index(), active_processes={jax.process_index()}
    )
    registry = orbax.handlers.DefaultCheckpointHandlerRegistry()
    arrays = orbax.type_handlers.create_type_handler_registry(
        (np.ndarray, NumpyHandler()),
        (jax.Array, orbax.type_handlers.ArrayHandler()),  # we save none, but Orbax warns without it
    )
    for name in (PARAMS, TRAINING):
        handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone, type_handler_registry=arrays)
        registry.add(name, orbax.args.PyTreeSave, handler)
        registry.add(name, orbax.args.PyTreeRestore, handler)
    notes = orbax.JsonCheckpointHandler(NOTES_FILE, multiprocessing_options=alone)
    registry.add(NOTES, orbax.args.JsonSave, notes)
    registry.add(NOTES, orbax.args.JsonRestore, notes)
    folders_first = orbax.options.AsyncOptions(create_directories_asynchronously=False)
    composite = orbax.CompositeCheckpointHandler(
        composite_options=orbax.CompositeOptions(multiprocessing_options=alone, async_options=folders_first),
        handler_registry=registry,
    )
    return orbax.Checkpointer(composite, multiprocessing_options=alone)


def _cause(error: Exception) -> str:
    """TensorStore's messages run to pages; the system's own error, where there is one, says it all."""
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
    system = re.search(r"os_error_code='(\d+)'", str(error))
    return os.strerror(int(system[1])) if system else (str(error).strip() or type(error).__name__).splitlines()[0][:120]
