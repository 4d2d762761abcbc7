"""A model with its weights on this process's devices, for scoring and decoding."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence

import jax
import numpy as np

from vhred_jax.arrays import Params, PyTree
from vhred_jax.batching.batch import Batch, Carried
from vhred_jax.batching.queries import Queries, QueryBatcher, dialogues_of
from vhred_jax.batching.tuning import Tuning
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import Program, fetched, replicated, sharded, stack
from vhred_jax.devices.runtime import compiler_options
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model.base import BaseModel, Inferred
from vhred_jax.model.noise import root_key
from vhred_jax.model.terms import Context

_PROGRAMS_KEPT = 64  # each holds memory mappings, of which a process has a limited number


class Runner:
    """Always in float32: a score should not depend on how training was sped up."""

    def __init__(self, model: BaseModel, params: Params, tuning: Tuning) -> None:
        self.model = model.clone(config=dataclasses.replace(model.config, precision="float32"))
        self.config, self.tuning, self.devices = self.model.config, tuning, jax.local_devices()
        self.params = replicated(params, self.devices)

    def run(self, function: Callable[..., PyTree], shards: PyTree, *constants: Hashable) -> PyTree:
        """Start `function(model, params, shard, *constants)` on each device. `shards` are from `dealt`."""
        return program_of(self.model, function, constants)(self.params, shards)

    def dealt(self, shards: Sequence[PyTree], is_reused: bool = True) -> PyTree:
        """One for each device. Devices that are left over repeat the last.

        Unless they are reused, they stay on the host: a program takes many small arrays faster than `device_put` does.
        """
        shards = [*shards, *[shards[-1]] * (len(self.devices) - len(shards))]
        return sharded(shards, self.devices) if is_reused else stack(shards)

    def batcher(self, decodes: bool, samples: int, g_temperature: float | None) -> QueryBatcher:
        whole_turns = self.model.parts.encoder is not None
        return QueryBatcher(self.config, self.tuning, whole_turns, decodes, samples, g_temperature)

    @functools.cached_property
    def _zero_state(self) -> PyTree:
        shapes = jax.eval_shape(lambda: self.model.zero_state(1))
        return jax.tree.map(lambda each: np.zeros(each.shape, np.float32), shapes)

    def read(
        self,
        corpus: TokenCorpus,
        queries: Queries,
        seed: int = 0,
        g_temperature: float = 0.0,
        earlier: Context | None = None,
    ) -> Inferred:
        """Each query's context, prior and posterior. With `earlier`, the dialogues go on from those contexts."""
        return self._by_query(read_batch, self.batcher(False, 1, g_temperature), corpus, queries, seed, earlier)

    def bounds(self, corpus: TokenCorpus, queries: Queries, seed: int, earlier: Context | None = None) -> np.ndarray:
        """[queries] each reply's negative ELBO under one draw."""
        return self._by_query(bound_batch, self.batcher(True, 1, 0.0), corpus, queries, seed, earlier)

    def _by_query(
        self,
        function: Callable[..., PyTree],
        batcher: QueryBatcher,
        corpus: TokenCorpus,
        queries: Queries,
        seed: int,
        earlier: Context | None,
    ) -> PyTree:
        def continued(chunk: slice, batch: Batch) -> Batch:
            """Fresh dialogues get a state too, so that one program serves both."""
            dialogues = dialogues_of(queries.chosen(chunk), len(batch.replies.turn))
            state = (
                rows_of(self._zero_state, np.zeros_like(dialogues))
                if earlier is None
                else rows_of(earlier.state, dialogues)
            )
            return batch._replace(carried=Carried(state, np.full(len(dialogues), earlier is not None)))

        def started() -> Iterator[tuple[list[slice], PyTree]]:
            recent = None if earlier is None else np.asarray(earlier.recent)
            for batches in batcher.rounds(corpus, queries, len(self.devices), recent):
                shards = self.dealt([(continued(*each), np.uint32(seed)) for each in batches], is_reused=False)
                yield [chunk for chunk, _ in batches], self.run(function, shards)

        return joined(
            rows_of(readings, (device, slice(chunk.stop - chunk.start)))
            for chunks, readings in fetched(started())
            for device, chunk in enumerate(chunks)
        )


def read_batch(model: BaseModel, params: Params, shard: tuple[Batch, jax.Array]) -> Inferred:
    batch, seed = shard
    return model.apply({"params": params}, batch, root_key(seed), method="read")  # type: ignore[return-value]


def bound_batch(model: BaseModel, params: Params, shard: tuple[Batch, jax.Array]) -> jax.Array:
    batch, seed = shard
    terms: PyTree = model.apply({"params": params}, batch, root_key(seed))
    return terms.reconstruction + terms.kl


def joined(trees: Iterator[PyTree] | Sequence[PyTree]) -> PyTree:
    """The rows of all, in order."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


@functools.lru_cache(_PROGRAMS_KEPT)
def program_of(model: BaseModel, function: Callable[..., PyTree], constants: tuple[Hashable, ...]) -> Program:
    """Runs of one model, such as its seeds, share their programs."""

    def with_model(params: Params, shard: PyTree) -> PyTree:
        return function(model, params, shard, *constants)

    return Program(with_model, jax.local_devices(), "float32", compiler_options(deterministic=True))
