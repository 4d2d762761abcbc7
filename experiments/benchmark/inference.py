"""Our side of the decoding benchmark, and what else `compare.py` needs from a run's weights.

Usage: python experiments/benchmark/inference.py {sample,beam,score,export,flops} CORPUS_DIR WORKDIR [--steps=10]

The work is the baseline's: a reply to every context of `steps` batches of training dialogues, or their scores.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

import vhred_jax
from vhred_jax.api.process import allow_tuning
from vhred_jax.batching.queries import Queries
from vhred_jax.corpus.tokenizers import END, UNKNOWN
from vhred_jax.decoding.writer import identities_of
from vhred_jax.model.build import shapes_by_name

MAX_REPLY, IMPORTANCE_SAMPLES, FIRST_WORD = 30, 10, 4


def export(run: vhred_jax.Run) -> None:
    """Write the run's model as the baseline's, so that both sides write replies of the same lengths.

    The two models differ only in that the baseline's backward encoder reads the end token first.
    """
    trained, weights = run.writer.trained, {}
    params, size = trained.params, len(trained.params["output_bias"])

    def linear(name: str, layer: dict[str, Any]) -> None:
        weights.update({f"{name}.weight": layer["kernel"].T, f"{name}.bias": layer["bias"]})

    def gru(name: str, rnn: dict[str, Any], suffix: str = "") -> None:
        sign = np.repeat(
            np.array([1, -1, 1], np.float32), len(rnn["recurrent"])
        )  # PyTorch's second gate keeps; ours updates
        parts = (rnn["input"]["kernel"], rnn["recurrent"], rnn["input"]["bias"], 0 * rnn["input"]["bias"])
        for kind, part in zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), parts, strict=True):
            weights[f"{name}.{kind}_l0{suffix}"] = (part * sign).T

    def by_token(table: np.ndarray, unused: float) -> np.ndarray:
        """The baseline's ids are padding, unknown, start, end, then the words."""
        blank = np.full_like(table[0], unused)
        return np.concatenate([np.stack([blank, table[UNKNOWN], blank, table[END]]), table[END + 1 :]])[:size]

    gru("encoder", params["encoder"]["forward"])
    gru("encoder", params["encoder"]["backward"], "_reverse")
    gru("context", params["context"]["rnn"])
    gru("decoder", params["decoder"]["rnn"])
    linear("bridge.0", params["decoder"]["bridge"])
    for head in ("prior", "posterior"):
        for number, layer in enumerate(("first", "second", "moments")):
            linear(f"{head}.layers.{2 * number}", params[head][layer])
    weights["embed.weight"] = by_token(params["embedding"], 0)
    weights["output.weight"] = by_token(params["output_table"], 0)
    weights["output.bias"] = by_token(params["output_bias"], -30)
    np.savez(run.folder.path / "weights.npz", allow_pickle=False, **weights)
    words = [trained.tokenizer.decode([token]) for token in range(END + 1, trained.tokenizer.size)]
    (run.folder.path / "words.json").write_text(json.dumps(words[: size - FIRST_WORD]))


def training_flops(run: vhred_jax.Run) -> int:
    """For one token: a product forwards and two backwards with each matrix that every token passes."""
    by_token = ("encoder", "decoder/rnn", "output_table")
    shapes = shapes_by_name(run.params).items()
    return 6 * sum(math.prod(shape) for name, shape in shapes if name.startswith(by_token) and len(shape) == 2)


def work(run: vhred_jax.Run, job: str, dialogues: list[list[str]]) -> dict[str, float]:
    if job == "score":
        scores = [each for own in run.score(dialogues, vhred_jax.Scoring(IMPORTANCE_SAMPLES)) for each in own]
        tokens = sum(each.tokens for each in scores)
        perplexity = math.exp(sum(each.nats for each in scores) / tokens)
        return {"tokens": tokens * IMPORTANCE_SAMPLES, "perplexity": perplexity}
    writer, decoding = run.writer, vhred_jax.Decoding(job, min_length=0, max_length=MAX_REPLY, allow_unknown=True)
    corpus = writer.tokenized(dialogues)
    queries = Queries.of_turns(corpus, np.flatnonzero(corpus.replies()))
    identity = identities_of((turn for each in dialogues for turn in each[:-1]), 0)
    replies = writer.replies(corpus, queries._replace(turn=np.full_like(queries.turn, -1), identity=identity), decoding)
    return {"tokens": sum(min(len(reply.turns[0].split()) + 1, MAX_REPLY) for (reply,) in replies)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["sample", "beam", "score", "export", "flops"])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("workdir")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=32, help="dialogues in each of the baseline's batches")
    args = parser.parse_args()
    allow_tuning()  # as the command line does
    run = vhred_jax.load(args.workdir)
    if args.job == "export":
        export(run)
        return
    if args.job == "flops":
        print(training_flops(run))
        return
    with (args.corpus / "train.jsonl").open(encoding="utf-8") as file:
        dialogues = [turns for line in file if len(turns := json.loads(line)["turns"]) > 1]
    work(run, args.job, dialogues[: args.batch])  # compiles
    started = time.perf_counter()
    done = work(run, args.job, dialogues[args.batch : args.batch * (args.steps + 1)])
    print(json.dumps(done | {"tokens_per_second": done["tokens"] / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main()
