"""What each metric means, for the tables and the report. docs/evaluation.md has the details."""

import difflib
from collections.abc import Sequence
from typing import Literal, NamedTuple

from vhred_jax.errors import UserError

ALL = "all"  # in place of a list of names

# What `vhred evaluate` and `vhred compare` show unless asked for others, where they were measured.
MAIN_METRICS = (
    "perplexity",
    "perplexity_bound",
    "unseen_perplexity",
    "nats_per_word",
    "recall_at_1",
    "kl_nats_per_reply",
    "latent_gain_nats_per_reply",
    "active_units",
    "label_accuracy",
    "label_obedience",
    "label_recognition",
    "bleu",
    "embedding_average",
    "length_words",
    "entropy_bits_per_word",
    "distinct_2",
)
# Few enough for the width of a paper's page.
PAPER_METRICS = ("perplexity", "kl_nats_per_reply", "bleu", "embedding_average", "distinct_2")


class Metric(NamedTuple):
    label: str  # a column's heading
    scale: str
    better: Literal["lower", "higher"] | None  # None for a description, of which no value is the best
    definition: str

    @property
    def reading(self) -> str:
        """How to read a value."""
        return f"{self.scale}; {self.better} is better" if self.better else self.scale


def _likelihoods(prefix: str, label: str, scope: str) -> dict[str, Metric]:
    weighted = "Importance-weighted, or exact without a latent."
    bound = "From the evidence lower bound: reconstruction plus KL."
    perplexity, nats = f"Perplexity of {scope}.", f"Negative log-likelihood of {scope}."
    return {
        f"{prefix}perplexity": Metric(f"{label}PPL", "per token", "lower", f"{perplexity} {weighted}"),
        f"{prefix}perplexity_bound": Metric(f"{label}PPL bound", "per token", "lower", f"{perplexity} {bound}"),
        f"{prefix}nats_per_token": Metric(f"{label}NLL", "nats per token", "lower", f"{nats} {weighted}"),
        f"{prefix}nats_per_token_bound": Metric(f"{label}NLL bound", "nats per token", "lower", f"{nats} {bound}"),
    }


def _distinct(size: int, units: str) -> dict[str, Metric]:
    name, label, share = f"distinct_{size}", f"Dist-{size}", f"Distinct {units} as a share of all {units}"
    return {
        name: Metric(label, "0 to 1", "higher", f"{share}, over all replies."),
        f"{name}_within_reply": Metric(f"{label} in reply", "0 to 1", "higher", f"{share}, within a reply."),
        f"{name}_across_samples": Metric(f"{label} in samples", "0 to 1", "higher", f"{share} in a context's samples."),
    }


