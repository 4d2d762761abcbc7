"""Latency and throughput of `vhred serve`, for one client and for 32, on loopback.

python experiments/benchmark/serving.py runs/demo
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil
from processes import VHRED, print_head, print_row

import vhred_jax

CONTEXT_TURNS = 3
MOST_SECONDS = 60  # for each number of clients


class Answered(NamedTuple):
    milliseconds: float
    tokens: int


def request_bodies(workdir: str, count: int) -> list[bytes]:
    """The openings of the run's own test dialogues, each with a seed of its own."""
    records = itertools.cycle(vhred_jax.load(workdir).select().records)
    bodies = []
    for seed, record in zip(range(count), records, strict=False):
        turns = zip(itertools.cycle(["user", "assistant"]), record.turns[:CONTEXT_TURNS])
        messages = [{"role": role, "content": turn} for role, turn in turns]
        bodies.append(json.dumps({"messages": messages, "seed": seed}).encode())
    return bodies


async def client(port: int, bodies: Iterator[bytes], deadline: float) -> list[Answered]:
    """One request after another, in bare HTTP, since a client library would take the server's cores."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    answered = []
    for body in bodies:
        if (started := time.perf_counter()) > deadline:
            break
        head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
        writer.write(head + body)
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(answer.decode())
        milliseconds = 1000 * (time.perf_counter() - started)
        answered.append(Answered(milliseconds, json.loads(answer)["usage"]["completion_tokens"]))
    writer.close()
    return answered


async def measure(server: psutil.Process, port: int, bodies: list[bytes], clients: int) -> float:
    """Prints a row of the table, and gives its replies a second."""
    remaining, cpu_before, started = iter(bodies), sum(server.cpu_times()[:2]), time.perf_counter()
    async with asyncio.timeout(2 * MOST_SECONDS):
        found = await asyncio.gather(*(client(port, remaining, started + MOST_SECONDS) for _ in range(clients)))
    seconds, cpu_seconds = time.perf_counter() - started, sum(server.cpu_times()[:2]) - cpu_before
    waits, tokens = zip(*itertools.chain(*found), strict=True)
    rate, slow = len(waits) / seconds, statistics.quantiles(waits, n=20)[-1]
    figures = [statistics.mean(tokens), statistics.median(waits), slow, rate, 1000 * cpu_seconds / len(waits)]
    print_row(clients, len(waits), *(f"{each:.1f}" for each in figures))
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `vhred serve`.")
    parser.add_argument("workdir")
    parser.add_argument("--requests", type=int, default=640, help="for each number of clients")
    arguments, flags = parser.parse_known_args()
    bodies = request_bodies(arguments.workdir, arguments.requests)
    where = [f"--workdir={arguments.workdir}", "--host=127.0.0.1", "--port=0"]
    command, environment = [sys.executable, *VHRED, "serve", *flags, *where], os.environ | {"VHRED_API_KEY": ""}
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            if not (ports := re.findall(r"127\.0\.0\.1:(\d+)", server.stdout.readline())):
                sys.exit("The server did not start.")
            timings = ["Median, ms", "95th percentile, ms", "Replies a second", "Server's CPU a reply, ms"]
            print_head("Clients", "Requests", "Tokens a reply", *timings)
            one, many = (asyncio.run(measure(server, int(ports[0]), bodies, clients)) for clients in (1, 32))
            print(f"\n32 clients get {many / one:.1f} times the throughput of one.")
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
