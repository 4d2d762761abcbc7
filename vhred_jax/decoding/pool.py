"""Working through many searches on a few lanes. A lane whose search ends takes the next, so none idles."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.arrays import Array, PyTree
from vhred_jax.kernels.rows import rows_of, where_rows


class Search(Protocol):
    """A state is a pytree with a row per lane and a boolean field `finished`. `requests` [lanes] index the pool."""

    def begin(self, requests: jax.Array) -> PyTree: ...

    def advance(self, state: PyTree, requests: jax.Array) -> PyTree:
        """One more token. The rows of finished lanes may come to hold anything."""

    def result(self, state: PyTree) -> PyTree:
        """What is kept of a finished state."""


class _Pool(NamedTuple):
    state: PyTree
    requests: jax.Array  # [lanes] what each lane works on
    busy: jax.Array  # [lanes]
    begun: jax.Array  # requests that a lane has taken
    results: PyTree  # a row per request


def work_through(search: Search, count: Array, capacity: int, widths: tuple[int, ...], steps_per_trip: int) -> PyTree:
    """The results [capacity, ...] of the first `count` requests.

    `widths` are falling numbers of lanes. Once the unfinished searches fit the next, the rest are dropped.
    That is checked after every `steps_per_trip` tokens.
    """

    def step(pool: _Pool, _: None) -> tuple[_Pool, None]:
        offered = pool.begun + jnp.cumsum(~pool.busy) - 1
        takes = ~pool.busy & (offered < count)
        requests, busy = jnp.where(takes, offered, pool.requests), pool.busy | takes
        state = search.advance(where_rows(takes, search.begin(requests), pool.state), requests)
        rows = jnp.where(busy & state.finished, requests, capacity)
        results = jax.tree.map(
            lambda kept, new: kept.at[rows].set(new, mode="drop"), pool.results, search.result(state)
        )
        return _Pool(state, requests, busy & ~state.finished, pool.begun + takes.sum(), results), None

    idle = jnp.zeros(widths[0], jnp.int32)
    state = search.begin(idle)
    results = jax.tree.map(lambda each: jnp.zeros((capacity, *each.shape[1:]), each.dtype), search.result(state))
    pool = _Pool(state, idle, idle > 0, jnp.int32(0), results)
    for narrower in (*widths[1:], 0):
        pool = lax.while_loop(
            lambda pool, narrower=narrower: pool.busy.sum() + count - pool.begun > narrower,  # type: ignore[misc]
            lambda pool: lax.scan(step, pool, length=steps_per_trip)[0],
            pool,
        )
        kept = jnp.argsort(~pool.busy)[:narrower]
        pool = pool._replace(state=rows_of(pool.state, kept), requests=pool.requests[kept], busy=pool.busy[kept])
    return pool.results
