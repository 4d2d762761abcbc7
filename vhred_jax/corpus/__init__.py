"""Files -> dialogues -> splits -> token arrays. No JAX."""
