"""Places in dialogues in, replies as text out: the host's side of decoding."""

import dataclasses
import difflib
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from vhred_jax.arrays import Params
from vhred_jax.batching.queries import Queries
from vhred_jax.batching.tuning import CPU, Tuning
from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Dialogue, Record
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.decoding.beam import BeamSearch
from vhred_jax.decoding.pool import work_through
from vhred_jax.decoding.sampling import Sampling
from vhred_jax.decoding.stepping import Job, ReplyIdentity, ReplySettings, Requests, Stepping, Written
from vhred_jax.errors import UserError
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model.base import BaseModel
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
            lanes = max(1, _FEW_ROWS // beams) if tuning.steps_per_trip == 1 else FEW_REQUESTS
            return cls(FEW_REQUESTS, (min(lanes, max(1, tuning.decoded_rows // beams)),), tuning)
        wide = max(1, tuning.decoded_rows // beams)
        return cls(tuning.decoded_rows * _REQUESTS_PER_ROW, (wide, wide // 8) if wide >= 8 else (wide,), tuning)


class Writer:
    """Only a change in the way of decoding compiles another program."""

    def __init__(self, trained: TrainedModel) -> None:
        self.trained, self._runner = trained, trained.runner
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
        if decoding.speaker and decoding.speaker not in (known := self.trained.cast.names):
            if not known:
                raise UserError("--speaker has no meaning here: this run was trained without --speakers.")
            by_lower = {name.lower(): repr(name) for name in known}
            close = ", ".join(
                by_lower[each] for each in difflib.get_close_matches(decoding.speaker.lower(), by_lower, cutoff=0)
            )
            raise UserError(f"This run knows no speaker {decoding.speaker!r}. The nearest names are {close}.")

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
        total = len(queries.turn) * decoding.samples
        shape = PoolShape.choose(total, decoding, self._runner.tuning)
        replies: list[Reply] = []
        for start in range(0, total, batch := shape.capacity * len(self._runner.devices)):
            row, sample = np.divmod(np.arange(start, min(start + batch, total)), decoding.samples)
            requests = self.requests(corpus, queries, row, sample, decoding)
            if z is not None:
                requests = requests._replace(z=z[row])
            speakers = (self._speakers(queries, decoding)[row], partners[row])
            replies += self.write(requests, speakers, decoding, shape)
        return [replies[start : start + decoding.samples] for start in range(0, total, decoding.samples)]

    def requests(
        self,
        corpus: TokenCorpus,
        queries: Queries,
        row: np.ndarray,
        sample: np.ndarray,
        decoding: Decoding,
        earlier: Context | None = None,
    ) -> Requests:
        """These samples of these queries, in order. Where z is taken from replies, they begin at a query's `turn`."""
        identity = ReplyIdentity(*np.array([*queries.identity[row].T, sample, np.zeros_like(sample)], np.uint32))
        queries = queries._replace(speaker=self._speakers(queries, decoding))
        if self._runner.config.has_conversation_latent:  # each sample draws its own g, and so has its own context
            queries, row = queries.chosen(row)._replace(identity=np.stack(identity, axis=1)), np.arange(len(row))
        else:
            queries, row = queries.chosen(slice(row[0], row[-1] + 1)), row - row[0]
        g_temperature = decoding.latent_temperature if decoding.latent == "prior" else 0.0
        context, prior, posterior = rows_of(
            self._runner.read(corpus, queries, decoding.seed, g_temperature, earlier), row
        )
        settings = ReplySettings.of(decoding, len(sample))
        if decoding.latent != "interpolate":
            return Requests(context, posterior if decoding.latent == "posterior" else prior, identity, settings)
        other = rows_of(self._runner.read(corpus, queries._replace(turn=queries.turn + 1)).posterior, row)
        share = (sample[:, None] / (decoding.samples - 1)).astype(np.float32)
        return Requests(
            context, (1 - share) * np.asarray(posterior.mean) + share * np.asarray(other.mean), identity, settings
        )

    def write(
        self, requests: Requests, speakers: Sequence[np.ndarray], decoding: Decoding, shape: PoolShape
    ) -> list[Reply]:
        """Turn after turn, each read back as text like any other turn, and each with a new z from the prior."""
        turns: list[list[str]] = []
        nats = []
        for turn in range(decoding.turns):
            if turn:
                corpus = self.tokenized([text] for text in turns[-1])
                queries = Queries.after(corpus, np.zeros((len(corpus), 2)))._replace(speaker=speakers[turn % 2])
                context, prior, _ = self._runner.read(corpus, queries, earlier=requests.context)
                identity = requests.identity._replace(turn=requests.identity.turn + 1)
                requests = Requests(context, prior, identity, requests.settings)
            written = self._search(requests, decoding, shape)
            rows = zip(written.tokens, (written.tokens == END).argmax(axis=1).tolist(), strict=True)
            turns.append([self.trained.tokenizer.decode(ids[:length].tolist()) for ids, length in rows])
            nats.append(written.nats)
        totals = np.sum(nats, axis=0).tolist() if decoding.method == "beam" else [None] * len(turns[0])  # type: ignore[arg-type]
        return list(map(Reply, map(list, zip(*turns, strict=True)), totals))

    def _speakers(self, queries: Queries, decoding: Decoding) -> np.ndarray:
        if not decoding.speaker:
            return queries.speaker
        return np.full_like(queries.speaker, self.trained.cast.numbers([decoding.speaker])[0])

    def _search(self, requests: Requests, decoding: Decoding, shape: PoolShape) -> Written:
        """The requests are dealt to the devices like cards."""
        runner, count = self._runner, len(requests.identity.place)
        dealt = np.arange(shape.capacity * len(runner.devices)).reshape(-1, len(runner.devices)).T
        jobs = [
            Job(rows_of(requests, own.clip(max=count - 1)), np.array(np.sum(own < count), np.int32)) for own in dealt
        ]
        any_top_p = 0.5 if decoding.top_p < 1 else 1.0  # one program serves every value
        way = Decoding(**{name: getattr(decoding, name) for name in _COMPILED_IN}, top_p=any_top_p)
        written = runner.run(search, runner.dealt(jobs), way, shape, self.trained.tokenizer.size)
        row, device = np.divmod(np.arange(count), len(runner.devices))
        return rows_of(jax.device_get(written), (device, row))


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
