"""What the forward pass gives. Costs are in nats."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array, PyTree
from vhred_jax.kernels.rows import zero_unless
from vhred_jax.model.families.distribution import Distribution


class LabelTerms(NamedTuple):
    """A reply's labels, given or inferred. Costs are summed over them."""

    values: Annotated[jax.Array, "replies labels"]
    log_prior: tuple[Annotated[jax.Array, "replies values"], ...]  # log p(value | context), for each label
    kl: Annotated[jax.Array, "replies"]  # KL[proposal || prior]; for a given label, -log p(label | context)
    log_ratio: Annotated[jax.Array, "replies"]
    proposal_nats: Annotated[jax.Array, "replies"]  # -log q(given labels | context, reply), by which q learns


class Context(NamedTuple):
    """What a reply is written from, besides z."""

    vector: (
        Annotated[jax.Array, "replies width"] | None
    )  # for the prior, posterior and decoder; not in a language model
    recent: Annotated[Array, "replies attention_tokens"]
    state: PyTree  # to go on from, when the reply has been written
    labels: LabelTerms | None = None  # whose embeddings `vector` includes


class ConversationTerms(NamedTuple):
    """The cost of VHCR's g, which one reply of each dialogue pays."""

    is_charged: Annotated[Array, "replies"]
    kl_by_dimension: Annotated[jax.Array, "replies conversation_size"]
    log_ratio: Annotated[jax.Array, "replies"]


class Terms(NamedTuple):
    """Each turn's terms of the bound: `reconstruction + kl` is its negative ELBO. All are zero where `tokens` is.

    From padded arrays, the axis `replies` is two, [dialogues, turns]. A model without z has None for what needs one.
    """

    tokens: Annotated[Array, "replies"]  # with the end token; 0 on padding, and for a first turn that is only read
    reconstruction: Annotated[jax.Array, "replies"]  # -log p(turn | context, z)
    kl: Annotated[jax.Array, "replies"]  # KL[posterior || prior], with that of any labels and of VHCR's g
    log_ratio: Annotated[jax.Array, "replies"]  # log q(z) - log p(z | context), for importance weights; likewise
    context: Annotated[jax.Array, "replies width"] | None = None
    z: Annotated[jax.Array, "replies latent"] | None = None
    prior: Distribution | None = None  # these two have no meaning on padding, but are finite
    posterior: Distribution | None = None
    kl_by_dimension: Annotated[jax.Array, "replies latent"] | None = None  # of z, where it has a closed form
    conversation: ConversationTerms | None = None
    labels: LabelTerms | None = None
    bag_of_words: Annotated[jax.Array, "replies"] | None = None
    final_state: Annotated[PyTree, "dialogues ..."] = None  # from which training goes on with a dialogue that it cut

    @classmethod
    def of(cls, tokens: Array, reconstruction: jax.Array) -> "Terms":
        zeros = jnp.zeros_like(reconstruction)
        return cls(tokens, reconstruction, zeros, zeros)

    def with_latent(self, prior: Distribution, posterior: Distribution, z: jax.Array) -> "Terms":
        log_ratio, by_dimension = posterior.log_density(z) - prior.log_density(z), posterior.kl_by_dimension(prior)
        kl = log_ratio if by_dimension is None else by_dimension.sum(axis=-1)
        return self._replace(
            z=z, prior=prior, posterior=posterior, kl=kl, log_ratio=log_ratio, kl_by_dimension=by_dimension
        )

    def with_conversation(self, of_g: ConversationTerms | None) -> "Terms":
        if of_g is None:
            return self
        kl = self.kl + of_g.kl_by_dimension.sum(axis=-1)
        return self._replace(conversation=of_g, kl=kl, log_ratio=self.log_ratio + of_g.log_ratio)

    def with_labels(self, labels: LabelTerms | None) -> "Terms":
        if labels is None:
            return self
        return self._replace(labels=labels, kl=self.kl + labels.kl, log_ratio=self.log_ratio + labels.log_ratio)

    @property
    def latent_kl(self) -> Annotated[jax.Array, "replies"]:
        """`kl` without the labels' part."""
        return self.kl if self.labels is None else self.kl - self.labels.kl

    def only_where(self, is_kept: Array) -> "Terms":
        """With zeros for the other replies."""
        zeroed = zero_unless(is_kept, self._replace(prior=None, posterior=None, final_state=None))
        return zeroed._replace(prior=self.prior, posterior=self.posterior, final_state=self.final_state)
