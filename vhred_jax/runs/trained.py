"""Opening a run's weights for use."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from flax.traverse_util import unflatten_dict

from vhred_jax.arrays import Params
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.tokenizers import Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.corpus.turn_fields import TurnFields
from vhred_jax.devices.parallel import tuning_for
from vhred_jax.devices.runner import Runner
from vhred_jax.errors import UserError
from vhred_jax.model.base import BaseModel
from vhred_jax.model.build import build_model, parameter_shapes, shapes_by_name
from vhred_jax.parts.files import blaming_parts
from vhred_jax.parts.slots import LOSS_WEIGHTS, Parts
from vhred_jax.runs.checkpoints import PARAMS, Checkpoint, Checkpoints, DamagedCheckpointError, digest
from vhred_jax.runs.export import Export, open_run
from vhred_jax.runs.folder import RunFolder


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    model: BaseModel
    params: Params
    tokenizer: Tokenizer
    step: int
    fields: TurnFields
    tuned_for: str = "auto"

    @functools.cached_property
    def parameters_sha256(self) -> str:
        return digest(self.params)

    @functools.cached_property
    def runner(self) -> Runner:
        return Runner(self.model, self.params, tuning_for(self.tuned_for))

    def tokenized(self, records: Sequence[Record]) -> TokenCorpus:
        corpus = TokenCorpus.from_text([record.turns for record in records], self.tokenizer)
        if self.fields.speakers.names:
            names = (name for each in records for name in each.speaker_names[: len(each.turns)])
            corpus = corpus.spoken_by(self.fields.speakers.numbers(names))
        if self.fields.labels:
            turns = (len(each.turns) for each in records)
            corpus = corpus.labelled(self.fields.labels_of_turns((each.labels for each in records), turns))
        if self.model.config.reads_background:
            corpus = corpus.with_background((each.background for each in records), self.tokenizer)
        return corpus


def load_trained(
    workdir: str | Path, checkpoint: str = "best", parts: Parts | None = None, tuned_for: str = "auto"
) -> TrainedModel:
    """The run's `best` or `latest` weights. Before any validation, the best are the latest. An export has one set."""
    folder = open_run(workdir)
    record = folder.read_record()
    parts, tokenizer = record.parts.restored(parts or Parts(), folder), folder.read_tokenizer(record)
    if isinstance(folder, Export):
        step, params = folder.manifest.step, unflatten_dict(folder.read_weights(), sep="/")
    else:
        loaded = _load_checkpoint(Checkpoints(folder.checkpoints), checkpoint)
        step, params = loaded.step, loaded.arrays[PARAMS]
    fields = folder.read_fields(record)
    model = build_model(record.config, tokenizer.size, parts, fields.label_sizes)
    check_fit(model, params, folder)
    return TrainedModel(model, params, tokenizer, step, fields, tuned_for)


def _load_checkpoint(checkpoints: Checkpoints, which: str) -> Checkpoint:
    latest = checkpoints.load_newest_sound([PARAMS])
    if latest.step == 0 and checkpoints.steps()[-1] > 0:
        raise UserError("Every checkpoint but the untrained first one is damaged. Resume the run to train it again.")
    best_step = latest.progress["stopping"]["best_step"]
    if which == "latest" or best_step in (None, latest.step):
        return latest
    try:
        return checkpoints.load(best_step, [PARAMS])
    except DamagedCheckpointError as damage:
        raise UserError(f"{damage} It held the best weights. --checkpoint=latest gives step {latest.step}.") from None


def check_fit(model: BaseModel, params: Params, folder: RunFolder) -> None:
    """Every parameter must be stored, in its shape, and nothing else."""
    stored = shapes_by_name({name: each for name, each in params.items() if name != LOSS_WEIGHTS})
    with blaming_parts():
        needed = parameter_shapes(model)
    if misfits := sorted({name for name, _ in needed.items() ^ stored.items()}):
        raise UserError(
            f"The checkpoint in {folder} does not fit the model that its run.json describes: see {', '.join(misfits)}."
        )
