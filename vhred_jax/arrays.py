"""How arrays are annotated: `Annotated[Array, "replies latent"]` has those two axes.

The axes are
    rows       the positions of a layout: tokens for the encoder and decoder, turns for the context RNN
    sequences  what an RNN reads from start to end
    turns      the turns that a batch encodes
    replies    the turns that it scores or writes; a dialogue's first turn counts as a reply to an empty one
    dialogues  its dialogues, or the stretches of them that it holds
Other names are widths of layers.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import jax

    Array: TypeAlias = jax.Array | np.ndarray  # NumPy on the host, JAX inside a compiled program
else:
    Array = np.ndarray  # batching must not import JAX

PyTree: TypeAlias = Any  # nested tuples and dicts of arrays, in a structure that the caller decides
Params: TypeAlias = dict[str, Any]  # Flax's nested dict of weights
