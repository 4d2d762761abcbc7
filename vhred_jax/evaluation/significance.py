"""Testing one model against another, where each may have been trained with several seeds."""

import math
from collections.abc import Sequence

import numpy as np

from vhred_jax.evaluation.estimates import CONFIDENCE, Difference, Estimate, paired_difference


def difference_of_means(model: Sequence[Estimate], baseline: Sequence[Estimate]) -> Difference | None:
    """The mean of `model` over its seeds, less that of `baseline`. None if they do not compare.

    This is Welch's t-test with one more term in the variance, for the choice of test dialogues. A side with one
    seed is taken to vary as much as the other side does. With one seed each, only the paired bootstrap is left.
    """
    from scipy import stats

    if len(model) == len(baseline) == 1:
        return paired_difference(model[0], baseline[0])
    both = [*model, *baseline]
    if len({each.fingerprint for each in both}) > 1 or not all(math.isfinite(each.value) for each in both):
        return None
    ours, theirs = (np.array([each.value for each in side]) for side in (model, baseline))
    value = float(ours.mean() - theirs.mean())
    # [seeds, resamples] how far each resample of the dialogues moves each run.
    shifts = np.array([each.resampled - each.value for each in both])
    shifts = shifts[:, np.isfinite(shifts).all(axis=0)]
    if not shifts.size:
        return Difference(value, None, None)
    our_shifts, their_shifts = shifts[: len(ours)], shifts[len(ours) :]

    seed_terms, seed_freedoms, counted_twice = [], [], 0.0
    for values, own_shifts, other in ((ours, our_shifts, theirs), (theirs, their_shifts, ours)):
        if len(values) > 1:
            weight = 1 / len(values) if len(other) > 1 else 1 / len(values) + 1
            seed_terms.append(weight * values.var(ddof=1))
            seed_freedoms.append(len(values) - 1)
            # Seeds also differ dialogue by dialogue. Their variance holds that part, and so does the bootstrap's.
            counted_twice += weight * own_shifts.var(axis=0, ddof=1).mean()
    dialogue_term = max(0.0, np.var(our_shifts.mean(axis=0) - their_shifts.mean(axis=0)) - counted_twice)
    variance = sum(seed_terms) + dialogue_term
    if not variance:
        return Difference(value, (value, value), float(value == 0))

    # Satterthwaite's degrees of freedom. They are capped, or a few seeds that agree by luck would look certain.
    uncertainty = sum(term**2 / freedom for term, freedom in zip(seed_terms, seed_freedoms, strict=True))
    freedom = min(variance**2 / uncertainty if uncertainty else math.inf, sum(seed_freedoms))
    error = math.sqrt(variance)
    margin = error * float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom))
    return Difference(value, (value - margin, value + margin), 2 * float(stats.t.sf(abs(value) / error, freedom)))
