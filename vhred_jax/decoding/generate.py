"""Contexts in, replies out."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Dialogue
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.decoding.sampling import Requests, sample_replies
from vhred_jax.devices.parallel import map_rows
from vhred_jax.errors import UserError
from vhred_jax.inference.network import BLOCK_TURNS, Network
from vhred_jax.model.dialogue import Params
from vhred_jax.runs.trained import TrainedModel

_ROWS_PER_CALL = 32


def generate(trained: TrainedModel, contexts: Sequence[Dialogue], decoding: Decoding) -> Iterator[list[str]]:
    """The replies to each context, in order. An empty context asks for a dialogue's first turn."""
    if not trained.model.config.score_first_turn and not all(contexts):
        raise UserError(
            f"Context {[bool(each) for each in contexts].index(False) + 1} has no turns, and this model was "
            "trained with --noscore_first_turn, so it cannot open a dialogue."
        )
    network, params, tokenizer = Network(trained.model), trained.device_params, trained.tokenizer
    sampler = network.compiled(functools.partial(sample_replies, decoding=decoding, known_tokens=tokenizer.size))
    done = 0
    corpus = network.model.view_of(TokenCorpus.from_text(contexts, tokenizer))
    for block in corpus.blocks(max(1, BLOCK_TURNS // decoding.samples)):
        place, sample = np.divmod(np.arange(len(block) * decoding.samples), decoding.samples)
        seeds = np.full(len(place), decoding.seed, np.uint32)
        requests = Requests(_final_contexts(network, params, block)[place], seeds, done + place, sample)
        tokens = map_rows(sampler, params, requests, _ROWS_PER_CALL)
        for replies in tokens.reshape(len(block), decoding.samples, -1):
            yield [tokenizer.decode(reply[reply != END].tolist()) for reply in replies]
        done += len(block)


def _final_contexts(network: Network, params: Params, block: TokenCorpus) -> np.ndarray:
    """[dialogues, carried] the state after each dialogue's last turn."""
    if network.config.has_context:
        return network.read(params, block)[1][block.dialogue_bounds[1:] - 1]
    return network.decode(params, block, network.dialogues_as_passages(block), score=False)[1]