GROUPS: dict[str, dict[str, Metric]] = {
    "Likelihood": {
        **_likelihoods("", "", "the true replies"),
        "reconstruction_nats_per_token": Metric(
            "Rec.", "nats per token", None, "The cost of a reply with z drawn from its posterior. Not a likelihood."
        ),
        "nats_per_word": Metric(
            "NLL/word", "nats per word", "lower", "Negative log-likelihood by the word. It compares across tokenisers."
        ),
        "bits_per_character": Metric("BPC", "bits per character", "lower", "Negative log-likelihood by the character."),
        "unseen_bits_per_character": Metric(
            "Unseen BPC", "bits per character", "lower", "The same in dialogues that have no duplicate in training."
        ),
        "unknown_spelling_nats_per_word": Metric(
            "Spelling", "nats per word", None, "The part of the cost per word that spells out unknown words."
        ),
        **_likelihoods("unseen_", "Unseen ", "replies in dialogues that have no duplicate in training"),
        **_likelihoods("whole_dialogue_", "Dialogue ", "whole dialogues, first turns included"),
        "shuffled_context_loss_nats_per_reply": Metric(
            "Context use", "nats per reply", None, "How much more a reply costs after another reply's context."
        ),
        **{
            f"recall_at_{k}": Metric(
                f"R@{k}", "0 to 1", "higher", f"How often the true reply ranks in the top {k} among its distractors."
            )
            for k in (1, 2, 5)
        },
    },
    "The latent": {
        "kl_nats_per_reply": Metric(
            "KL", "nats per reply", None, "KL divergence from posterior to prior. Near zero, the latent has collapsed."
        ),
        "conversation_kl_nats_per_dialogue": Metric(
            "Conv. KL", "nats per dialogue", None, "KL divergence of VHCR's conversation latent."
        ),
        "latent_gain_nats_per_reply": Metric(
            "Latent gain", "nats per reply", None, "How much less a reply costs with z from posterior than from prior."
        ),
        "active_units": Metric(
            "AU", "dimensions of z", None, "Dimensions where posterior mean less prior mean has a variance above 0.01."
        ),
        "active_units_of_posterior_mean": Metric(
            "AU of mean",
            "dimensions of z",
            None,
            "Dimensions where the posterior mean has a variance above 0.01.",
        ),
        "mutual_information_nats": Metric(
            "MI", "nats", None, "Mutual information of z with the reply and its context."
        ),
    },
    "Labels": {
        **_likelihoods("given_labels_", "Given-label ", "the true replies when the model is told their labels"),
        "label_kl_nats_per_reply": Metric(
            "Label KL", "nats per reply", None, "What the bound pays for inferring a reply's labels from its text."
        ),
        "label_nats": Metric("Label NLL", "nats per label", "lower", "The cost of a true label, given the context."),
        "label_accuracy": Metric(
            "Label acc.", "0 to 1", "higher", "How often the likeliest label given the context is the true one."
        ),
        "label_majority_share": Metric(
            "Majority", "0 to 1", None, "The accuracy of always predicting the commonest value in training."
        ),
        "label_obedience": Metric(
            "Obedience", "0 to 1", "higher", "How often a classifier finds in a reply the label that it was given."
        ),
        "label_recognition": Metric(
            "Recognition", "0 to 1", None, "How often the same classifier finds the true label of a real reply."
        ),
    },
    "Similarity to the true reply": {
        "bleu": Metric("BLEU", "0 to 100", "higher", "Corpus BLEU of the generated replies, by sacrebleu."),
        "multi_bleu_precision": Metric(
            "BLEU prec.", "0 to 1", "higher", "Each sample's best sentence BLEU against any reference, averaged."
        ),
        "multi_bleu_recall": Metric(
            "BLEU recall", "0 to 1", "higher", "Each reference's best sentence BLEU from any sample, averaged."
        ),
        "multi_bleu_f1": Metric("BLEU F1", "0 to 1", "higher", "The harmonic mean of BLEU precision and recall."),
        "embedding_average": Metric(
            "Emb. avg.", "-1 to 1", "higher", "Cosine between the mean word vectors of a reply and its reference."
        ),
        "embedding_greedy": Metric(
            "Emb. greedy", "-1 to 1", "higher", "Each word's best cosine with a word of the other text, averaged."
        ),
        "embedding_extrema": Metric(
            "Emb. extrema", "-1 to 1", "higher", "Cosine between the two texts' most extreme values in each dimension."
        ),
    },
    "Diversity": {
        "length_words": Metric("Length", "words per reply", None, "The mean length of a generated reply."),
        "entropy_bits_per_word": Metric(
            "Word entropy", "bits per word", None, "The mean surprisal of a reply's words under the training text."
        ),
        "entropy_bits_per_reply": Metric(
            "Reply entropy", "bits per reply", None, "The surprisal of a reply's words under the training text, summed."
        ),
        **_distinct(1, "words"),
        **_distinct(2, "word pairs"),
        "distinct_replies": Metric(
            "Distinct replies", "per context", "higher", "How many of a context's samples differ, as a median."
        ),
        "repetition_rate": Metric(
            "Repetition", "0 to 1", "lower", "The share of replies that have some three words in a row twice."
        ),
        "commonest_reply_share": Metric("Commonest", "0 to 1", "lower", "The share of replies equal to the commonest."),
    },
}
METRICS = {name: metric for group in GROUPS.values() for name, metric in group.items()}


def describe(name: str) -> Metric:
    """A metric that someone added to the code and not to this file is shown under its name."""
    base, _, detail = name.partition(":")  # as in label_obedience:act:question
    if base not in METRICS:
        return Metric(name, "", None, "")
    return METRICS[base]._replace(label=f"{METRICS[base].label} {detail}".strip())


def grouped(names: Sequence[str]) -> dict[str, list[str]]:
    """The groups that hold any of these metrics."""
    groups = {
        title: [name for base in group for name in names if _base_of(name) == base] for title, group in GROUPS.items()
    }
    groups["Other"] = [name for name in names if _base_of(name) not in METRICS]
    return {title: members for title, members in groups.items() if members}


def _base_of(name: str) -> str:
    return name.partition(":")[0]


def checked_names(given: str | Sequence[str]) -> list[str]:
    """The names in `--metrics`, or in a list."""
    parts = given.split(",") if isinstance(given, str) else given
    split = [part.strip().partition(":") for part in parts if part.strip()]
    names = list(dict.fromkeys(base.lower() + colon + detail for base, colon, detail in split))
    for name in names:
        if name != ALL and _base_of(name) not in METRICS:
            similar = difflib.get_close_matches(name, METRICS)
            advice = f"Did you mean {' or '.join(similar)}?" if similar else f"The metrics are {', '.join(METRICS)}."
            raise UserError(f"--metrics names {name!r}, which is not a metric. {advice}")
    return names
