"""What changes over a run: the KL weight and the learning rate."""

from vhred_jax.config import Config


def kl_weight(config: Config, steps_done: int) -> float:
    """beta = min(1, updates / T)."""
    return min(1.0, steps_done / config.kl_anneal_steps) if config.kl_anneal_steps else 1.0


def learning_rate(config: Config, done_before: float, done_after: float) -> float:
    """The rate of a step, from the shares of the run that are done before and after it. It is never zero."""
    rising = done_after / config.warmup_fraction if config.warmup_fraction else 1.0
    falling = (1 - done_before) / (1 - config.warmup_fraction) if config.schedule == "linear" else 1.0
    return config.learning_rate * min(1.0, rising, falling)
