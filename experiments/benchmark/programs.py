"""Every program that the devices run, with arguments from real batches."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from vhred_jax.batching.planner import Cursor
from vhred_jax.batching.queries import Queries
from vhred_jax.config import Config, Decoding
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.decoding.stepping import Job, ReplyIdentity, ReplySettings, Requests
from vhred_jax.decoding.writer import PoolShape, search
from vhred_jax.devices.parallel import Bundle, in_precision, tuning_for
from vhred_jax.devices.runner import Runner, read_batch
from vhred_jax.evaluation.likelihood import Scorer, score_batch
from vhred_jax.parts.slots import Parts
from vhred_jax.training.step import Learner
from vhred_jax.training.stepper import Feed, Position

STEPS, SAMPLES = 20, 100


class Work(NamedTuple):
    function: Callable[..., Any]
    calls: list[tuple[Any, ...]]  # its arguments, of one shape
    tokens: float  # in a call


@dataclasses.dataclass(frozen=True)
class Programs:
    """With weights of zero, which change nothing of what is run."""

    config: Config
    parts: Parts
    corpus: TokenCorpus
    tokenizer_size: int

    def training(self, devices: int = 1) -> Work:
        learner = dataclasses.replace(self._learner, devices=devices)
        feed, position, calls = Feed(self.config, learner, self.corpus, shards=[0]), Position(0, 0, Cursor()), []
        state = _zeros(lambda: learner.initial_state(self._params, feed.planner.capacity.pieces))
        for _ in range(STEPS):
            (given,), position = feed.inputs(position)
            calls.append((state, Bundle.of(given)))
        return Work(in_precision(learner.step, self.config.precision), calls, position.decoded_tokens / STEPS)

    def scoring(self) -> Work:
        """One pass of importance samples over one batch."""
        draws, is_vhcr = Scorer(self._runner, 0, SAMPLES).passes()[0], self.config.has_conversation_latent
        chunk, batch = self._batch(True, len(draws.number), None if is_vhcr else 0.0)
        function = functools.partial(score_batch, self._runner.model, draws_g=is_vhcr)
        tokens = self.corpus.turn_lengths[chunk].sum() * len(draws.number)
        return Work(in_precision(function, "float32"), [(self._params, (batch, draws))], float(tokens))

    def reading(self) -> Work:
        """The contexts of one batch of replies to be written."""
        chunk, batch = self._batch(False, 1, 0.0)
        function = in_precision(functools.partial(read_batch, self._runner.model), "float32")
        return Work(function, [(self._params, (batch, np.uint32(0)))], float(self.corpus.turn_lengths[chunk].sum()))

    def decoding(self, **settings: Any) -> Work:
        """Twice as many replies as the devices write at once, each as long as the corpus's mean turn."""
        length = round(float(self.corpus.turn_lengths.mean())) - 1
        decoding = Decoding(min_length=length, max_length=length, **settings)
        shape, (function, (arguments,), _) = PoolShape.choose(10**6, decoding, self._runner.tuning), self.reading()
        context, prior, _ = jax.tree.map(
            lambda each: np.zeros((shape.capacity, *each.shape[1:]), each.dtype), jax.eval_shape(function, *arguments)
        )
        replies, identity = 2 * shape.widths[0], ReplyIdentity(*np.zeros((4, shape.capacity), np.uint32))
        job = Job(
            Requests(context, prior, identity, ReplySettings.of(decoding, shape.capacity)), np.array(replies, np.int32)
        )
        function = functools.partial(
            search, self._runner.model, decoding=decoding, shape=shape, known_tokens=self.tokenizer_size
        )
        return Work(in_precision(function, "float32"), [(self._params, job)], replies * (length + 1))

    def by_name(self) -> dict[str, Callable[[], Work]]:
        return {
            "training": self.training,
            "scoring": self.scoring,
            "reading": self.reading,
            "sampling": self.decoding,
            "top_p": functools.partial(self.decoding, top_p=0.9),
            "beam_search": functools.partial(self.decoding, method="beam"),
        }

    def _batch(self, decodes: bool, samples: int, g_temperature: float | None) -> tuple[slice, Any]:
        block = next(self.corpus.blocks(2 * self._runner.tuning.scored_turns))
        queries = Queries.of_turns(block, np.arange(len(block.turn_lengths)))
        return next(self._runner.batcher(decodes, samples, g_temperature).rounds(block, queries, 1))[0]

    @functools.cached_property
    def _learner(self) -> Learner:
        return Learner.of(self.config, self.tokenizer_size, self.parts)

    @functools.cached_property
    def _params(self) -> Any:
        return _zeros(lambda: self._learner.initial_params(jax.random.key(0)))

    @functools.cached_property
    def _runner(self) -> Runner:
        return Runner(self._learner.model, self._params, tuning_for(self.config.tuned_for))


def _zeros(make: Callable[[], Any]) -> Any:
    return jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), jax.eval_shape(make))
