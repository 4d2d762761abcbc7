"""`python -m vhred_jax` is the `vhred` command."""

from vhred_jax.cli.main import main

main()
