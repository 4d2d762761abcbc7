"""Each family of z in one dimension, against numerical integration of densities that SciPy provides."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.families.gaussian import Gaussian
from vhred_jax.model.families.hybrid import Hybrid
from vhred_jax.model.families.mixture import Mixture
from vhred_jax.model.families.piecewise import Piecewise
from vhred_jax.model.terms import Terms

EDGES, DRAWS = np.linspace(-1, 1, 5), 40_000


def gaussian(rng):
    """Ours with one row, its density, and where that lies."""
    mean, variance = rng.normal(), rng.uniform(0.3, 3)
    return Gaussian(np.array([[mean]]), np.array([[variance]])), stats.norm(mean, variance**0.5).pdf, 15


def piecewise(rng):
    log_heights = rng.normal(size=4)
    return Piecewise(log_heights[None, None]), stats.rv_histogram((np.exp(log_heights), EDGES), density=True).pdf, 1


def mixture(rng):
    weights, (parts, densities, _) = rng.dirichlet([2, 2, 2]), zip(*(gaussian(rng) for _ in range(3)), strict=True)
    ours = Mixture(np.log(weights)[None], jax.tree.map(lambda *each: np.stack(each, axis=1), *parts))
    return ours, lambda z: sum(weight * pdf(z) for weight, pdf in zip(weights, densities, strict=True)), 15


def integral(function, limit):
    return integrate.quad(function, -limit, limit, points=EDGES[1:-1])[0]


def integrated_kl(q, p, limit):
    return integral(lambda z: q(z) * np.log(q(z) / p(z)) if q(z) > 1e-200 else 0, limit)


def draws_from(ours, rng):
    repeated = jax.tree.map(lambda each: np.repeat(each, DRAWS, axis=0), ours)
    return repeated, np.asarray(repeated.sample(rng.normal(size=(DRAWS, ours.noise_size))))


@pytest.mark.parametrize("family", [gaussian, piecewise, mixture])
def test_density_moments_and_draws(family):
    rng = np.random.default_rng(0)
    ours, pdf, limit = family(rng)
    mean = integral(lambda z: z * pdf(z), limit)
    assert ours.mean[0, 0] == pytest.approx(mean, abs=1e-5)
    assert ours.variance[0, 0] == pytest.approx(integral(lambda z: (z - mean) ** 2 * pdf(z), limit), rel=1e-4)
    repeated, z = draws_from(ours, rng)
    np.testing.assert_allclose(repeated.log_density(z), np.log(pdf(z[:, 0])), atol=1e-4)
    grid = np.linspace(-limit, limit, 20_001)
    cumulative = integrate.cumulative_trapezoid(pdf(grid), grid, initial=0)
    assert stats.kstest(z[:, 0], lambda x: np.interp(x, grid, cumulative)).pvalue > 0.01


@pytest.mark.parametrize("seed", range(4))
def test_closed_form_kls(seed):
    rng = np.random.default_rng(seed)
    pairs = [(family(rng), family(rng)) for family in (gaussian, piecewise)]
    expected = [integrated_kl(q, p, limit) for (_, q, limit), (_, p, _) in pairs]
    posterior, prior = (Hybrid(*(pair[side][0] for pair in pairs)) for side in (0, 1))
    np.testing.assert_allclose(posterior.kl_by_dimension(prior), [expected], atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_kl_to_a_mixture_is_right_on_average(seed):
    rng = np.random.default_rng(seed)
    (posterior, q, limit), (prior, p, _) = gaussian(rng), mixture(rng)
    terms = Terms.of(np.ones(DRAWS), np.zeros(DRAWS)).with_latent(prior, posterior, draws_from(posterior, rng)[1])
    estimates = np.asarray(terms.kl, float)
    assert estimates.mean() == pytest.approx(integrated_kl(q, p, limit), abs=4 * estimates.std() / DRAWS**0.5)


def test_a_hybrid_draws_its_parts_independently_and_tabulates_its_density():
    rng = np.random.default_rng(0)
    ours = Hybrid(Gaussian(rng.normal(size=(5, 2)), rng.uniform(0.5, 2, (5, 2))), Piecewise(rng.normal(size=(5, 3, 4))))
    z = np.asarray(ours.sample(rng.normal(size=(5, 5))), float)
    expected = [ours.log_density(np.tile(each, (5, 1))) for each in z]
    np.testing.assert_allclose(ours.log_density_table(z), expected, rtol=1e-5)
    np.testing.assert_allclose(Distribution.log_density_table(ours, z), expected, rtol=1e-5)
    first = jax.tree.map(lambda each: each[:1], ours)
    _, z = draws_from(first, rng)
    np.testing.assert_allclose(np.cov(z.T), np.diag(first.variance[0]), atol=0.03)
    np.testing.assert_allclose(z.mean(axis=0), first.mean[0], atol=0.03)


@pytest.mark.parametrize("noise", [-9.0, 0.0, 9.0])
def test_a_piecewise_draw_stays_in_a_piece_that_has_mass_and_has_a_gradient(noise):
    log_heights = np.array([[[15.0, -15.0, 15.0]]], np.float32)
    z = Piecewise(log_heights).sample(np.full((1, 1), noise))
    assert 1 / 3 < abs(z[0, 0]) < 1
    assert np.isfinite(jax.grad(lambda each: Piecewise(each).sample(np.full((1, 1), noise)).sum())(log_heights)).all()
