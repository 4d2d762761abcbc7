"""What a program does when it runs: its kernel launches, its waits for the host and its arithmetic.

A loop's trips depend on the data, so they are counted by running the program on the CPU. Each loop gets a number
while it is traced, by which the same loop is found again in what the GPU compiler makes of it.
"""

import collections
import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
from jax import lax
from jax.experimental import topologies
from jax.extend.core import Jaxpr, jaxprs_in_params

_LAUNCH = re.compile(r" (fusion|custom-call|copy|sort|scatter)\(")
_NUMBER = re.compile(r"counted_loop_(\d+)")


class Trips(NamedTuple):
    """Of one loop, as means over the calls of its program."""

    starts: float
    trips: float


class Counts(NamedTuple):
    launches: float
    host_round_trips: float


def trips_of(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> dict[int, Trips]:
    events: collections.Counter[tuple[int, str]] = collections.Counter()
    jitted = jax.jit(lambda *arguments: function(*arguments))
    with _numbered_loops(lambda *event: jax.debug.callback(lambda: events.update([event]))):
        for arguments in calls:
            jax.block_until_ready(jitted(*arguments))
    jax.effects_barrier()
    return {loop: Trips(events[loop, "start"] / len(calls), events[loop, "trip"] / len(calls)) for loop, _ in events}


def compile_for_h100(
    function: Callable[..., Any], arguments: tuple[Any, ...], options: Mapping[str, Any], donated: tuple[int, ...] = ()
) -> jax.stages.Compiled:
    """XLA's real GPU compiler, without autotuning. It needs no GPU."""
    jax.devices()  # registers the plug-in
    target = Path(__file__).with_name("h100.txt").read_text()
    (device,) = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1").devices
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=sharding), arguments)
    with _numbered_loops():
        lowered = jax.jit(lambda *arguments: function(*arguments), donate_argnums=donated).lower(*shapes)
    return lowered.compile(dict(options))


def counts_of(compiled: jax.stages.Compiled, trips: Mapping[int, Trips]) -> Counts:
    """A loop whose trips are not known when compiling makes the device wait for the host at every test of its end."""
    text = compiled.as_text() or ""
    bodies = dict(re.findall(r"^(?:ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S))
    launches = waits = 0.0
    todo = [(name, 1.0) for name in re.findall(r"^ENTRY %([\w.-]+)", text, re.M)]
    while todo:
        name, runs = todo.pop()
        for line in bodies[name].splitlines():
            if _LAUNCH.search(line):
                launches += runs
            elif " while(" in line:
                condition, body = (re.findall(rf"{part}=%([\w.-]+)", line)[0] for part in ("condition", "body"))
                if known := re.search(r'known_trip_count":\{"n":"(\d+)', line):
                    todo.append((body, runs * int(known[1])))
                    continue
                starts, made = trips.get(int(_NUMBER.findall(line)[-1]), Trips(0, 0))
                waits += starts + made
                todo += [(condition, starts + made), (body, made)]
            elif " conditional(" in line or " call(" in line:  # every branch counts, so this errs on the high side
                waits += runs if " conditional(" in line else 0
                called = re.findall(r"(?:to_apply=|computations?=\{?)((?:%[\w.-]+(?:, )?)+)", line)
                todo += [(each, runs) for each in re.findall(r"%([\w.-]+)", "".join(called))]
    return Counts(launches, waits)


def product_flops(function: Callable[..., Any], arguments: tuple[Any, ...], trips: Mapping[int, Trips]) -> float:
    """Of all matrix products, padding included."""

    def flops_in(jaxpr: Jaxpr, runs: float) -> float:
        total = 0.0
        for equation in jaxpr.eqns:
            inner = runs * equation.params["length"] if equation.primitive.name == "scan" else runs
            if equation.primitive.name == "while":
                inner = trips.get(int(_NUMBER.findall(str(equation.source_info.name_stack))[-1]), Trips(0, 0)).trips
            if equation.primitive.name == "dot_general":
                left, result = equation.invars[0].aval.shape, equation.outvars[0].aval.shape  # type: ignore[attr-defined]
                summed = math.prod(left[axis] for axis in equation.params["dimension_numbers"][0][0])
                total += 2 * runs * summed * math.prod(result)
            total += sum(flops_in(each, inner) for each in jaxprs_in_params(equation.params))
        return total

    with _numbered_loops():
        return flops_in(jax.make_jaxpr(lambda *arguments: function(*arguments))(*arguments).jaxpr, 1)


@contextlib.contextmanager
def _numbered_loops(note: Callable[[int, str], object] = lambda *event: None) -> Iterator[None]:
    numbers = itertools.count()

    def numbered(loop: Callable[..., Any], *arguments: Any) -> Any:
        (*bounds, body, carry), number = arguments, next(numbers)

        def noted(*state: Any) -> Any:
            note(number, "trip")
            return body(*state)

        note(number, "start")
        with jax.named_scope(f"counted_loop_{number}"):
            return loop(*bounds, noted, carry)

    patches = {name: functools.partial(numbered, getattr(lax, name)) for name in ("while_loop", "fori_loop")}
    with mock.patch.multiple(lax, **patches):  # type: ignore[call-overload]
        yield
