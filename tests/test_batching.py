"""Seeded property tests of packing and of the choice of each step's turns."""

import collections

import jax
import numpy as np
import pytest

from tests.support import letters, read, small_config, tokenized
from vhred_jax.batching.lanes import GridShape, balance, fullest_bin, pack, pack_in_segments
from vhred_jax.batching.planner import Cursor, Planner
from vhred_jax.batching.steps import StepBuilder
from vhred_jax.batching.tuning import CPU
from vhred_jax.corpus.tokenizers import WhitespaceTokenizer
from vhred_jax.corpus.tokens import TokenCorpus


def epoch(planner, number=0):
    cursor = Cursor(number)
    while cursor.begun < len(planner.corpus) or cursor.unfinished:
        pieces, cursor = planner.next_step(cursor)
        yield pieces


@pytest.mark.parametrize("seed", range(20))
def test_packing_holds_every_position_once_in_its_lane_and_has_no_holes(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.geometric(0.15, rng.integers(1, 40)) - 1
    used = lengths.sum()
    lanes, source, _ = pack(lengths, GridShape(int(used + rng.integers(1, 3)), (8, 4), used + 1, CPU))
    assert (lanes.position[used:] == -1).all()
    for sequence, length in enumerate(lengths):
        rows = np.flatnonzero(lanes.sequence[:used] == sequence)
        assert lanes.position[rows].tolist() == list(range(length))
        assert (source[rows] == lengths[:sequence].sum() + np.arange(length)).all()
        assert (lanes.first_row[sequence], lanes.last_row[sequence]) == ((rows[0], rows[-1]) if length else (-1, -1))
        steps = np.searchsorted(lanes.step_bounds, rows, side="right") - 1
        assert (np.diff(steps) == 1).all()
        assert len(set(rows - lanes.step_bounds[steps])) <= 1
    running = np.diff(lanes.step_bounds)
    assert running.max() <= 8
    assert (running[lanes.phase_ends[0] :] <= 4).all()
    assert not running[lanes.phase_ends[1] :].any()


@pytest.mark.parametrize("parts", [1, 2, 3, 8])
def test_divided_sequences_always_fit(parts):
    rng = np.random.default_rng(parts)
    for _ in range(200):
        lengths = rng.integers(rng.integers(0, 20), 21, rng.integers(1, 30))
        part, _ = balance(lengths, parts)
        assert np.bincount(part, lengths).max() <= fullest_bin(lengths.sum(), lengths.max(), parts)


def test_segments_cover_each_sequence_in_order():
    lengths = np.array([5, 0, 700, 1, 33, 64, 65, *[3] * 50, *[1] * 90])
    sources = collections.defaultdict(list)
    for lanes, source, sequences in pack_in_segments(lengths, GridShape(64, (8, 4), 64, CPU), 20):
        for row in np.flatnonzero(lanes.position >= 0):
            sources[sequences[lanes.sequence[row]]].append(source[row])
    assert [each for sequence in sorted(sources) for each in sources[sequence]] == list(range(lengths.sum()))
    assert [len(sources[sequence]) for sequence in range(len(lengths))] == lengths.tolist()


@pytest.mark.parametrize("seed", range(24))
def test_an_epoch_decodes_every_turn_once_in_one_shape(seed):
    rng = np.random.default_rng(seed)
    config = small_config(
        model=["vhred", "lm"][seed % 2],
        seed=seed,
        batch_tokens=int(rng.integers(16, 120)),
        max_turn_tokens=16,
        piece_tokens=int(rng.integers(1, 50)),
        batch_dialogues=int(rng.choice([0, 0, 1, 3])),
    )
    dialogues = letters(int(rng.integers(1, 30)), seed, most_turns=20, most_words=int(rng.integers(0, 30)))
    corpus, parts = tokenized(dialogues).shortened(16).with_openings(), int(rng.choice([1, 2, 8, 16]))
    planner = Planner(corpus, config, seed)
    builder = StepBuilder(planner, config, CPU, parts, range(parts))
    decoded, targets, shapes, previous = [], collections.Counter(), set(), []
    for pieces in epoch(planner):
        for piece in pieces:
            decoded += range(piece.first, piece.stop)
            if piece.carried_from >= 0:
                assert previous[piece.carried_from].stop == piece.first
            else:
                assert corpus.turn_numbers[piece.first] == 1
        batch, previous = builder.build(pieces), pieces
        assert 0 < batch.decoded_tokens <= config.batch_tokens
        shapes.add(str(jax.tree.map(lambda each: (each.shape, each.dtype), (batch.parts, batch.routing))))
        for grid in (part.batch.decoder for part in batch.parts):
            targets.update(grid.targets[grid.layout.position >= 0].tolist())
    assert sorted(decoded) == np.flatnonzero(corpus.turn_numbers > 0).tolist()
    ids = {word: number for number, word in enumerate("z.abcdefghi")}
    assert targets == collections.Counter(ids[w] for d in dialogues for turn in d for w in [*turn.split()[:15], "."])
    assert len(shapes) == 1


def test_the_order_follows_from_seed_and_epoch():
    corpus = tokenized(letters(40))

    def order(seed, number):
        return list(epoch(Planner(corpus, small_config(batch_tokens=50, max_turn_tokens=9), seed), number))

    assert order(0, 0) == order(0, 0)
    assert order(1, 0) != order(0, 0) != order(0, 1)


def test_the_longest_dialogue_and_turn_do_not_set_the_size_of_a_step():
    def capacity(turns, words):
        corpus = tokenized([*letters(20_000), ["a b c"] * turns, ["a", "b " * words]])
        return Planner(corpus.shortened(256), small_config(), 0).capacity

    usual, extreme = capacity(200, 300), capacity(564, 6414)
    assert vars(extreme) == pytest.approx(vars(usual), rel=0.02)


def test_steps_on_the_race_corpus_are_full_and_score_the_baselines_tokens(corpora):
    dialogues, _ = read(corpora / "race/train.jsonl")
    corpus = TokenCorpus.from_text(dialogues, WhitespaceTokenizer(b"[]"))
    planner = Planner(corpus, small_config(batch_tokens=2704, piece_tokens=320, score_first_turn=False), 0)
    tokens = [sum(corpus.turn_lengths[p.first : p.stop].sum() for p in pieces) for pieces in epoch(planner)]
    assert sum(tokens) == 937_837
    assert np.mean(tokens) > 0.98 * 2704
