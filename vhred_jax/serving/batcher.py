"""The queue before the model. Contexts that are read while one batch is being written make the next."""

import asyncio
import collections
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from vhred_jax.decoding.stepping import Requests
from vhred_jax.serving.protocol import ApiError, Choice
from vhred_jax.serving.replier import Replier, Task


class _Ready(NamedTuple):
    task: Task
    reading: Requests
    choices: asyncio.Future[list[Choice]]


class Batcher:
    def __init__(self, replier: Replier, max_queue: int) -> None:
        self._replier, self._max_queue = replier, max_queue
        self.unanswered = 0  # replies that a client is waiting for
        self.ready: collections.deque[_Ready] = collections.deque()
        # Reading is mostly Python and writing mostly XLA, so the two overlap.
        self._reading_thread, self._writing_thread = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, task: Task) -> list[Choice]:
        """If this is cancelled, the task gives up its place."""
        if self.unanswered + task.request.n > self._max_queue:
            raise ApiError("The server's queue is full. Try again soon.", 429, code="rate_limit_exceeded")
        loop = asyncio.get_running_loop()
        self.unanswered += task.request.n
        try:
            reading = await loop.run_in_executor(self._reading_thread, self._replier.read, task)
            self.ready.append(ready := _Ready(task, reading, loop.create_future()))
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())
            return await ready.choices
        finally:
            self.unanswered -= task.request.n

    async def _work(self) -> None:
        while batch := self._next_batch():
            await self._write(batch)

    def _next_batch(self) -> list[_Ready]:
        batch, room = [], self._replier.capacity
        while self.ready and self.ready[0].task.request.n <= room:
            if not (ready := self.ready.popleft()).choices.cancelled():
                batch.append(ready)
                room -= ready.task.request.n
        return batch

    async def _write(self, batch: list[_Ready]) -> None:
        loop, (tasks, readings, futures) = asyncio.get_running_loop(), zip(*batch, strict=True)
        try:
            answers = await loop.run_in_executor(self._writing_thread, self._replier.write, tasks, readings)
        except Exception as error:
            if len(batch) > 1:  # one by one, so that only the request at fault fails
                for each in batch:
                    await self._write([each])
            elif not futures[0].cancelled():
                futures[0].set_exception(error)
            return
        for future, choices in zip(futures, answers, strict=True):
            if not future.cancelled():
                future.set_result(choices)
