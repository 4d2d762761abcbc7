"""Training and resuming."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vhred_jax.api.process import start_jax
from vhred_jax.api.run import PathLike, Run, load
from vhred_jax.config import Cluster, Config, Reading
from vhred_jax.errors import UserError
from vhred_jax.parts.files import GivenParts, load_parts
from vhred_jax.parts.slots import REPLACED_FLAGS, Parts
from vhred_jax.presets import config_of, make_config, overridden

if TYPE_CHECKING:
    from vhred_jax.corpus.in_memory import Dialogues
    from vhred_jax.corpus.prepared import Prepared
    from vhred_jax.runs.record import Request, RunRecord
    from vhred_jax.training.origin import Origin
    from vhred_jax.training.reproduce import Reproduction

_SOURCE_SETTINGS = ("data", *Reading.declarations())


def train(
    workdir: PathLike,
    preset: str | Config = "default",
    cluster: Cluster = Cluster(),
    *,
    config: Config | None = None,
    parts: GivenParts = None,
    part_settings: str = "",
    **settings: Any,
) -> Run:
    """Train a model, or resume the same run.

    `settings` are fields of `Config`, on top of the preset or of a whole `config`. `data` names a source, or is the
    dialogues themselves: any iterable of them, or a mapping from split names to such. `parts` are a `Parts`,
    or files that define one.
    """
    if config and preset != "default":
        raise UserError("Give a preset or a config, not both.")
    settings = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in settings.items()}
    own = load_parts(parts, part_settings)
    if isinstance(base := config or preset, Config):
        return train_with_settings(workdir, "default", cluster, overridden(vars(base), settings), own)
    return train_with_settings(workdir, base, cluster, settings, own)


def train_with_settings(
    workdir: PathLike,
    preset: str,
    cluster: Cluster,
    settings: dict[str, Any],
    parts: Parts,
    must_apply: Collection[str] = (),
) -> Run:
    """`train`, which refuses any setting of `must_apply` that would change nothing."""
    from vhred_jax.runs.record import IN_MEMORY, Request

    dialogues = None
    if not isinstance(settings.get("data", ""), str):
        dialogues, settings = settings["data"], settings | {"data": IN_MEMORY}
    first = make_config(preset, **settings)
    with _launched(cluster, first.deterministic):
        begun, donor = _origin(workdir, first.init_from, cluster)
        if not (begun or donor):  # so the corpus need not be read first
            _refuse_unused(first, parts, must_apply)
        source = _source_settings(settings, begun or donor, is_donor=not begun)
        donors_labels = donor.config.labels if donor and not begun and "labels" not in settings else ""
        if begun:
            data = _data_of_run(begun, Config(**source), dialogues)
        else:
            data = _training_data(Config(**source), dialogues, donors_labels)
        source |= {"labels": data.source.reading.labels} if donors_labels else {}
        words = data.summary["splits"]["train"]["words"]
        if begun:
            config = _continued(begun, preset, words, settings | source)
        else:
            config = make_config(preset, words, donor.config if donor else None, **settings | source)
        _refuse_unused(config, parts, must_apply)
        if "background" in must_apply and config.background and not data.has_background:
            raise UserError(f"--background needs personas or documents, and {data.source.name} has none: drop it.")
        if begun:
            begun.parts.restored(parts, workdir, for_training=True)  # says which file is missing
        return _train(config, parts, data, workdir, Request(preset, tuple(sorted(settings))))


def resume(
    workdir: PathLike,
    data: PathLike | Dialogues = "",
    cluster: Cluster = Cluster(),
    *,
    steps: int = 0,
    epochs: float = 0.0,
    parts: GivenParts = None,
) -> Run:
    """Resume a run with its stored settings.

    `data` says where its data is now, or is its dialogues. `steps` or `epochs` gives the whole run a new length,
    even if it has finished.
    """
    # Several hosts must choose their kernels before they can ask each other for the run.
    with _launched(cluster, deterministic=True):
        begun = _origin(workdir, "", cluster).begun or load(workdir).record  # which says what is missing
        config, dialogues = begun.config, None
        if isinstance(data, str | os.PathLike):
            config = dataclasses.replace(config, data=os.fspath(data) or config.data)
        else:
            dialogues = data
        if steps or epochs:
            config = dataclasses.replace(config, steps=steps, epochs=epochs)
        own = begun.parts.restored(load_parts(parts), workdir, for_training=True)
        prepared = _data_of_run(begun, config, dialogues)
        return _train(config, own, prepared, workdir, begun.request, may_change_length=bool(steps or epochs))


def reproduce(
    workdir: PathLike, steps: int = 0, data: str = "", tolerance: float = 0.0, parts: GivenParts = None
) -> Reproduction:
    """Rerun the first `steps` steps of a run, or all of them, and compare them with what it recorded."""
    record = load(workdir).record
    stored, own = record.config, record.parts.restored(load_parts(parts), workdir, for_training=True)
    prepared = _data_of_run(record, dataclasses.replace(stored, data=data or stored.data), None)
    start_jax(stored.deterministic)
    from vhred_jax.training.reproduce import reproduce

    return reproduce(workdir, prepared, own, steps, tolerance)


def _source_settings(settings: dict[str, Any], record: RunRecord | None, is_donor: bool) -> dict[str, Any]:
    """What to read and how: as given, or else as the run itself or its donor did."""
    given = {name: settings[name] for name in _SOURCE_SETTINGS if name in settings}
    if not record or (is_donor and "data" in given):
        return given
    stored = {name: getattr(record.config, name) for name in _SOURCE_SETTINGS}
    if not is_donor:  # what the run was given and this call leaves out is back at its default
        stored |= {name: getattr(Config, name) for name in _SOURCE_SETTINGS if name in record.request.settings}
    return stored | given


def _continued(begun: RunRecord, preset: str, words: int, settings: dict[str, Any]) -> Config:
    """A begun run keeps what its preset gave it, even if the preset has changed since.

    All else is as asked for now, so that another preset, or a flag that is changed or left out, shows as a change.
    """
    if "background" not in begun.request.settings:  # the corpus decided it, or the run is older than the setting
        settings = {"background": begun.config.background} | settings
    asked = make_config(preset, words, begun.config if begun.config.init_from else None, **settings)
    if preset != (begun.request.preset or "default"):
        return asked
    once_given = {name: value for name, value in vars(asked).items() if name in begun.request.settings}
    once_given = {name: value for name, value in once_given.items() if name not in settings}
    return config_of(overridden(overridden(vars(begun.config), once_given), settings))


def _refuse_unused(config: Config, parts: Parts, names: Collection[str]) -> None:
    replaced = {flag: f"an own {slot}" for slot in parts.named() for flag in REPLACED_FLAGS.get(slot, ())}
    for name in Config.declarations():
        if name in names and (choice := config.why_unused(name) or replaced.get(name)):
            raise UserError(f"--{name} has no meaning with {choice}: drop it, or change that.")


def _training_data(config: Config, dialogues: Dialogues | None, labels_if_any: str = "") -> Prepared:
    from vhred_jax.corpus.prepared import prepare, prepare_dialogues
    from vhred_jax.runs.record import IN_MEMORY

    if dialogues is not None:
        data = prepare_dialogues(dialogues, config, labels_if_any)
    elif config.data == IN_MEMORY:
        raise UserError("The run was trained on dialogues in memory. Pass them as `data`, or name a file with --data.")
    elif not config.data:
        raise UserError("No data is named, and an export does not say where its data was. Give --data.")
    else:
        data = prepare(config.data, config, labels_if_any)
    data.require_replies("train")
    return data


def _data_of_run(record: RunRecord, config: Config, dialogues: Dialogues | None) -> Prepared:
    """A run's reading flags suit the files that it began with, and perhaps not a copy that `vhred convert` wrote."""
    from vhred_jax.corpus.prepared import prepare
    from vhred_jax.corpus.sources import located
    from vhred_jax.runs.record import IF_READ_DIFFERENTLY

    if dialogues is not None or not config.data or not (path := Path(located(config.data))).exists():
        return _training_data(config, dialogues)
    if path != Path(record.config.data) and (path / "train.jsonl").is_file():
        with contextlib.suppress(UserError):
            copy = prepare(config.data, Reading(format="json", encoding="utf_8", labels=config.labels))
            if not record.changed_data(copy.fingerprints()):
                return copy
    try:
        return _training_data(config, None)
    except UserError as problem:
        if not record.is_from_another_release:
            raise
        raise UserError(f"{problem} {IF_READ_DIFFERENTLY}") from None


@contextlib.contextmanager
def _launched(cluster: Cluster, deterministic: bool) -> Iterator[None]:
    """Several hosts join at once, as only one of them may have the run. One alone does not need JAX yet."""
    if not cluster.has_several_hosts:
        yield
        return
    start_jax(deterministic, cluster)
    from vhred_jax.devices import hosts

    with hosts.leaving_together():
        yield


def _origin(workdir: PathLike, init_from: str, cluster: Cluster) -> Origin:
    from vhred_jax.training.origin import find_origin, find_origin_among_hosts

    return (find_origin_among_hosts if cluster.has_several_hosts else find_origin)(workdir, init_from)


def _train(
    config: Config, parts: Parts, data: Prepared, workdir: PathLike, request: Request, may_change_length: bool = False
) -> Run:
    start_jax(config.deterministic)
    from vhred_jax.devices import hosts
    from vhred_jax.training.train import train

    with hosts.leaving_together(), contextlib.ExitStack() as quiet:
        if not hosts.is_primary():
            logger = logging.getLogger("vhred_jax")
            quiet.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        train(config, data, workdir, parts=parts, request=request, may_change_length=may_change_length)
    return Run(workdir, parts=parts, tuned_for=config.tuned_for)
