"""From a config to a model."""

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from vhred_jax.arrays import Params
from vhred_jax.batching.padding import PaddedBatch
from vhred_jax.config import Config, ModelConfig
from vhred_jax.model.base import BaseModel
from vhred_jax.model.dialogue import DialogueModel
from vhred_jax.model.language_model import LanguageModel
from vhred_jax.parts.slots import Parts

# The least that passes through every part of a model: one dialogue of two empty turns.
SMALLEST_BATCH = PaddedBatch(np.ones((1, 2, 1), np.int32), *np.ones((3, 1, 2), np.int32))


def build_model(
    config: Config, tokenizer_size: int, parts: Parts | None = None, label_sizes: tuple[int, ...] = ()
) -> BaseModel:
    """The Flax module that `config` describes, for a tokeniser of this many tokens and labels of these many classes."""
    size = max(tokenizer_size, config.vocabulary_size) if config.pad_vocabulary else tokenizer_size
    own = (parts or Parts()).of_model
    if not config.has_context:
        return LanguageModel(config.only(ModelConfig), size, own)
    return DialogueModel(
        config.only(ModelConfig), size, own, label_sizes, has_bag_of_words=config.has_latent and config.bow_weight > 0
    )


def initial_params(model: BaseModel, key: jax.Array) -> Params:
    return model.init(key, SMALLEST_BATCH, key)["params"]


def parameter_shapes(model: BaseModel) -> dict[str, tuple[int, ...]]:
    """Without allocating anything."""
    with jax.enable_x64(False):
        return shapes_by_name(jax.eval_shape(lambda: initial_params(model, jax.random.key(0))))


def shapes_by_name(params: Params) -> dict[str, tuple[int, ...]]:
    return {name: tuple(each.shape) for name, each in flatten_dict(params, sep="/").items()}
