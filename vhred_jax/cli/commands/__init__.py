"""The commands. Each turns its flags into settings, makes one call of the library, and prints the result."""

from vhred_jax.cli.commands import converting, latents, measuring, replying, serving, sweeping, training

COMMANDS = training.COMMANDS | replying.COMMANDS | measuring.COMMANDS | converting.COMMANDS
COMMANDS |= latents.COMMANDS
COMMANDS |= sweeping.COMMANDS
COMMANDS |= serving.COMMANDS
