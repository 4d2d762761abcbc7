"""Places in dialogues in, replies as text out: the host's side of decoding."""

import dataclasses
import difflib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Dialogue, Record
from vhred_jax.corpus.tokenizers import END
from vhred_jax.decoding.beam import BeamSearch
from vhred_jax.decoding.latents import LatentChoice
from vhred_jax.decoding.pool import work_through
from vhred_jax.decoding.sampling import Sampling
from vhred_jax.decoding.stepping import Job, Requests, Stepping, Written
from vhred_jax.devices.parallel import rows_of
from vhred_jax.errors import UserError
from vhred_jax.inference.history import History, Places
from vhred_jax.model.dialogue import DialogueModel, Situation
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

    def read(self, dialogues: list[Dialogue], initial: Situation | None = None) -> History:
        return self.trained.read(self.trained.tokenized(list(map(Record, dialogues))), initial)

    def check(self, decoding: Decoding) -> None:
        """Refuse what this model cannot do."""
        config, usable = self._network.config, self.trained.tokenizer.size - 2 + decoding.allow_unknown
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
        history: History,
        places: Places,
        identities: np.ndarray,
        decoding: Decoding,
        given: Sequence[np.ndarray] = (),
        first_sample: int = 0,
        partners: np.ndarray | None = None,
    ) -> list[list[Reply]]:
        """`decoding.samples` replies at each place.

        `given` holds the `decoding.given_replies` encoded replies to take z from. `partners` are the speakers of
        every second turn of a continuation.
        """
        self.check(decoding)
        if decoding.speaker:
            places = places._replace(speaker=self.trained.cast.numbers([decoding.speaker] * len(identities)))
        partners = np.zeros(len(identities), np.int32) if partners is None else partners
        total = len(identities) * decoding.samples
        layout = _Layout.choose(total, decoding)
        replies: list[Reply] = []
        for start in range(0, total, batch := layout.capacity * jax.local_device_count()):
            row, sample = np.divmod(np.arange(start, min(start + batch, total)), decoding.samples)
            identity = np.c_[identities[row], first_sample + sample, np.zeros_like(row)].astype(np.uint32)
            choice = LatentChoice(self.trained, decoding, identity)
            situation = history.at(rows_of(places, row), choice.g)
            requests = Requests(situation, choice.z(situation, rows_of(given, row)), identity)
            texts, nats = zip(*self._continued(requests, partners[row], decoding, layout), strict=True)
            totals = np.sum(nats, axis=0).tolist() if decoding.method == "beam" else [None] * len(row)
            replies += map(Reply, map(list, zip(*texts, strict=True)), totals)
        return [replies[start : start + decoding.samples] for start in range(0, total, decoding.samples)]

    def _continued(
        self, requests: Requests, partners: np.ndarray, decoding: Decoding, layout: _Layout
    ) -> Iterator[tuple[list[str], Any]]:
        """Turn after turn, each read back as text like any other turn, and each with a new z from the prior."""
        texts: list[str] = []
        speakers = (requests.situation.speaker, partners)
        for turn in range(decoding.turns):
            if turn:
                history = self.read([[text] for text in texts], requests.situation)
                situation = history.at(Places.after(history.corpus, speakers[turn % 2]))
                identity = requests.identity + np.array([0, 0, 0, 1], np.uint32)
                requests = Requests(situation, LatentChoice(self.trained, decoding, identity).z(situation), identity)
            tokens, nats = self._write(requests, decoding, layout)
            lengths = (tokens == END).argmax(axis=1).tolist()
            texts = [self.trained.tokenizer.decode(ids[:n].tolist()) for ids, n in zip(tokens, lengths, strict=True)]
            yield texts, nats

    def _write(self, requests: Requests, decoding: Decoding, layout: _Layout) -> Written:
        """The requests are dealt to the devices like cards."""
        count, devices = len(requests.identity), jax.local_device_count()
        dealt = np.arange(layout.capacity * devices).reshape(-1, devices).T
        job = Job(
            rows_of(requests, np.minimum(dealt, count - 1)),
            (dealt < count).sum(axis=1, dtype=np.int32),
            np.full(devices, decoding.seed, np.uint32),
            np.full(devices, min(decoding.temperature, 1e30), np.float32),
        )
        way = Decoding(**{name: getattr(decoding, name) for name in _COMPILED_IN})
        program = self._network.compiled(_search, way, layout, self.trained.tokenizer.size)
        row, device = np.divmod(np.arange(count), devices)
        return rows_of(jax.device_get(program(self._params, job)), (device, row))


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
