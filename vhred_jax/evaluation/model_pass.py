"""Everything in an evaluation that needs the model."""

import dataclasses

import numpy as np

from vhred_jax.batching.queries import Queries
from vhred_jax.config import Decoding, Scoring
from vhred_jax.corpus.records import Record
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.decoding.writer import Writer, identities_of
from vhred_jax.evaluation.dialogues import BLOCK_TURNS, require_short_dialogues, score_turns
from vhred_jax.evaluation.likelihood import Scorer, TurnScores
from vhred_jax.evaluation.model_metrics import rank_of_first
from vhred_jax.terminal import progress_bar

_GAIN_SAMPLES = 4  # a mean over thousands of replies needs no more


class ModelPass:
    """Without `decoding`, no replies are generated."""

    def __init__(self, writer: Writer, scoring: Scoring, decoding: Decoding | None) -> None:
        self._writer, self._scoring, self._decoding = writer, scoring, decoding
        self._trained, self._config = writer.trained, writer.trained.model.config
        self.scores: list[TurnScores] = []
        self.given_labels: list[TurnScores] = []  # the same with true labels given, if all dialogues have them
        self.shuffled: list[np.ndarray] = []  # how much each reply's bound grows after another's context
        self.ranks: list[int] = []  # of each dialogue with distractors
        self.replies: list[list[str]] = []  # generated for each reply's context

    @property
    def draws_samples(self) -> bool:
        """Whether there is a latent or a label to weight out."""
        return self._config.has_latent or bool(self._trained.fields.labels)

    def scored_in(self, corpus: TokenCorpus) -> np.ndarray:
        """[turns] which are scored."""
        last_only = self._scoring.last_turn_only
        return corpus.replies(last_only) | (self._config.score_first_turn and not last_only)

    def run(self, corpus: TokenCorpus, records: list[Record]) -> None:
        require_short_dialogues(self._config, corpus, self._scoring.last_turn_only)
        samples = self._scoring.importance_samples if self.draws_samples else 1
        gain_samples = min(samples, _GAIN_SAMPLES) if self._config.has_latent else 0
        has_labels = corpus.turn_labels.size > 0 and corpus.turn_labels.min() >= 0
        given_samples = (samples if self._config.has_latent else 1) if has_labels else 0
        scored, last = corpus.turn_lengths * self.scored_in(corpus), corpus.turn_lengths[corpus.dialogue_bounds[1:] - 1]
        candidates = [len(each.distractors) + bool(each.distractors) for each in records]
        passes = samples + gain_samples + given_samples + 1
        work = passes * int(scored.sum()) + samples * int(last @ candidates)  # an estimate
        done = 0
        with progress_bar("scoring", work, "token") as bar:
            scorer = Scorer(self._trained.runner, self._scoring.seed, samples, 0, bar.update)
            for block in corpus.blocks(BLOCK_TURNS):
                own = records[done : (done := done + len(block))]
                scores = score_turns(
                    dataclasses.replace(scorer, gain_samples=gain_samples), block, self.scored_in(block)
                )
                self.scores.append(scores)
                if has_labels:
                    told = dataclasses.replace(scorer, given_labels=True)
                    self.given_labels.append(score_turns(told, block, self.scored_in(block)))
                replies = Queries.of_turns(block, np.flatnonzero(block.replies(self._scoring.last_turn_only)))
                self._shuffle(
                    dataclasses.replace(scorer, samples=1), block, replies, scores.first_bound[scores.is_reply]
                )
                self._rank(scorer, [each for each in own if each.distractors])
                self._write(block, own, replies)

    def _shuffle(self, scorer: Scorer, corpus: TokenCorpus, replies: Queries, in_place: np.ndarray) -> None:
        """One random cycle through the replies, so that none keeps its own context. Each keeps its speaker."""
        if self._config.has_conversation_latent:  # here g has not seen the reply, so it must not on either side
            in_place = scorer.score(corpus, replies).first_bound
        order = np.random.default_rng(self._scoring.seed).permutation(len(replies.turn))
        visitor = np.roll(order, -1)[np.argsort(order)]  # the reply that each context gets
        moved = replies.chosen(visitor)._replace(dialogue=replies.dialogue, turns_before=replies.turns_before)
        self.shuffled.append(scorer.score(corpus, moved).first_bound[np.argsort(visitor)] - in_place)

    def _rank(self, scorer: Scorer, records: list[Record]) -> None:
        """Each candidate for a last turn is scored in its place, under the same noise."""
        if not records:
            return
        candidates = [[each.turns[-1], *each.distractors] for each in records]
        corpus = self._trained.tokenized([*records, *(Record([text]) for each in candidates for text in each)])
        sizes, ends = list(map(len, candidates)), corpus.dialogue_bounds[1 : len(records) + 1]
        queries = Queries.of_turns(corpus, np.repeat(ends - 1, sizes))._replace(turn=ends[-1] + np.arange(sum(sizes)))
        scores = scorer.score(corpus, queries)
        self.ranks += map(rank_of_first, np.split(scores.weighted / scores.tokens, bounds_of(sizes)[1:-1]))

    def _write(self, corpus: TokenCorpus, records: list[Record], replies: Queries) -> None:
        if self._decoding:
            texts = [turn for record in records for turn in record.turns]
            identity = identities_of((texts[turn - 1] for turn in replies.turn), len(self.replies))
            unwritten = replies._replace(turn=np.full_like(replies.turn, -1), identity=identity)
            written = self._writer.replies(corpus, unwritten, self._decoding)
            self.replies += [[reply.turns[0] for reply in each] for each in written]
