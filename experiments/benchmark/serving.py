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

from processes import VHRED, print_head, print_row

import vhred_jax

CONTEXT_TURNS = 3
MOST_SECONDS = 60  # for each number of clients


def request_bodies(workdir: str, count: int) -> list[bytes]:
    """The openings of the run's own test dialogues, each with a seed of its own."""
    records = itertools.cycle(vhred_jax.load(workdir).select().records)
    bodies = []
    for seed, record in zip(range(count), records, strict=False):
        turns = zip(itertools.cycle(["user", "assistant"]), record.turns[:CONTEXT_TURNS])
        messages = [{"role": role, "content": turn} for role, turn in turns]
        bodies.append(json.dumps({"messages": messages, "seed": seed}).encode())
    return bodies


async def client(port: int, bodies: Iterator[bytes], deadline: float) -> list[float]:
    """The seconds that each request took. Bare HTTP, since a client library would take the server's cores."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    waits = []
    for body in bodies:
        if (started := time.perf_counter()) > deadline:
            break
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n")
        writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(answer.decode())
        waits.append(time.perf_counter() - started)
    writer.close()
    return waits


async def measure(port: int, bodies: list[bytes], clients: int) -> None:
    remaining, started = iter(bodies), time.perf_counter()
    async with asyncio.timeout(2 * MOST_SECONDS):
        found = await asyncio.gather(*(client(port, remaining, started + MOST_SECONDS) for _ in range(clients)))
    seconds, waits = time.perf_counter() - started, [1000 * wait for own in found for wait in own]
    median, slow = statistics.median(waits), statistics.quantiles(waits, n=20)[-1]
    print_row(clients, len(waits), f"{median:.0f}", f"{slow:.0f}", f"{len(waits) / seconds:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("--requests", type=int, default=640, help="for each number of clients")
    arguments = parser.parse_args()
    bodies = request_bodies(arguments.workdir, arguments.requests)
    command = [sys.executable, *VHRED, "serve", f"--workdir={arguments.workdir}", "--port=0"]
    environment = os.environ | {"VHRED_API_KEY": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stdout
            if not (ports := re.findall(r"127\.0\.0\.1:(\d+)", server.stdout.readline())):
                sys.exit("The server did not start.")
            print_head("Clients", "Requests", "Median, ms", "95th percentile, ms", "Replies a second")
            for clients in (1, 32):
                asyncio.run(measure(int(ports[0]), bodies, clients))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
