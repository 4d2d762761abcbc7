"""Matrix products in a chosen precision. Only the product runs in it: states, gates and sums stay float32."""

import jax
import jax.numpy as jnp
from jax import lax

# What `jax.default_matmul_precision` calls each of `--precision`'s choices.
JAX_PRECISIONS = {"float32": "highest", "tf32": "high", "bfloat16": "bfloat16"}


def matmul(left: jax.Array, right: jax.Array, precision: str) -> jax.Array:
    if precision == "bfloat16":
        return _bfloat16_matmul(left, right)
    return jnp.matmul(left, right, precision=JAX_PRECISIONS[precision])


def operand(array: jax.Array, precision: str) -> jax.Array:
    """`array` as `matmul` will use it, so that a loop need not convert it at every step."""
    return array.astype(jnp.bfloat16) if precision == "bfloat16" else array


def transposed_matmul(left: jax.Array, right: jax.Array, precision: str) -> jax.Array:
    """left.mT @ right."""
    if precision != "bfloat16":
        return matmul(left.mT, right, precision)
    return lax.platform_dependent(
        left,
        right,
        cpu=lambda left, right: _bfloat16_matmul(_one_longer(left.mT, -2), right)[..., :-1, :],
        default=lambda left, right: _bfloat16_matmul(left.mT, right),
    )


@jax.custom_vjp
def _bfloat16_matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """Autodiff would multiply the float32 cotangent, which makes the two backward products float32 ones."""
    return jnp.matmul(left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


def _bfloat16_backward(operands: tuple[jax.Array, jax.Array], d_result: jax.Array) -> tuple[jax.Array, jax.Array]:
    left, right = operands
    d_left = lax.platform_dependent(
        d_result,
        right,
        cpu=lambda d_result, right: _bfloat16_matmul(d_result, _one_longer(right.mT, -1))[..., :-1],
        default=lambda d_result, right: _bfloat16_matmul(d_result, right.mT),
    )
    if right.ndim == 2:  # shared by all of left's leading axes
        left, d_result = left.reshape(-1, left.shape[-1]), d_result.reshape(-1, d_result.shape[-1])
    return d_left.astype(left.dtype), transposed_matmul(left, d_result, "bfloat16").astype(right.dtype)


_bfloat16_matmul.defvjp(lambda left, right: (_bfloat16_matmul(left, right), (left, right)), _bfloat16_backward)


def _one_longer(array: jax.Array, axis: int) -> jax.Array:
    """XLA folds a transpose into its product, which a CPU then runs in float32. Padding keeps the two apart."""
    return jnp.pad(array, [(0, int(each == axis % array.ndim)) for each in range(array.ndim)])
