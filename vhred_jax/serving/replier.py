"""A batch of tasks in, their choices out: the model's side of the server.

No reply depends on its neighbours, not even through rounding. A matrix product's last bits can change with its shape,
so one program of one shape reads every batch and another writes it, however full or empty the batch is.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Hashable, Sequence

import jax
import numpy as np

from vhred_jax.arrays import Array
from vhred_jax.batching.queries import FEW_ROWS
from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.decoding.stepping import ReplyIdentity, ReplySettings, Requests
from vhred_jax.decoding.writer import PoolShape, Reply, Writer
from vhred_jax.devices.runner import joined
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.runs.trained import TrainedModel
from vhred_jax.serving.config import MAX_WRITTEN
from vhred_jax.serving.protocol import ChatRequest, Choice, Json
from vhred_jax.serving.tasks import Task, TaskMaker

_TURNS_READ = 128  # in one batch, which then holds any context that is within the limits
_CPU_LANES = 8  # a lone reply pays for all of them; with fewer, a full batch is slower


class Replier:
    def __init__(self, trained: TrainedModel, defaults: Decoding, default_seed: int | None = None) -> None:
        tuning = trained.runner.tuning
        if tuning.spares_arithmetic:  # a CPU, whose grids would drop lanes as their sequences end
            tuning = tuning._replace(steps_per_trip=2, tokens_per_trip=1)
            lanes = max(1, _CPU_LANES // (defaults.beam_width if defaults.method == "beam" else 1))
        else:
            lanes = MAX_WRITTEN
        tuning = tuning._replace(scored_turns=_TURNS_READ, scored_rows=FEW_ROWS)
        self._trained, self._config, self._writer = trained, trained.model.config, Writer(trained, tuning)
        self._shape = PoolShape(MAX_WRITTEN, (lanes,), tuning)
        # Compiled for a top_p below 1, the program serves every value.
        self._compiled_for = dataclasses.replace(defaults, top_p=0.5) if defaults.method == "sample" else defaults
        self.tasks = TaskMaker(self._writer, defaults, default_seed)
        self.capacity = MAX_WRITTEN * len(trained.runner.devices)  # rows in one batch

    def warm_up(self) -> None:
        """Compile all that a request can need."""
        self.answer([self.tasks.task_for(ChatRequest(Record(["hi"])))])

    def answer(self, tasks: Sequence[Task]) -> list[list[Choice]]:
        """Each task's choices. Their rows may add up to `capacity`."""
        groups = collections.defaultdict(list)
        for number, task in enumerate(tasks):
            groups[self._way_of_reading(task.decoding)].append(number)
        order = list(itertools.chain(*groups.values()))
        requests = joined([self._read([tasks[number] for number in group]) for group in groups.values()])
        bounds = bounds_of([tasks[number].rows for number in order])
        rows = dict(zip(order, map(range, bounds, bounds[1:]), strict=True))
        if self._config.has_latent:
            requests = requests._replace(z=(z := self._drawn_z(requests)))
            for number, task in enumerate(tasks):
                if task.request.z is not None:
                    z[rows[number]] = task.request.z
        tokens = self._writer.decode(requests, self._compiled_for, self._shape).tokens
        return [self._choices(task, requests, tokens, rows[number]) for number, task in enumerate(tasks)]

    def _way_of_reading(self, decoding: Decoding) -> Hashable:
        """The settings that are one for a whole call of `Writer.requests`."""
        of_g = (decoding.seed, decoding.latent_temperature) if self._config.has_conversation_latent else ()
        return decoding.latent, of_g

    def _read(self, tasks: Sequence[Task]) -> Requests:
        """The context and prior of each row."""
        corpus = functools.reduce(TokenCorpus.followed_by, (task.corpus for task in tasks))
        queries = joined([task.query for task in tasks])._replace(dialogue=np.arange(len(tasks)))
        row = np.repeat(queries.dialogue, [task.rows for task in tasks])
        sample = np.concatenate([np.arange(task.rows) for task in tasks])
        settings = joined([ReplySettings.of(task.decoding, task.rows) for task in tasks])
        requests = self._writer.requests(corpus, queries, row, sample, tasks[0].decoding, seeds=settings.seed)
        return requests._replace(settings=settings)

    def _drawn_z(self, requests: Requests) -> np.ndarray:
        """Drawn before decoding, so that a client can be told its z, or give its own."""
        count = len(requests.settings.seed)
        padded = rows_of((requests.z, requests.identity, requests.settings), np.arange(self.capacity) % count)
        return np.array(_draw_z(*padded))[:count]

    def _choices(self, task: Task, requests: Requests, tokens: Array, rows: range) -> list[Choice]:
        most = min(task.request.max_tokens or task.decoding.max_length, task.decoding.max_length)
        replies, choices = [], []
        for row in rows:
            length = min(int((tokens[row] == END).argmax()), most)
            text = self._trained.tokenizer.decode(tokens[row, :length].tolist())
            labels = () if requests.context.labels is None else tuple(requests.context.labels.values[row].tolist())
            extras: Json = {"labels": self._trained.fields.label_names(labels)} if labels else {}
            if task.request.return_z:
                extras["z"] = rows_of(requests.z, row).tolist()
            replies.append(Reply([text], None, labels))
            choices.append(Choice(text, length, "length" if length == most else "stop", extras))
        best = self._writer.places_of_best(replies, task.corpus, task.query, task.decoding)
        return [choices[place].cut_at(task.request.stop) for place in best]


@jax.jit
def _draw_z(prior: Distribution, identity: ReplyIdentity, settings: ReplySettings) -> jax.Array:
    return settings.drawn(prior, settings.keys(identity))
