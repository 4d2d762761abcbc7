"""Contexts as states in, replies as text out: the host's side of decoding."""

import dataclasses
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Dialogue
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.decoding.beam import BeamSearch
from vhred_jax.decoding.pool import work_through
from vhred_jax.decoding.sampling import Sampling
from vhred_jax.decoding.stepping import Job, Requests, Stepping, Written
from vhred_jax.errors import UserError
from vhred_jax.inference.network import History
from vhred_jax.model.dialogue import DialogueModel
from vhred_jax.model.latent import Gaussian
from vhred_jax.runs.trained import TrainedModel

FEW_REQUESTS = 32  # up to here a small program serves, which compiles and starts sooner
_FEW_ROWS, _CPU_ROWS, _ACCELERATOR_ROWS = 4, 256, 2048
_REQUESTS_PER_ROW = 8
# What a compiled program depends on.
_COMPILED_IN = (
    "method",
    "top_k",
    "top_p",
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
class _Layout:
    capacity: int  # requests per call and device
    widths: tuple[int, ...]

    @classmethod
    def choose(cls, requests: int, decoding: Decoding) -> "_Layout":
        beams = decoding.beam_width if decoding.method == "beam" else 1
        narrow = max(1, _FEW_ROWS // beams)
        if requests <= FEW_REQUESTS:
            return cls(FEW_REQUESTS, (narrow,))
        rows = _CPU_ROWS if jax.default_backend() == "cpu" else _ACCELERATOR_ROWS
        wide = max(1, rows // beams)
        return cls(rows * _REQUESTS_PER_ROW, (wide, wide // 8) if wide >= 8 else (wide,))


class Writer:
    """Only a change in the way of decoding compiles another program."""

    def __init__(self, trained: TrainedModel) -> None:
        self.trained, self._network, self._params = trained, trained.network, trained.device_params

    def read(self, dialogues: list[Dialogue], initial: np.ndarray | None = None) -> History:
        return self._network.read(self._params, TokenCorpus.from_text(dialogues, self.trained.tokenizer), initial)

    def check(self, decoding: Decoding) -> None:
        """Refuse what this model cannot do."""
        config, usable = self._network.config, self.trained.tokenizer.size - 2 + decoding.allow_unknown
        if not config.has_latent and (decoding.latent != "prior" or decoding.latent_temperature != 1):
            raise UserError(f"--latent and --latent_temperature have no meaning here: an {config.model} has no z.")
        if decoding.min_length > usable and (decoding.no_repeat_ngram or not usable):
            raise UserError(f"This model has too few tokens ({usable}) for --min_length={decoding.min_length}.")

    def posterior(self, context: np.ndarray, replies: list[str]) -> Gaussian:
        return self._network.latents(self._params, context, self.read([[each] for each in replies], context).encoded)[1]

    def replies(
        self,
        context: np.ndarray,
        identities: np.ndarray,
        decoding: Decoding,
        posteriors: tuple[Gaussian, ...] = (),
        first_sample: int = 0,
    ) -> list[list[Reply]]:
        """`decoding.samples` replies to each context [contexts, carried], with `decoding.given_replies` posteriors."""
        self.check(decoding)
        total = len(context) * decoding.samples
        layout = _Layout.choose(total, decoding)
        replies: list[Reply] = []
        for start in range(0, total, batch := layout.capacity * jax.local_device_count()):
            row, sample = np.divmod(np.arange(start, min(start + batch, total)), decoding.samples)
            given = jax.tree.map(lambda each, row=row: each[row], posteriors)
            latent = _given_latent(given, sample, decoding) if given else None
            identity = np.c_[identities[row], first_sample + sample, np.zeros_like(row)].astype(np.uint32)
            turns = list(self._continued(Requests(context[row], latent, identity), decoding, layout))
            texts, nats = zip(*turns, strict=True)
            totals = np.sum(nats, axis=0).tolist() if decoding.method == "beam" else [None] * len(row)
            replies += map(Reply, map(list, zip(*texts, strict=True)), totals)
        return [replies[start : start + decoding.samples] for start in range(0, total, decoding.samples)]

    def _continued(self, requests: Requests, decoding: Decoding, layout: _Layout) -> Iterator[tuple[list[str], Any]]:
        """Turn after turn, each read back as text like any other turn, and each with a new z from the prior."""
        texts: list[str] = []
        for turn in range(decoding.turns):
            if turn:
                context = self.read([[text] for text in texts], requests.context).final
                requests = Requests(context, None, requests.identity + np.array([0, 0, 0, 1], np.uint32))
            if requests.latent is None and self._network.config.has_latent:
                requests = requests._replace(latent=self._prior(requests.context, decoding))
            tokens, nats = self._write(requests, decoding, layout)
            lengths = (tokens == END).argmax(axis=1).tolist()
            texts = [self.trained.tokenizer.decode(ids[:n].tolist()) for ids, n in zip(tokens, lengths, strict=True)]
            yield texts, nats

    def _prior(self, context: np.ndarray, decoding: Decoding) -> Gaussian:
        no_reply = np.zeros((len(context), self._network.model.encoded_size), np.float32)
        prior = self._network.latents(self._params, context, no_reply)[0]
        return _widened(prior, 0 if decoding.latent == "mean" else decoding.latent_temperature)

    def _write(self, requests: Requests, decoding: Decoding, layout: _Layout) -> Written:
        """The requests are dealt to the devices like cards."""
        count, devices = len(requests.context), jax.local_device_count()
        dealt = np.arange(layout.capacity * devices).reshape(-1, devices).T
        job = Job(
            jax.tree.map(lambda each: each[np.minimum(dealt, count - 1)], requests),
            (dealt < count).sum(axis=1, dtype=np.int32),
            np.full(devices, decoding.seed, np.uint32),
            np.full(devices, min(decoding.temperature, 1e30), np.float32),
        )
        way = Decoding(**{name: getattr(decoding, name) for name in _COMPILED_IN})
        program = self._network.compiled(_search, way, layout, self.trained.tokenizer.size)
        row, device = np.divmod(np.arange(count), devices)
        return jax.tree.map(lambda each: each[device, row], jax.device_get(program(self._params, job)))


def identities_of(last_turns: Iterable[str], first_place: int) -> np.ndarray:
    """[contexts, 2] what a context's noise is drawn from: its place in the input, and a hash of its last turn.

    With the place alone, contexts that are answered one call at a time would all get the same noise.
    """
    hashes = [zlib.crc32(" ".join(turn.split()).encode()) for turn in last_turns]
    return np.c_[first_place + np.arange(len(hashes)), hashes]


def _search(model: DialogueModel, job: Job, decoding: Decoding, layout: _Layout, known_tokens: int) -> Written:
    stepping = Stepping(model, job, decoding, known_tokens)
    search = BeamSearch(stepping) if decoding.method == "beam" else Sampling(stepping)
    return work_through(search, job.count, layout.capacity, layout.widths)


def _given_latent(posteriors: tuple[Gaussian, ...], sample: np.ndarray, decoding: Decoding) -> Gaussian:
    if decoding.latent == "posterior":
        return _widened(posteriors[0], decoding.latent_temperature)
    (start, end), share = posteriors, (sample / (decoding.samples - 1)).astype(np.float32)[:, None]
    return _widened(start._replace(mean=(1 - share) * start.mean + share * end.mean), 0)


def _widened(latent: Gaussian, temperature: float) -> Gaussian:
    return latent._replace(variance=latent.variance * np.float32(temperature**2))
