"""The families of z. Each is a `Distribution`, and a Flax module `(hidden, prior) -> Distribution` that makes one."""
