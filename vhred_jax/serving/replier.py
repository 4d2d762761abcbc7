"""Chat requests in, choices out: the model's side of the server.

No reply depends on its neighbours, not even through rounding: each context is read by itself, and all replies are
written by one compiled program whose number of lanes never changes.
"""

import dataclasses
import itertools
import secrets
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from vhred_jax.arrays import Array, PyTree
from vhred_jax.batching.queries import Queries
from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.decoding.generate import _speakers
from vhred_jax.decoding.stepping import ReplyIdentity, ReplySettings, Requests
from vhred_jax.decoding.writer import PoolShape, Writer, identities_of
from vhred_jax.devices.runner import joined
from vhred_jax.errors import UserError
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model import noise
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.serving.config import MAX_CONTEXT_TOKENS, MAX_MESSAGES
from vhred_jax.serving.protocol import ApiError, ChatRequest, Choice, Json, too_long
from vhred_jax.settings import SEED_LIMIT

_REPLIES_PER_DEVICE = 64  # in one batch
_CPU_LANES = 16
_GREEDY = 1e-30  # a temperature that leaves only the likeliest token
_OWN_ENCODER_TOKENS = 255  # a user's own encoder is compiled anew for a longer turn


class Task(NamedTuple):
    """A request that has been checked and tokenised."""

    request: ChatRequest
    corpus: TokenCorpus
    decoding: Decoding  # the server's, with this request's settings

    @property
    def prompt_tokens(self) -> int:
        return int(self.corpus.turn_lengths.sum())


