"""Places in dialogues in, replies as text out: the host's side of decoding."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from vhred_jax.arrays import Array, Params
from vhred_jax.batching.queries import Queries
from vhred_jax.batching.tuning import CPU, Tuning
from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Dialogue, Record
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.decoding.beam import BeamSearch
from vhred_jax.decoding.labels import drawn_labels
from vhred_jax.decoding.pool import work_through
from vhred_jax.decoding.reranking import MOST_OTHER_TURNS, OTHER_CONTEXTS, mutual_information_scores
from vhred_jax.decoding.sampling import Sampling
from vhred_jax.decoding.stepping import Job, ReplyIdentity, ReplySettings, Requests, Stepping, Written
from vhred_jax.devices.runner import Runner
from vhred_jax.errors import UserError
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model.base import BaseModel, Inferred
from vhred_jax.model.terms import Context
from vhred_jax.runs.trained import TrainedModel

FEW_REQUESTS = 32  # up to here a small program serves, which compiles and starts sooner
_FEW_ROWS = 4
_REQUESTS_PER_ROW = 8
# What a compiled program depends on.
_COMPILED_IN = (
    "method",
    "top_k",
    "beam_width",
    "min_length",
    "max_length",
    "no_repeat_ngram",
    "allow_unknown",
)


class Reply(NamedTuple):
    turns: Dialogue  # as many as `Decoding.turns`
    nats: float | None  # from beam search: the sum of each turn's -log p(turn | context, z)
    labels: tuple[int, ...] = ()  # under which the first turn was written; see `TurnFields.label_names`


@dataclasses.dataclass(frozen=True)
class PoolShape:
    capacity: int  # requests per call and device
    widths: tuple[int, ...]
    tuning: Tuning

    @classmethod
    def choose(cls, requests: int, decoding: Decoding, tuning: Tuning) -> "PoolShape":
        beams = decoding.beam_width if decoding.method == "beam" else 1
        if requests <= FEW_REQUESTS:
            # On an accelerator, more lanes take no more time.
            lanes = max(1, _FEW_ROWS // beams) if tuning.spares_arithmetic else FEW_REQUESTS
            return cls(FEW_REQUESTS, (min(lanes, max(1, tuning.decoded_rows // beams)),), tuning)
        wide = max(1, tuning.decoded_rows // beams)
        return cls(tuning.decoded_rows * _REQUESTS_PER_ROW, (wide, wide // 8) if wide >= 8 else (wide,), tuning)


class Writer:
    """Only a change in the way of decoding compiles another program."""

    def __init__(self, trained: TrainedModel, tuning: Tuning | None = None) -> None:
        self.trained, runner = trained, trained.runner
        self._runner = runner if tuning is None else Runner(runner.model, runner.params, tuning)
        # How many times more replies the devices write at once than one CPU does.
        self.breadth = len(self._runner.devices) * self._runner.tuning.decoded_rows // CPU.decoded_rows

    def tokenized(self, dialogues: Iterable[Dialogue]) -> TokenCorpus:
        return self.trained.tokenized(list(map(Record, dialogues)))

    def check(self, decoding: Decoding) -> None:
        """Refuse what this model cannot do."""
        config, usable = self._runner.config, self.trained.tokenizer.size - 2 + decoding.allow_unknown
        if not config.has_latent and (decoding.latent != "prior" or decoding.latent_temperature != 1):
            raise UserError(f"--latent and --latent_temperature have no meaning here: an {config.model} has no z.")
        if decoding.min_length > usable and (decoding.no_repeat_ngram or not usable):
            raise UserError(f"This model has too few tokens ({usable}) for --min_length={decoding.min_length}.")
        if decoding.speaker:
            if not self.trained.fields.speakers.names:
                raise UserError("--speaker has no meaning here: this run was trained without --speakers.")
            self.trained.fields.speakers.known_number(decoding.speaker, "speaker")
        if decoding.label_strength != 1 and not self.trained.fields.labels:
            raise UserError("--label_strength has no meaning here: this run was trained without --labels.")
        self.trained.fields.label_numbers(decoding.labels)

    def replies(
        self,
        corpus: TokenCorpus,
        queries: Queries,
        decoding: Decoding,
        partners: np.ndarray | None = None,
        z: np.ndarray | None = None,
    ) -> list[list[Reply]]:
        """`decoding.samples` replies for each query, whose identity is from `identities_of`.

        `partners` are the speakers of every second turn of a continuation. `z` [queries, latent] replaces the draws.
        """
        partners = np.zeros_like(queries.speaker) if partners is None else partners
        per_query = decoding.samples * decoding.candidates
        total = len(queries.turn) * per_query
        shape = PoolShape.choose(total, decoding, self._runner.tuning)
        replies: list[Reply] = []
        for start in range(0, total, batch := shape.capacity * len(self._runner.devices)):
            row, sample = np.divmod(np.arange(start, min(start + batch, total)), per_query)
            requests = self.requests(corpus, queries, row, sample, decoding)
            if z is not None:
                requests = requests._replace(z=z[row])
            speakers = (self._steered(queries, decoding).speaker[row], partners[row])
            replies += self.write(requests, speakers, decoding, shape)
        replies = [replies[place] for place in self.places_of_best(replies, corpus, queries, decoding)]
        return [replies[start : start + decoding.samples] for start in range(0, len(replies), decoding.samples)]

    def places_of_best(
        self,
        replies: list[Reply],
        corpus: TokenCorpus,
        queries: Queries,
        decoding: Decoding,
        earlier: Context | None = None,
    ) -> np.ndarray:
        """Of the best of each `decoding.candidates` replies in a row. Every query has equally many."""
        firsts = np.arange(0, len(replies), decoding.candidates)
        if decoding.candidates == 1:
            return firsts
        row = np.arange(len(replies)) // (len(replies) // len(queries.turn))
        labels = np.array([each.labels for each in replies], np.int32)
        places = self._steered(queries, decoding).chosen(row)._replace(labels=labels)
        candidates, others = self.tokenized(each.turns for each in replies), self.other_contexts
        scores = mutual_information_scores(self._runner, corpus, places, candidates, others, decoding, earlier)
        return firsts + scores.reshape(-1, decoding.candidates).argmax(axis=1)

    @functools.cached_property
    def other_contexts(self) -> TokenCorpus:
        """A fixed sample of the model's own dialogues, so that p(reply) depends on no input and needs no corpus."""
        start = self.tokenized([[] if self._runner.config.score_first_turn else [""]])
        decoding = Decoding(samples=OTHER_CONTEXTS, turns=MOST_OTHER_TURNS, min_length=0)
        (written,) = self.replies(start, Queries.after(start, identities_of([""], 0)), decoding)
        return self.tokenized(each.turns[: 1 + number % MOST_OTHER_TURNS] for number, each in enumerate(written))

    def requests(
        self,
        corpus: TokenCorpus,
        queries: Queries,
        row: np.ndarray,
        sample: np.ndarray,
        decoding: Decoding,
        earlier: Context | None = None,
        seeds: np.ndarray | None = None,
    ) -> Requests:
        """These samples of these queries, in order. Where z is taken from replies, they begin at a query's `turn`.

        `seeds` [replies] take the place of `decoding.seed`, for all but VHCR's g.
        """
        identity = ReplyIdentity(*np.array([*queries.identity[row].T, sample, np.zeros_like(sample)], np.uint32))
        queries, settings = self._steered(queries, decoding), ReplySettings.of(decoding, len(sample))
        if seeds is not None:
            settings = settings._replace(seed=seeds.astype(np.uint32))
        if self._runner.config.has_conversation_latent:  # each sample draws its own g, and so has its own context
            queries, row = queries.chosen(row)._replace(identity=np.stack(identity, axis=1)), np.arange(len(row))
        else:
            queries, row = queries.chosen(slice(row[0], row[-1] + 1)), row - row[0]
        g_temperature = decoding.latent_temperature if decoding.latent == "prior" else 0.0
        read = functools.partial(
            self._runner.read, corpus, seed=decoding.seed, g_temperature=g_temperature, earlier=earlier
        )
        if decoding.latent == "prior":
            context, prior, posterior = _with_drawn_labels(read, queries, row, (settings.seed, *identity))
        else:  # with the likeliest labels
            context, prior, posterior = rows_of(read(queries), row)
        if decoding.latent != "interpolate":
            return Requests(context, posterior if decoding.latent == "posterior" else prior, identity, settings)
        assert posterior is not None
        other = rows_of(self._runner.read(corpus, queries._replace(turn=queries.turn + 1)).posterior, row)
        share = (sample[:, None] / (decoding.samples - 1)).astype(np.float32)
        return Requests(
            context, (1 - share) * np.asarray(posterior.mean) + share * np.asarray(other.mean), identity, settings
        )

    def write(
        self, requests: Requests, speakers: Sequence[np.ndarray], decoding: Decoding, shape: PoolShape
    ) -> list[Reply]:
        """Turn after turn, each read back as text like any other turn, and each with new labels and z."""
        turns: list[list[str]] = []
        nats = []
        first_labels, count = requests.context.labels, len(requests.identity.place)
        labels = [()] * count if first_labels is None else list(map(tuple, first_labels.values.tolist()))
        for turn in range(decoding.turns):
            if turn:
                corpus = self.tokenized([text] for text in turns[-1])
                queries = Queries.after(corpus, np.zeros((len(corpus), 2)))._replace(speaker=speakers[turn % 2])
                identity = requests.identity._replace(turn=requests.identity.turn + 1)
                read = functools.partial(self._runner.read, corpus, earlier=requests.context)
                noise = (requests.settings.seed, *identity)
                context, prior, _ = _with_drawn_labels(read, queries, np.arange(count), noise)
                requests = Requests(context, prior, identity, requests.settings)
            written = self.decode(requests, decoding, shape)
            rows = zip(written.tokens, (written.tokens == END).argmax(axis=1).tolist(), strict=True)
            turns.append([self.trained.tokenizer.decode(ids[:length].tolist()) for ids, length in rows])
            nats.append(written.nats)
        totals = np.sum(nats, axis=0).tolist() if decoding.method == "beam" else [None] * len(turns[0])  # type: ignore[arg-type]
        return list(map(Reply, map(list, zip(*turns, strict=True)), totals, labels))

    def _steered(self, queries: Queries, decoding: Decoding) -> Queries:
        """With the speaker and labels that `decoding` names, in place of their own."""
        fields = self.trained.fields
        if decoding.speaker:
            number = fields.speakers.known_number(decoding.speaker, "speaker")
            queries = queries._replace(speaker=np.full(len(queries.speaker), number, np.int32))
        if decoding.labels:
            numbers = fields.label_numbers(decoding.labels)
            queries = queries._replace(labels=np.where(numbers >= 0, numbers, queries.labels))
        if decoding.label_strength != 1:  # a label that will be drawn keeps the model's own distribution
            strengths = np.where(queries.labels >= 0, decoding.label_strength, 1).astype(np.float32)
            queries = queries._replace(label_strengths=strengths)
        return queries

    def decode(self, requests: Requests, decoding: Decoding, shape: PoolShape) -> Written:
        """One turn's tokens for each request. They are dealt to the devices like cards."""
        runner, count = self._runner, len(requests.identity.place)
        dealt = np.arange(shape.capacity * len(runner.devices)).reshape(-1, len(runner.devices)).T
        jobs = [
            Job(rows_of(requests, own.clip(max=count - 1)), np.array(np.sum(own < count), np.int32)) for own in dealt
        ]
        any_top_p = 0.5 if decoding.top_p < 1 else 1.0  # one program serves every value
        way = Decoding(**{name: getattr(decoding, name) for name in _COMPILED_IN}, top_p=any_top_p)
        written = runner.run(search, runner.dealt(jobs, is_reused=False), way, shape, self.trained.tokenizer.size)
        row, device = np.divmod(np.arange(count), len(runner.devices))
        return rows_of(jax.device_get(written), (device, row))


