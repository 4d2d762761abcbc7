"""The families of z, a file each. `--latent_family` takes a file's name.

A file gives `prior(head, hidden, size)` and `posterior(head, hidden, size, prior)`. Each makes its layers inside the
`latent.Head` that calls it, and returns a `latent.Distribution` of `size` dimensions for each row of `hidden`.
"""

import pkgutil

FAMILY_NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__))  # without importing JAX