class Replier:
    """`defaults` serve where a request is silent. Without `default_seed`, such a request gets a random one."""

    def __init__(self, writer: Writer, defaults: Decoding, default_seed: int | None = None) -> None:
        writer.check(defaults)
        self._writer, self._trained, self._config = writer, writer.trained, writer.trained.model.config
        self._defaults, self._default_seed = defaults, default_seed
        # Compiled for a top_p below 1, the program serves every value.
        self._compiled_for = dataclasses.replace(defaults, top_p=0.5) if defaults.method == "sample" else defaults
        runner, beams = self._trained.runner, defaults.beam_width if defaults.method == "beam" else 1
        is_cpu = runner.tuning.steps_per_trip == 1
        lanes = max(1, _CPU_LANES // beams) if is_cpu else _REPLIES_PER_DEVICE
        self._shape = PoolShape(_REPLIES_PER_DEVICE, (lanes,), runner.tuning)
        self.capacity = _REPLIES_PER_DEVICE * len(runner.devices)

    def description(self) -> Json:
        """What a client may choose."""
        config, defaults = self._config, self._defaults
        return {
            "architecture": config.model,
            "latent_size": config.latent_size if config.has_latent else 0,
            "labels": {},
            "method": defaults.method,
            "temperature": defaults.temperature,
            "latent_temperature": 0.0 if defaults.latent == "mean" else defaults.latent_temperature,
            "max_messages": MAX_MESSAGES,
        }

    def warm_up(self) -> None:
        """Compile all that any request can need."""
        tasks = [self.prepare(ChatRequest(Record(["hi"] * turns))) for turns in (1, MAX_MESSAGES)]
        self.write(tasks, list(map(self.read, tasks)))

    def prepare(self, request: ChatRequest) -> Task:
        """Refuse, with an `ApiError`, what this model cannot answer."""
        if not request.context.turns and not self._config.score_first_turn:
            raise ApiError("This model cannot open a dialogue: give a user's message.", param="messages")
        self._check_latent(request)
        task = Task(request, self._trained.tokenized([request.context]), self._decoding(request))
        if task.prompt_tokens > MAX_CONTEXT_TOKENS:
            raise too_long(f"The messages have {task.prompt_tokens} tokens, and the limit is {MAX_CONTEXT_TOKENS}.")
        if self._trained.model.parts.encoder and task.corpus.turn_lengths.max(initial=0) - 1 > _OWN_ENCODER_TOKENS:
            raise too_long(f"This model reads at most {_OWN_ENCODER_TOKENS} tokens in one message.")
        return task

    def read(self, task: Task) -> Requests:
        """The context and prior of each of its replies."""
        context, samples = task.request.context, np.arange(task.request.n)
        queries = Queries.after(task.corpus, identities_of(["".join(context.turns[-1:])], 0))
        queries = queries._replace(speaker=_speakers(self._writer, [context], [context.turns])[0])
        return self._writer.requests(task.corpus, queries, np.zeros_like(samples), samples, task.decoding)

    def write(self, tasks: Sequence[Task], readings: Sequence[Requests]) -> list[list[Choice]]:
        """Each task's choices, from what `read` gave for it. Together they may be `capacity` many."""
        requests = joined(readings)
        bounds = np.cumsum([0, *(task.request.n for task in tasks)])
        rows = [range(start, stop) for start, stop in itertools.pairwise(bounds)]
        if self._config.has_latent:
            requests = requests._replace(z=self._latents(requests, tasks, rows))
        tokens = self._writer._search(requests, self._compiled_for, self._shape).tokens
        return [
            [self._choice(task.request, task.decoding, tokens[row], rows_of(requests.z, row)) for row in own]
            for task, own in zip(tasks, rows, strict=True)
        ]

    def _check_latent(self, request: ChatRequest) -> None:
        config = self._config
        if not config.has_latent and (request.z is not None or request.return_z):
            raise ApiError(f"An {config.model} has no z.", param="z")
        if request.z is not None and len(request.z) != config.latent_size:
            raise ApiError(f"z must have {config.latent_size} numbers, not {len(request.z)}.", param="z")

    def _decoding(self, request: ChatRequest) -> Decoding:
        defaults = self._defaults
        changes: Json = {"seed": self._seed(request), "speaker": request.speaker or defaults.speaker}
        if request.max_tokens:
            changes["max_length"] = min(max(request.max_tokens, defaults.min_length), defaults.max_length)
        if request.latent_temperature is not None:
            changes |= {"latent": "prior", "latent_temperature": request.latent_temperature}
        if defaults.method == "sample":
            given = {"temperature": request.temperature, "top_p": request.top_p}
            changes |= {name: max(value, _GREEDY) for name, value in given.items() if value is not None}
        try:
            self._writer.check(decoding := dataclasses.replace(defaults, **changes))
        except UserError as error:
            raise ApiError(str(error)) from None
        return decoding

    def _seed(self, request: ChatRequest) -> int:
        if request.seed is not None:
            return request.seed % SEED_LIMIT
        if self._default_seed is not None:
            return self._default_seed
        # Clients ask for temperature 0 to get the same reply every time, which takes the same z.
        return 0 if request.temperature == 0 else secrets.randbelow(SEED_LIMIT)

    def _latents(self, requests: Requests, tasks: Sequence[Task], rows: Sequence[range]) -> np.ndarray:
        """Drawn before decoding, so that a client can be told its z, or give its own."""
        count = rows[-1].stop
        padded = rows_of((requests.z, requests.identity, requests.settings), np.arange(self.capacity) % count)
        z = np.array(_draw_z(*padded))[:count]
        for task, own in zip(tasks, rows, strict=True):
            if task.request.z is not None:
                z[own] = task.request.z
        return z

    def _choice(self, request: ChatRequest, decoding: Decoding, tokens: Array, z: PyTree) -> Choice:
        most = min(request.max_tokens or decoding.max_length, decoding.max_length)
        length = min(int((tokens == END).argmax()), most)
        text, reason = self._trained.tokenizer.decode(tokens[:length].tolist()), "length" if length == most else "stop"
        if stops := [text.index(stop) for stop in request.stop if stop in text]:
            text, reason = text[: min(stops)], "stop"
        return Choice(text, length, reason, {"z": z.tolist()} if request.return_z else {})


@jax.jit
def _draw_z(prior: Distribution, identity: ReplyIdentity, settings: ReplySettings) -> jax.Array:
    keys = noise.fold(jax.vmap(noise.root_key)(settings.seed), *identity)
    return noise.draw(prior, keys, settings.latent_temperature[:, None])
