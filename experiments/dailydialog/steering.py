"""How well dialogue acts steer a DailyDialog model, and what reranking does to its replies. See docs/steering.md.

Usage: python -m experiments.dailydialog.steering {acts,reranking} RUN [--split=test]
"""

import argparse
import collections
import dataclasses
import statistics

import vhred_jax
from experiments.benchmark.processes import print_head, print_row
from vhred_jax import Decoding, Scoring

TEMPERATURE, STRENGTHS = 0.7, (1.0, 3.0, 4.0)
CANDIDATES, WEIGHTS, RERANKED_CONTEXTS = 10, (0.0, 0.5, 1.0), 1500
COMMONEST_TURNS = 100


def measure_acts(run: vhred_jax.Run, split: str) -> None:
    selection, acts = run.select(split=split), run.labels["act"]
    contexts = [each.turns[:turn] for each in selection.records for turn in range(1, len(each.turns))]
    references = [[turn] for each in selection.records for turn in each.turns[1:]]
    names = ("`?` under `question`", "`?` under `inform`", "Words", "Repeating")
    print_head("", *(f"`{act}`" for act in acts), *names)
    for strength in STRENGTHS:
        decoding = Decoding(temperature=TEMPERATURE, label_strength=strength)
        metrics = run.evaluate(selection, Scoring(importance_samples=1), decoding)
        if strength == STRENGTHS[0]:
            print_row("Real turns", *(f"{metrics[f'label_recognition:act:{act}']:.1%}" for act in acts), *[""] * 4)
        replies = {
            act: [each.replies[0] for each in run.generate(contexts, dataclasses.replace(decoding, label={"act": act}))]
            for act in acts
        }
        shares = [metrics[f"label_obedience:act:{act}"] for act in acts]
        shares += [statistics.mean("?" in reply for reply in replies[act]) for act in ("question", "inform")]
        of_all = vhred_jax.score_replies(list(map(list, zip(*replies.values(), strict=True))), references)
        style = (f"{of_all['length_words']:.1f}", f"{of_all['repetition_rate']:.1%}")
        print_row(f"Strength {strength:g}", *(f"{share:.1%}" for share in shares), *style)


def measure_reranking(run: vhred_jax.Run, split: str) -> None:
    records = run.select(split=split).records
    places = [(number, turn) for number, each in enumerate(records) for turn in range(1, len(each.turns))]
    places = places[:: max(1, len(places) // RERANKED_CONTEXTS)]
    contexts = [records[number].turns[:turn] for number, turn in places]
    references = [[records[number].turns[turn]] for number, turn in places]
    counts = collections.Counter(turn.lower() for each in run.select(split="train").records for turn in each.turns)
    generic = {turn for turn, _ in counts.most_common(COMMONEST_TURNS)}

    ways = {"One sample": Decoding(temperature=TEMPERATURE)}
    for weight in WEIGHTS:
        ways[f"λ = {weight:g}"] = Decoding(temperature=TEMPERATURE, candidates=CANDIDATES, mmi_weight=weight)
    print(f"{len(contexts):,} contexts")
    print_head("", "Generic", "Words", "Bits a word", "Distinct-2", "BLEU (95% interval)")
    for name, decoding in ways.items():
        replies = [each.replies for each in run.generate(contexts, decoding)]
        metrics = vhred_jax.score_replies(replies, references, [number for number, _ in places], data=run.config.data)
        print_row(
            name,
            f"{statistics.mean(reply.lower() in generic for (reply,) in replies):.1%}",
            f"{metrics['length_words']:.1f}",
            f"{metrics['entropy_bits_per_word']:.2f}",
            f"{metrics['distinct_2']:.3f}",
            "{:.2f} ({:.2f} to {:.2f})".format(metrics["bleu"], *metrics.to_dict()["intervals"]["bleu"]),
        )


def main() -> None:
    jobs = {"acts": measure_acts, "reranking": measure_reranking}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("run")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    jobs[args.job](vhred_jax.load(args.run), args.split)


if __name__ == "__main__":
    main()
