"""How Orbax writes and reads our NumPy arrays.

Its own handler writes on process 0 only, and the run may be on another's disk. When one array fails, it also leaves
the others pending in an event loop that it closes, and each of them then prints a traceback.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorstore
from orbax.checkpoint import type_handlers


class NumpyHandler(type_handlers.NumpyHandler):
    async def serialize(self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None) -> list[Any]:
        """Writes before it returns, so no future is left to wait for."""
        opening = []
        for value, info in zip(values, infos, strict=True):
            await info.await_path_creation()
            spec = type_handlers.get_json_tspec_write(info, True, value.shape, value.shape, value.dtype, "0")
            opening.append(tensorstore.open(spec, create=True, open=True, context=info.ts_context))
        stores = _results(opening)
        _results(
            [
                store.write(value, can_reference_source_data_indefinitely=True)
                for store, value in zip(stores, values, strict=True)
            ]
        )
        return []

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[np.ndarray]:
        read = super().deserialize
        arrays = []
        for outcome in await asyncio.gather(*(read([info]) for info in infos), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            arrays.append(outcome[0])
        return arrays


def _results(futures: list[Any]) -> list[Any]:
    """A failure is raised only when all have ended."""
    for future in futures:
        future.exception()
    return [future.result() for future in futures]
