"""What changes over a run: the KL weight and the learning rate."""

from vhred_jax.config import Config


def kl_weight(config: Config, steps_done: int, planned_steps: int) -> float:
    """beta rises in a straight line: once, after the autoencoder's steps, or in the first half of every cycle."""
    if config.kl_cycles:
        # A run of some epochs may take a few steps more than planned, which must not begin another cycle.
        cycles_done = min(steps_done, planned_steps - 1) * config.kl_cycles / planned_steps
        return config.kl_weight * min(1.0, 2 * (cycles_done % 1))
    steps_done -= round(config.autoencoder_fraction * planned_steps)
    risen = steps_done / config.kl_anneal_steps if config.kl_anneal_steps else float(steps_done >= 0)
    return config.kl_weight * min(1.0, max(0.0, risen))


def learning_rate(config: Config, done_before: float, done_after: float) -> float:
    """The rate of a step, from the shares of the run that are done before and after it. It is never zero."""
    rising = done_after / config.warmup_fraction if config.warmup_fraction else 1.0
    falling = (1 - done_before) / (1 - config.warmup_fraction) if config.schedule == "linear" else 1.0
    return config.learning_rate * min(1.0, rising, falling)
