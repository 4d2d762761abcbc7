"""What the latent buys: a VHRED's greedy replies under ten draws of z, against ten samples from an HRED.

Usage: python -m experiments.dailydialog.matched_diversity VHRED_RUN HRED_RUN RACE_DIR MULTIREFTEST_JSON

The HRED's temperature is chosen on validation contexts so that its replies are as diverse as the VHRED's. Both then
answer the race corpus's test contexts, and are scored against the five human references of Gupta et al. 2019.
"""

import argparse
import sys
from pathlib import Path

from scipy import optimize

import vhred_jax
from experiments.baseline.make_race_corpus import MAX_TURNS, MAX_WORDS, RARE_WORD
from vhred_jax import Decoding, Reading
from vhred_jax.corpus.records import Dialogue, Record
from vhred_jax.evaluation.estimates import Evaluation
from vhred_jax.reporting.exports import markdown
from vhred_jax.reporting.table import Table
from vhred_jax.runs.selection import records_to_answer

SAMPLES, TUNING_CONTEXTS, DIVERSITY = 10, 400, "distinct_2_across_samples"
METRICS = (DIVERSITY, "multi_bleu_precision", "multi_bleu_recall", "multi_bleu_f1", "bleu", "repetition_rate")


def with_references(race: Path, multireference: Path) -> list[Record]:
    """The race corpus's test dialogues, found among the multi-reference ones by their text."""
    train, test = ([each.turns for each in records_to_answer(str(race), name, Reading())] for name in ("train", "test"))
    known = {word for turns in train for turn in turns for word in turn.split()}

    def as_in_race(turn: str) -> str:
        return " ".join(word if word in known else RARE_WORD for word in turn.lower().split()[:MAX_WORDS])

    by_text = {
        tuple(map(as_in_race, each.turns[:MAX_TURNS])): each.references
        for each in records_to_answer(str(multireference), "", Reading())
    }
    found = [Record(turns, references=by_text[tuple(turns)]) for turns in test if tuple(turns) in by_text]
    print(f"{len(found)} of {len(test)} test dialogues have references.", file=sys.stderr)
    return found


def measured(run: vhred_jax.Run, decoding: Decoding, places: list[tuple[int, Record, int]]) -> Evaluation:
    """`places` holds each context's dialogue, by number and itself, and the turn to write."""
    contexts: list[Dialogue] = [record.turns[:turn] for _, record, turn in places]
    replies = [each.replies for each in run.generate(contexts, decoding)]
    references = [record.references_for(turn) for _, record, turn in places]
    return vhred_jax.score_replies(replies, references, [number for number, _, _ in places], data=run.config.data)


def places_in(records: list[Record]) -> list[tuple[int, Record, int]]:
    return [(number, each, turn) for number, each in enumerate(records) for turn in range(1, len(each.turns))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("vhred", "hred", "race", "multireference"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    vhred, hred, greedy = vhred_jax.load(args.vhred), vhred_jax.load(args.hred), Decoding("greedy", SAMPLES)
    tuning = places_in(vhred.select(split="validation").records)
    tuning = tuning[:: max(1, len(tuning) // TUNING_CONTEXTS)]
    wanted = measured(vhred, greedy, tuning)[DIVERSITY]

    def excess(temperature: float) -> float:
        return measured(hred, Decoding(samples=SAMPLES, temperature=temperature), tuning)[DIVERSITY] - wanted

    temperature = round(optimize.brentq(excess, 0.1, 1.2, xtol=0.005), 3)
    test = places_in(with_references(args.race, args.multireference))
    columns = {
        f"HRED at temperature {temperature}": measured(hred, Decoding(samples=SAMPLES, temperature=temperature), test),
        "VHRED, greedy": measured(vhred, greedy, test),
    }
    print(markdown(Table(list(columns), list(columns.values())), METRICS))


if __name__ == "__main__":
    main()