def _with_drawn_labels(
    read: Callable[[Queries], Inferred], queries: Queries, row: np.ndarray, identity: Sequence[Array]
) -> Inferred:
    """A row for each reply. The prior of z depends on the labels, so it is read again once they are drawn."""
    inferred = rows_of(read(queries), row)
    if (queries.labels >= 0).all():
        return inferred
    labels = drawn_labels(queries.labels[row], inferred.context.labels.log_prior, identity)
    return read(queries.chosen(row)._replace(labels=labels))


def identities_of(last_turns: Iterable[str], first_place: int) -> np.ndarray:
    """[contexts, 2] what a context's noise is drawn from: its place in the input, and a hash of its last turn.

    With the place alone, contexts that are answered one call at a time would all get the same noise.
    """
    hashes = [zlib.crc32(" ".join(turn.split()).encode()) for turn in last_turns]
    return np.c_[first_place + np.arange(len(hashes)), hashes]


def search(
    model: BaseModel, params: Params, job: Job, decoding: Decoding, shape: PoolShape, known_tokens: int
) -> Written:
    stepping = Stepping(model, params, job, decoding, shape.tuning, known_tokens)
    method = BeamSearch(stepping) if decoding.method == "beam" else Sampling(stepping)
    return work_through(method, job.used, shape.capacity, shape.widths, shape.tuning.tokens_per_trip)
