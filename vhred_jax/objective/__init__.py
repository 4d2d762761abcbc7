"""The ELBO, its noise and schedules, and importance weights, as pure functions."""
