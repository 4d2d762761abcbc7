"""The queue before the model. Requests that come while one batch is being answered make the next."""

import asyncio
import collections
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from vhred_jax.serving.protocol import ApiError, Choice
from vhred_jax.serving.replier import Replier
from vhred_jax.serving.tasks import Task


class _Waiting(NamedTuple):
    task: Task
    choices: asyncio.Future[list[Choice]]


class Batcher:
    def __init__(self, replier: Replier, max_queue: int) -> None:
        self._replier, self._max_queue = replier, max_queue
        self.unanswered = 0  # replies that a client is waiting for
        self._queue: collections.deque[_Waiting] = collections.deque()
        self._thread = ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, task: Task) -> list[Choice]:
        """If this is cancelled, the task gives up its place."""
        if self.unanswered + task.request.n > self._max_queue:
            raise ApiError("The server's queue is full. Try again soon.", 429, code="rate_limit_exceeded")
        self._queue.append(waiting := _Waiting(task, asyncio.get_running_loop().create_future()))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        self.unanswered += task.request.n
        try:
            return await waiting.choices
        finally:
            self.unanswered -= task.request.n

    async def _work(self) -> None:
        while batch := self._next_batch():
            await self._answer_batch(batch)

    def _next_batch(self) -> list[_Waiting]:
        batch, room = [], self._replier.capacity
        while self._queue and self._queue[0].task.rows <= room:
            if not (waiting := self._queue.popleft()).choices.cancelled():
                batch.append(waiting)
                room -= waiting.task.rows
        return batch

    async def _answer_batch(self, batch: list[_Waiting]) -> None:
        tasks, futures = zip(*batch, strict=True)
        try:
            answers = await asyncio.get_running_loop().run_in_executor(self._thread, self._replier.answer, tasks)
        except Exception as error:
            if len(batch) > 1:  # one by one, so that only the request at fault fails
                for each in batch:
                    await self._answer_batch([each])
            elif not futures[0].cancelled():
                futures[0].set_exception(error)
            return
        for future, choices in zip(futures, answers, strict=True):
            if not future.cancelled():
                future.set_result(choices)
