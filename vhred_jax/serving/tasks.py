"""From a client's request to a task for this model: its tokens and settings, or a refusal."""

import contextlib
import dataclasses
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from vhred_jax.batching.queries import Queries
from vhred_jax.config import Decoding
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.decoding.writer import Writer, identities_of
from vhred_jax.errors import UserError
from vhred_jax.serving.config import MAX_CONTEXT_TOKENS, MAX_MESSAGES, MAX_SAMPLES, MAX_WRITTEN
from vhred_jax.serving.protocol import ApiError, ChatRequest, Json, too_long
from vhred_jax.settings import SEED_LIMIT

_GREEDY = 1e-30  # a temperature that leaves only the likeliest token
_OWN_ENCODER_TOKENS = 255  # a user's own encoder is compiled anew for a longer turn


class Task(NamedTuple):
    request: ChatRequest
    corpus: TokenCorpus  # of one dialogue
    query: Queries  # the place after it, with the reply's speaker and labels
    decoding: Decoding  # the server's, with this request's settings

    @property
    def rows(self) -> int:
        """The replies to write, of which `request.n` are kept."""
        return self.request.n * self.decoding.candidates

    @property
    def prompt_tokens(self) -> int:
        """Each turn counts with its end token, and the background without."""
        return int(self.corpus.turn_lengths.sum() + self.corpus.openings.lengths[0] - 1)


@dataclasses.dataclass(frozen=True)
class TaskMaker:
    writer: Writer
    defaults: Decoding  # for whatever a request leaves out
    default_seed: int | None = None  # without it, a request that has no seed gets a random one

    def __post_init__(self) -> None:
        self.writer.check(self.defaults)

    def choices_offered(self) -> Json:
        """What a client may choose, and the defaults."""
        trained, defaults = self.writer.trained, self.defaults
        config = trained.model.config
        return {
            "architecture": config.model,
            "latent_size": config.latent_size if config.has_latent else 0,
            "labels": trained.fields.label_values,
            "default_labels": defaults.labels,
            "reads_background": config.reads_background,
            "method": defaults.method,
            "temperature": defaults.temperature,
            "latent_temperature": 0.0 if defaults.latent == "mean" else defaults.latent_temperature,
            "max_messages": MAX_MESSAGES,
            "max_n": min(MAX_SAMPLES, MAX_WRITTEN // defaults.candidates),
        }

    def task_for(self, request: ChatRequest) -> Task:
        """Refuses, with an `ApiError`, what this model cannot answer."""
        trained = self.writer.trained
        if not request.context.turns and not trained.model.config.score_first_turn:
            raise ApiError("This model cannot open a dialogue: give a user's message.", param="messages")
        self._check_latent(request)
        corpus = trained.tokenized([request.context])
        task = Task(request, corpus, self._query(request, corpus), self._decoding(request))
        if task.rows > MAX_WRITTEN:
            most = MAX_WRITTEN // self.defaults.candidates
            raise ApiError(f"n may be at most {most} here, as each reply is the best of several.", param="n")
        if task.prompt_tokens > MAX_CONTEXT_TOKENS:
            raise too_long(f"The messages have {task.prompt_tokens} tokens, and the limit is {MAX_CONTEXT_TOKENS}.")
        if trained.model.parts.encoder and corpus.with_openings().turn_lengths.max() - 1 > _OWN_ENCODER_TOKENS:
            raise too_long(f"This model reads at most {_OWN_ENCODER_TOKENS} tokens in one message.")
        return task

    def _check_latent(self, request: ChatRequest) -> None:
        config = self.writer.trained.model.config
        for name in ("z", "latent_temperature", "return_z"):
            if not config.has_latent and getattr(request, name) != getattr(ChatRequest, name):
                raise ApiError(f"An {config.model} has no z.", param=name)
        if request.z is not None and len(request.z) != config.latent_size:
            raise ApiError(f"z must have {config.latent_size} numbers, not {len(request.z)}.", param="z")

    def _query(self, request: ChatRequest, corpus: TokenCorpus) -> Queries:
        fields, context = self.writer.trained.fields, request.context
        if named := request.speaker or self.defaults.speaker:
            with _blaming("speaker"):
                self.writer.check(Decoding(speaker=named))
        with _blaming("labels"):
            given = self.defaults.labels | dict(request.labels)
            labels = fields.label_numbers({name: value for name, value in given.items() if value})
        speaker = fields.speakers.numbers([named or context.speaker_at(len(context.turns))])
        query = Queries.after(corpus, identities_of(["".join(context.turns[-1:])], 0))
        return query._replace(speaker=speaker, labels=labels[None])

    def _decoding(self, request: ChatRequest) -> Decoding:
        defaults = self.defaults
        changes: Json = {"seed": self._seed(request), "speaker": "", "label": ""}  # the query has those two
        if request.max_tokens:
            changes["max_length"] = min(max(request.max_tokens, defaults.min_length), defaults.max_length)
        if request.latent_temperature is not None:
            changes |= {"latent": "prior", "latent_temperature": request.latent_temperature}
        if defaults.method == "sample":
            given = {"temperature": request.temperature, "top_p": request.top_p}
            changes |= {name: max(value, _GREEDY) for name, value in given.items() if value is not None}
        return dataclasses.replace(defaults, **changes)

    def _seed(self, request: ChatRequest) -> int:
        if request.seed is not None:
            return request.seed % SEED_LIMIT
        if self.default_seed is not None:
            return self.default_seed
        # Clients ask for temperature 0 to get the same reply every time, which takes the same z.
        return 0 if request.temperature == 0 else secrets.randbelow(SEED_LIMIT)


@contextlib.contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise ApiError(str(error), param=field) from None
