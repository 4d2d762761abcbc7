"""What a model makes of some dialogues, from which follows the situation at any place in them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import rows_of
from vhred_jax.inference.network import Network, Spans
from vhred_jax.model.dialogue import Params, Situation
from vhred_jax.model.families.gaussian import Gaussian

_EMPTY_TURN = TokenCorpus.from_lengths(np.array([END]), np.zeros(1, np.int32), np.ones(1, np.int32))


class Places(NamedTuple):
    """Where turns stand, or are to be written."""

    dialogue: np.ndarray
    turns_before: np.ndarray
    speaker: np.ndarray

    @classmethod
    def of_turns(cls, corpus: TokenCorpus, turns: np.ndarray) -> "Places":
        return cls(corpus.turn_dialogues[turns], corpus.turn_numbers[turns], corpus.turn_speakers[turns])

    @classmethod
    def after(cls, corpus: TokenCorpus, speaker: Any = 0) -> "Places":
        """Each dialogue's end."""
        return cls(np.arange(len(corpus)), np.diff(corpus.dialogue_bounds), np.zeros(len(corpus), int) + speaker)


@dataclasses.dataclass(frozen=True)
class History:
    network: Network
    params: Params
    corpus: TokenCorpus
    encoded: np.ndarray  # [turns, encoded]; no columns for a language model
    earlier: np.ndarray  # [dialogues, window] the tokens before each dialogue
    states: np.ndarray | None  # [turns + dialogues, carried] at every place; None where they depend on VHCR's g

    @classmethod
    def read(cls, network: Network, params: Params, corpus: TokenCorpus, initial: Situation | None = None) -> "History":
        """`initial` holds the situations to go on from. Without it, the dialogues begin here."""
        config, encoded = network.config, network.encode(params, corpus)
        earlier = initial.recent if initial else np.full((len(corpus), config.window), END, np.int32)
        if config.has_conversation_latent and not initial:
            return cls(network, params, corpus, encoded, earlier, None)
        if initial:
            first = initial.state
        else:
            first = _opened(network, params, np.zeros((1, network.model.carried_size), np.float32))
            first = np.repeat(first, len(corpus), axis=0)
        bounds = corpus.dialogue_bounds
        if config.has_context:
            after = network.advance(params, encoded, Spans(bounds[:-1], np.diff(bounds)), first, every_turn=True)
        else:
            after = network.skim(params, corpus, first)
        return cls(network, params, corpus, encoded, earlier, np.insert(after, bounds[:-1], first, axis=0))

    def at(self, places: Places, choose_g: Callable[[Gaussian], np.ndarray] = lambda g: g.mean) -> Situation:
        """VHCR infers its g anew for each place, from the turns before it alone."""
        if self.states is not None:
            return self._situation(
                places, self.states[self._spans(places).first + places.dialogue + places.turns_before]
            )
        start = self._first_states(choose_g(self.conversation_latents(places)[0]))
        return self._situation(places, self.network.advance(self.params, self.encoded, self._spans(places), start))

    def conversation_latents(self, places: Places) -> tuple[Gaussian, Gaussian, np.ndarray]:
        """VHCR's q(g | the turns before each place), its prior, and their KL."""
        distinct, index = np.unique(np.stack(self._spans(places), axis=1), axis=0, return_inverse=True)
        return rows_of(self.network.conversation_latents(self.params, self.encoded, Spans(*distinct.T)), index)

    def before_each(self, ends: Places, g: np.ndarray) -> tuple[np.ndarray, Situation]:
        """Under a g for each of `ends`: all the turns before it, and their situations."""
        spans, start = self._spans(ends), self._first_states(g)
        turns, firsts = spans.turns(), spans.bounds()[:-1]
        states = np.roll(self.network.advance(self.params, self.encoded, spans, start, every_turn=True), 1, axis=0)
        states[firsts] = start
        return turns, self._situation(Places.of_turns(self.corpus, turns), states)

    def _spans(self, places: Places) -> Spans:
        return Spans(self.corpus.dialogue_bounds[places.dialogue], places.turns_before)

    def _first_states(self, g: np.ndarray) -> np.ndarray:
        return _opened(self.network, self.params, self.network.first_states(self.params, g))

    def _situation(self, places: Places, states: np.ndarray) -> Situation:
        recent = self.corpus.last_tokens(places.dialogue, places.turns_before, self.earlier[places.dialogue])
        return Situation(states, recent, places.speaker.astype(np.int32))


def _opened(network: Network, params: Params, states: np.ndarray) -> np.ndarray:
    """The contexts of first turns. Where those are learned, an empty turn precedes them."""
    if not (network.config.has_context and network.config.score_first_turn):
        return states
    zeros = np.zeros(len(states), int)
    return network.advance(params, network.encode(params, _EMPTY_TURN), Spans(zeros, zeros + 1), states)
