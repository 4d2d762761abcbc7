"""What training reads of a corpus besides its turns: speakers, labels and background."""

import itertools

import numpy as np

from vhred_jax.config import Config
from vhred_jax.corpus.prepared import Prepared
from vhred_jax.corpus.tokenizers import Tokenizer
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.corpus.turn_fields import FEWEST_TURNS, MOST_LABEL_VALUES, Categories, TurnFields
from vhred_jax.errors import UserError


def fit_fields(config: Config, data: Prepared) -> TurnFields:
    """The speakers and the values of labels that get an embedding."""
    speakers, labels = Categories(), {}
    if config.has_speakers:
        speakers = Categories.fit(itertools.chain.from_iterable(data.speakers("train")), config.speakers)
        if not speakers.names:
            raise UserError(
                f"--speakers={config.speakers} needs a corpus that says who speaks, and {data.source.name} "
                f"names nobody with {FEWEST_TURNS} training turns. Give --speakers=0, or a table's --speaker_column."
            )
    for name in config.label_names if config.has_labels else []:
        values = (value for dialogue in data.labels("train") for value in dialogue[name])
        labels[name] = Categories.fit(values, MOST_LABEL_VALUES)
        if not labels[name].names:
            raise UserError(
                f"--labels names {name!r}, and in {data.source.name} no value of it has {FEWEST_TURNS} training turns."
            )
    return TurnFields(speakers, labels)


def with_extras(
    corpus: TokenCorpus, data: Prepared, split: str, config: Config, fields: TurnFields, tokenizer: Tokenizer
) -> TokenCorpus:
    """`corpus` is this split of `data`."""
    if config.has_speakers:
        corpus = corpus.spoken_by(fields.speakers.numbers(itertools.chain.from_iterable(data.speakers(split))))
    if config.has_labels:
        corpus = corpus.labelled(fields.labels_of_turns(data.labels(split), np.diff(corpus.dialogue_bounds)))
    if config.reads_background:
        corpus = corpus.with_background(data.background(split), tokenizer)
    return corpus
