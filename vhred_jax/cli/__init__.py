"""absl flags -> frozen settings -> one library call. The only reader of flags."""
