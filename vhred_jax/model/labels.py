"""A reply's labels, such as its dialogue act: discrete latents that training observes (Zhao et al. 2017)."""

from collections.abc import Sequence
from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.batching.batch import Replies
from vhred_jax.model.context import side_by_side
from vhred_jax.model.layers import LayerStyle
from vhred_jax.model.noise import Purpose, fold
from vhred_jax.model.terms import LabelTerms


class Label(nn.Module):
    """One label's embeddings, its prior p(label | context), and the proposal q(label | context, reply)."""

    size: int
    hidden_size: int
    style: LayerStyle

    @nn.compact
    def __call__(self, context: jax.Array, reply: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The table [size, width of the context], then log p and log q, each [replies, size]."""

        def classifier(name: str, inputs: jax.Array) -> jax.Array:
            hidden = jnp.tanh(self.style.dense(self.hidden_size, f"{name}_hidden")(inputs))
            return jax.nn.log_softmax(self.style.dense(self.size, name)(hidden))

        table = self.param("table", self.style.table_initializer, (self.size, context.shape[1]), jnp.float32)
        return table, classifier("prior", context), classifier("proposal", side_by_side(context, reply))


def infer_labels(
    labels: Sequence[Label], replies: Replies, context: jax.Array, reply: jax.Array, keys: jax.Array | None
) -> tuple[Annotated[jax.Array, "replies width"], LabelTerms]:
    """The sum of the labels' embeddings, and what the labels cost.

    One that is not given is drawn from q. Without `keys` it is the likeliest: under p, if the reply is not written yet.
    """
    given, is_written = replies.labels, replies.scored_tokens > 0
    embedded, values, log_priors = jnp.zeros_like(context), [], []
    kl = log_ratio = proposal_nats = jnp.zeros(len(context), jnp.float32)
    for number, label in enumerate(labels):
        table, log_p, log_q = label(context, reply)
        if keys is None:
            inferred = jnp.where(is_written[:, None], log_q, log_p).argmax(axis=1)
        else:
            inferred = jax.vmap(jax.random.categorical)(fold(keys, Purpose.LABEL, number), log_q)
        is_given = given[:, number] >= 0
        value = jnp.where(is_given, given[:, number], inferred)
        own_log_p, own_log_q = (each[jnp.arange(len(value)), value] for each in (log_p, log_q))
        # A given label is a draw from a q that is certain of it, so it is paid for too.
        kl += jnp.where(is_given, -own_log_p, jnp.sum(jnp.exp(log_q) * (log_q - log_p), axis=1))
        log_ratio += jnp.where(is_given, 0, own_log_q) - own_log_p
        proposal_nats -= jnp.where(is_given, own_log_q, 0)
        embedded += table[value]
        if replies.label_strengths is not None:
            embedded += (replies.label_strengths[:, number, None] - 1) * (table[value] - table[1:].mean(axis=0))
        values.append(value)
        log_priors.append(log_p)
    return embedded, LabelTerms(jnp.stack(values, axis=1), tuple(log_priors), kl, log_ratio, proposal_nats)
