"""Opening a run's weights for use."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from flax.traverse_util import unflatten_dict

from vhred_jax.corpus.records import Record
from vhred_jax.corpus.speakers import Cast
from vhred_jax.corpus.tokenizers import Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import replicated
from vhred_jax.errors import UserError
from vhred_jax.inference.history import History
from vhred_jax.inference.network import Network
from vhred_jax.model.dialogue import DialogueModel, Params, Situation, model_for, shapes_by_name
from vhred_jax.runs.checkpoints import PARAMS, Checkpoint, Checkpoints, DamagedCheckpointError, digest
from vhred_jax.runs.export import Export, open_run
from vhred_jax.runs.folder import RunFolder


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    model: DialogueModel
    params: Params
    tokenizer: Tokenizer
    step: int
    cast: Cast

    @functools.cached_property
    def device_params(self) -> Params:
        return replicated(self.params)

    @functools.cached_property
    def parameters_sha256(self) -> str:
        return digest(self.params)

    @functools.cached_property
    def network(self) -> Network:
        return Network(self.model)

    def tokenized(self, records: Sequence[Record]) -> TokenCorpus:
        corpus = TokenCorpus.from_text([record.turns for record in records], self.tokenizer)
        return corpus.spoken_by(self.cast.of_turns(records)) if self.cast.names else corpus

    def read(self, corpus: TokenCorpus, initial: Situation | None = None) -> History:
        return History.read(self.network, self.device_params, corpus, initial)


def load_trained(workdir: str | Path, checkpoint: str = "best") -> TrainedModel:
    """The run's `best` or `latest` weights. Before any validation, the best are the latest. An export has one set."""
    folder = open_run(workdir)
    record = folder.read_record()
    tokenizer = folder.read_tokenizer(record)
    if isinstance(folder, Export):
        step, params = folder.manifest.step, unflatten_dict(folder.read_weights(), sep="/")
    else:
        loaded = _load_checkpoint(Checkpoints(folder.checkpoints), checkpoint)
        step, params = loaded.step, loaded.arrays[PARAMS]
    model = model_for(record.config, tokenizer.size)
    check_fit(model, params, folder)
    return TrainedModel(model, params, tokenizer, step, folder.read_cast(record))


def _load_checkpoint(checkpoints: Checkpoints, which: str) -> Checkpoint:
    latest = checkpoints.load_newest_sound([PARAMS])
    best_step = latest.progress["stopping"]["best_step"]
    if which == "latest" or best_step in (None, latest.step):
        return latest
    try:
        return checkpoints.load(best_step, [PARAMS])
    except DamagedCheckpointError as damage:
        raise UserError(f"{damage} It held the best weights. --checkpoint=latest gives step {latest.step}.") from None


def check_fit(model: DialogueModel, params: Params, folder: RunFolder) -> None:
    """Every parameter must be stored, in its shape, and nothing else."""
    if misfits := sorted({name for name, _ in model.parameter_shapes().items() ^ shapes_by_name(params).items()}):
        raise UserError(
            f"The checkpoint in {folder} does not fit the config in its run.json: see {', '.join(misfits)}."
        )
