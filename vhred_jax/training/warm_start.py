"""Starting a new run from another's weights and tokeniser."""

import logging
from typing import NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from vhred_jax.arrays import Params
from vhred_jax.config import Config
from vhred_jax.corpus.duplicates import DialogueHashes
from vhred_jax.corpus.turn_fields import Categories, TurnFields
from vhred_jax.errors import UserError
from vhred_jax.parts.slots import Parts
from vhred_jax.runs.export import open_run
from vhred_jax.runs.trained import TrainedModel, load_trained

log = logging.getLogger(__name__)

_SHARED_ACROSS_MODELS = ("embedding", "encoder", "context")  # the paper's warm start of VHRED from HRED
_SPEAKERS = "speaker_table"


class Donor(NamedTuple):
    """The run of `--init_from`."""

    config: Config
    trained: TrainedModel
    seen_hashes: DialogueHashes | None  # of all that its weights were trained on, if that is known
    file_mode: int


def open_donor(config: Config, parts: Parts) -> Donor:
    folder = open_run(config.init_from)
    record = folder.read_record()
    if (theirs := record.config.tokenizer) != config.tokenizer:
        raise UserError(f"--init_from={config.init_from} brings a {theirs} tokeniser: give --tokenizer={theirs}.")
    return Donor(
        record.config, load_trained(config.init_from, parts=parts), folder.read_seen_hashes(record), folder.file_mode
    )


def warm_start(fresh: Params, config: Config, fields: TurnFields, donor: Donor) -> Params:
    """`fresh`, with every part that the donor has in the same shape replaced by the donor's."""
    same_model = config.model == donor.config.model
    ours, theirs = flatten_dict(fresh, sep="/"), flatten_dict(_with_our_labels(donor.trained, fields), sep="/")
    our_name = {_without_mogrifier(name): name for name in ours}
    theirs = {our_name.get(_without_mogrifier(name), name): weights for name, weights in theirs.items()}
    shared = set(_SHARED_ACROSS_MODELS)
    if _SPEAKERS in ours and _SPEAKERS in theirs and ours[_SPEAKERS].shape[1] == theirs[_SPEAKERS].shape[1]:
        theirs[_SPEAKERS] = _by_name(ours[_SPEAKERS], fields.speakers, theirs[_SPEAKERS], donor.trained.fields.speakers)
        shared.add(_SPEAKERS)
    if config.has_conversation_latent or donor.config.has_conversation_latent:
        shared.remove("context")  # VHCR's also reads g
    loaded = [name for name in ours if name in theirs and (same_model or _part(name) in shared)]
    for name in loaded:
        if ours[name].shape != theirs[name].shape:
            raise UserError(
                f"--init_from={config.init_from} has {name} in shape {theirs[name].shape}, and this run needs "
                f"{ours[name].shape}. Drop the flags that change its sizes."
            )
    log.info(
        "Loaded from step %d of %s, with its tokeniser: %s.",
        donor.trained.step,
        config.init_from,
        _listed(loaded, ours),
    )
    log.info("Fresh: %s.", _listed([name for name in ours if name not in loaded], ours))
    if left_out := [name for name in theirs if name not in loaded]:
        # Between two models that is the point, but within one it undoes training.
        level = logging.WARNING if same_model else logging.INFO
        log.log(level, "Left out of %s: %s.", config.init_from, _listed(left_out, theirs))
    return unflatten_dict(ours | {name: theirs[name] for name in loaded}, sep="/")


def _without_mogrifier(name: str) -> str:
    """The weights of a cell's dense layer `input` are the cell's own under a Mogrifier, and mean the same."""
    return name.replace("/input_kernel", "/input/kernel").replace("/input_bias", "/input/bias")


def _by_name(fresh: np.ndarray, speakers: Categories, donated: np.ndarray, donors: Categories) -> np.ndarray:
    """Speaker embeddings follow their names. New speakers begin as the unknown one."""
    rows = donors.numbers(("", *speakers.names))
    return donated[np.pad(rows, (0, len(fresh) - len(rows)))]


def _with_our_labels(donor: TrainedModel, fields: TurnFields) -> Params:
    """The donor's weights, with its labels and their values in our order. New values begin as the unknown one."""
    params = dict(donor.params)
    by_name = {name: params.pop(f"labels_{number}") for number, name in enumerate(donor.fields.labels)}
    for number, (name, values) in enumerate(fields.label_values.items()):
        if name in by_name:
            weights, rows = dict(by_name.pop(name)), donor.fields.labels[name].numbers(("", *values))
            weights["table"] = weights["table"][rows]
            for layer in ("prior", "proposal"):
                weights[layer] = {part: each[..., rows] for part, each in weights[layer].items()}
            params[f"labels_{number}"] = weights
    return params | {f"the label {name}": weights for name, weights in by_name.items()}  # to be listed as left out


def _part(name: str) -> str:
    return name.split("/")[0]


def _listed(names: list[str], everything: dict[str, object]) -> str:
    """A part is named alone where all of it is meant."""
    divided = {_part(name) for name in everything if name not in names}
    return ", ".join(sorted({name if _part(name) in divided else _part(name) for name in names})) or "nothing"
