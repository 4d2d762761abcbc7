"""Trying a user's parts before training, for the mistakes that would otherwise give wrong numbers in silence."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.arrays import PyTree
from vhred_jax.config import ModelConfig
from vhred_jax.errors import UserError
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.families.gaussian import Gaussian
from vhred_jax.model.terms import Terms
from vhred_jax.parts.slots import MODEL_SLOTS, SIZE_FIELDS, Part, Parts, kind_of

_DRAWS = 20_000
_STANDARD_ERRORS = 6  # by which a mean of draws may miss


def check_parts(parts: Parts, config: ModelConfig) -> None:
    _check_slots(parts, config)
    key = jax.random.key(0)
    sizes = {
        "encoder_cell": config.encoder_size,
        "context_cell": config.context_size,
        "decoder_cell": config.decoder_size,
    }
    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        for slot, size in sizes.items():
            if (cell := getattr(parts, slot)) is not None:
                _check_cell(slot, cell.clone(features=size), key)
        if parts.encoder is not None:
            _check_encoder(parts.encoder, config.embedding_size, key)
        if parts.latent_family is not None:
            _check_family(parts.latent_family.clone(size=config.latent_size), config.latent_hidden_size, key)
        for name, term in parts.losses.items():
            _check_loss(name, term, config, key)


def _check_slots(parts: Parts, config: ModelConfig) -> None:
    named = parts.named()
    for slot in filter(named.__contains__, MODEL_SLOTS):
        part = named[slot]
        if not isinstance(part, nn.Module):
            raise _mistake(slot, part, "must be a Flax Linen module")
        if slot in SIZE_FIELDS and SIZE_FIELDS[slot] not in (field.name for field in dataclasses.fields(part)):
            raise _mistake(slot, part, f"needs a field `{SIZE_FIELDS[slot]}`, which the run's flags then set")
        try:
            hash(part)
        except TypeError:
            raise _mistake(slot, part, "has a field that cannot be hashed: use a tuple in place of a list") from None
    clashes = {
        "encoder": "--pooled_posterior" if config.has_latent and config.pooled_posterior else None,
        "encoder_cell": "an own encoder" if "encoder" in named else None,
        "decoder_cell": "--conditioning=gated" if config.has_context and config.conditioning == "gated" else None,
        "latent_family": None if config.has_latent else f"--model={config.model}",
    }
    if not config.has_context:
        clashes |= dict.fromkeys(("encoder", "encoder_cell", "context_cell"), "--model=lm")
    for slot, clash in clashes.items():
        if clash and slot in named:
            raise _mistake(slot, named[slot], f"cannot be used with {clash}")


def _check_cell(slot: str, cell: nn.RNNCellBase, key: jax.Array) -> None:
    def step() -> PyTree:
        state = cell.initialize_carry(key, (cell.features + 1,))
        return state, *cell.init_with_output(key, state, jnp.zeros(cell.features + 1))

    if not isinstance(cell, nn.RNNCellBase):
        raise _mistake(slot, cell, "must be an `nn.RNNCellBase`")
    try:
        before, result, variables = jax.eval_shape(step)
    except NotImplementedError:  # from Flax's base class
        problem = "needs a method `initialize_carry(self, key, input_shape)`, which returns a carry of zeros"
        raise _mistake(slot, cell, problem) from None
    _require_only_weights(slot, cell, variables)
    if not isinstance(result, tuple) or len(result) != 2 or getattr(result[1], "shape", None) != (cell.features,):
        raise _mistake(slot, cell, "must return (carry, output), with an output of `features` numbers")
    if _shapes(before) != _shapes(result[0]) or any(each.dtype != jnp.float32 for each in jax.tree.leaves(before)):
        raise _mistake(slot, cell, "must return a float32 carry of the form that its `initialize_carry` gives")


def _check_encoder(encoder: nn.Module, width: int, key: jax.Array) -> None:
    @jax.jit
    def encodings() -> PyTree:
        embedded, mask = jax.random.normal(key, (12, width)), jnp.arange(12) < 5
        variables = _shaken(encoder.init(key, embedded, mask, False), key)
        return variables, *(encoder.apply(variables, embedded[:length], mask[:length], False) for length in (5, 12))

    variables, bare, padded = encodings()
    _require_only_weights("encoder", encoder, variables)
    if jnp.ndim(bare) != 1 or bare.shape != padded.shape:
        raise _mistake("encoder", encoder, f"must give one vector for a turn, not an array of shape {padded.shape}")
    if not np.allclose(bare, padded, rtol=1e-3, atol=1e-3 * float(jnp.abs(bare).max())):
        raise _mistake(
            "encoder", encoder, "gives another vector when a turn is padded: it must ignore where `mask` is False"
        )


def _check_family(family: nn.Module, width: int, key: jax.Array) -> None:
    def distributions() -> tuple[Distribution, Distribution]:
        first, second = jax.random.split(key)
        hidden = jnp.tanh(jax.random.normal(key, (1, width)))
        prior, variables = family.init_with_output(first, hidden, None)
        _require_only_weights("latent_family", family, variables)
        posterior = family.init_with_output(second, hidden, prior)[0]
        for each in (prior, posterior):
            if not isinstance(each, Distribution) or not hasattr(each, "mean") or not hasattr(each, "variance"):
                raise _mistake("latent_family", family, "must return a `Distribution` that has a mean and a variance")
        return jax.tree.map(lambda each: jnp.repeat(each, _DRAWS, axis=0), (prior, posterior))

    @jax.jit
    def misses() -> dict[str, jax.Array]:
        """Differences whose mean over the draws must be zero."""
        prior, posterior = distributions()
        z = posterior.sample(jax.random.normal(key, (_DRAWS, posterior.noise_size)))
        log_ratio = posterior.log_density(z) - prior.log_density(z)
        if z.shape != (_DRAWS, family.size):
            raise _mistake("latent_family", family, "must give draws of `size` numbers")
        if log_ratio.shape != (_DRAWS,):
            raise _mistake("latent_family", family, "must sum its `log_density` over the last axis of z")
        found = {"draws do not have its `mean`": z - posterior.mean}
        if (kl := posterior.kl_by_dimension(prior)) is not None:
            found["`kl_by_dimension` is not the mean of log q(z) - log p(z) over its draws"] = kl.sum(-1) - log_ratio
        return found

    for problem, values in misses().items():
        if _is_clearly_not_zero(np.asarray(values, float)):
            raise _mistake("latent_family", family, f"is not consistent: its {problem}")


def _check_loss(name: str, term: Part, config: ModelConfig, key: jax.Array) -> None:
    """A step's terms are padded to a fixed size, which must not change the loss."""
    real, size = 24, config.latent_size

    def terms_of(rows: int) -> Terms:
        def numbers(number: int, *shape: int) -> jax.Array:
            return jnp.resize(jax.random.uniform(jax.random.fold_in(key, number), (real, *shape)) + 0.5, (rows, *shape))

        latent = (Gaussian(numbers(1, size), numbers(2, size)), Gaussian(numbers(3, size), numbers(4, size)))
        terms = Terms.of(jnp.full(rows, 7), numbers(5))
        if config.has_latent:
            terms = terms.with_latent(*latent, numbers(6, size))
        return terms._replace(context=numbers(7, config.context_size)).only_where(jnp.arange(rows) < real)

    @jax.jit
    def differences() -> jax.Array:
        bare, padded, call = terms_of(real), terms_of(4 * real), term
        if isinstance(term, nn.Module):
            call = term.bind(_shaken(term.init(key, bare, key), key))
        return jnp.stack([call(padded, each) - call(bare, each) for each in jax.random.split(key, 8)])

    try:
        found = np.asarray(differences(), float)
    except (AttributeError, TypeError):  # it reads more of the real prior or posterior than these Gaussians have
        return
    if _is_clearly_not_zero(found):
        raise _mistake(name, term, "counts padding: it must use only the rows where `terms.tokens > 0`")


def _is_clearly_not_zero(samples: np.ndarray) -> bool:
    allowed = _STANDARD_ERRORS * samples.std(axis=0, ddof=1) / len(samples) ** 0.5 + 1e-3
    return not np.all(np.abs(samples.mean(axis=0)) <= allowed)


def _shaken(variables: PyTree, key: jax.Array) -> PyTree:
    """Weights that start at zero would hide what they let through later."""
    return jax.tree.map(lambda each: each + 0.05 * jax.random.normal(key, each.shape), variables)


def _require_only_weights(slot: str, part: Part, variables: PyTree) -> None:
    if others := sorted(set(variables) - {"params"}):
        raise _mistake(slot, part, f"keeps `{others[0]}`, and a part may have no variables but `params`")


def _shapes(tree: PyTree) -> tuple[object, list[tuple[int, ...]]]:
    return jax.tree.structure(tree), [each.shape for each in jax.tree.leaves(tree)]


def _mistake(name: str, part: Part, problem: str) -> UserError:
    return UserError(f"The part `{name}` ({kind_of(part)}) {problem}.")
