"""Training and resuming."""

from __future__ import annotations

import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vhred_jax import __version__
from vhred_jax.api.process import start_jax
from vhred_jax.api.run import PathLike, Run, load
from vhred_jax.config import Cluster, Config
from vhred_jax.presets import config_of, make_config, overridden

if TYPE_CHECKING:
    from vhred_jax.corpus.prepared import Prepared


def train(workdir: PathLike, preset: str = "default", cluster: Cluster = Cluster(), **settings: Any) -> Run:
    """Train a model, or resume the same run. `settings` are fields of `Config`, on top of the preset."""
    settings = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    config = make_config(preset, **settings)
    data = _training_data(config)
    folder = Run(workdir).folder
    begun = folder.read_record() if preset == "default" and folder.holds_run() else None
    if begun and begun.environment["versions"]["vhred-jax"] != __version__:  # whose preset may have been another
        config = config_of(overridden(vars(begun.config) | {"data": config.data}, settings))
    else:
        donor = None
        if config.init_from and preset == "default":  # once the run has begun, it no longer needs the other's folder
            donor = begun.config if begun else load(config.init_from).config
        config = make_config(preset, data.summary["splits"]["train"]["words"], donor, **settings)
    return _train(config, data, workdir, cluster)


def resume(workdir: PathLike, data: PathLike = "", cluster: Cluster = Cluster()) -> Run:
    """Resume a run with its stored settings. `data` says where its data is now, if that has moved."""
    stored = load(workdir).config
    config = dataclasses.replace(stored, data=str(data) or stored.data)
    return _train(config, _training_data(config), workdir, cluster)


def _training_data(config: Config) -> Prepared:
    from vhred_jax.corpus.prepared import prepare

    data = prepare(config.data, config)
    data.require_replies("train")
    return data


def _train(config: Config, data: Prepared, workdir: PathLike, cluster: Cluster) -> Run:
    start_jax(config.deterministic, cluster)
    from vhred_jax.devices import hosts
    from vhred_jax.training.train import train

    if not hosts.is_primary():
        logging.getLogger("vhred_jax").setLevel(logging.ERROR)
    with hosts.leaving_together():
        train(config, data, workdir)
    return Run(workdir)
