"""Opening a run's weights for use."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from vhred_jax.corpus.records import Record
from vhred_jax.corpus.speakers import Cast
from vhred_jax.corpus.tokenizers import Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import replicated
from vhred_jax.errors import UserError
from vhred_jax.inference.history import History
from vhred_jax.inference.network import Network
from vhred_jax.model.dialogue import DialogueModel, Params, Situation, model_for, shapes_by_name
from vhred_jax.runs.checkpoints import PARAMS, Checkpoints, digest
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
    """The run's `best` or `latest` weights. Before any validation, the best are the latest."""
    folder = RunFolder(workdir)
    record, checkpoints = folder.read_record(), Checkpoints(folder.checkpoints)
    tokenizer = folder.read_tokenizer(record)
    loaded = checkpoints.load_newest_sound([PARAMS])
    best_step = loaded.progress["stopping"]["best_step"]
    if checkpoint == "best" and best_step not in (None, loaded.step):
        loaded = checkpoints.load(best_step, [PARAMS])
    model = model_for(record.config, tokenizer.size)
    check_fit(model, loaded.arrays[PARAMS], folder)
    return TrainedModel(model, loaded.arrays[PARAMS], tokenizer, loaded.step, folder.read_cast(record))


def check_fit(model: DialogueModel, params: Params, folder: RunFolder) -> None:
    """Every parameter must be stored, in its shape, and nothing else."""
    if misfits := sorted({name for name, _ in model.parameter_shapes().items() ^ shapes_by_name(params).items()}):
        raise UserError(
            f"The checkpoint in {folder} does not fit the config in its run.json: see {', '.join(misfits)}."
        )
