"""What can be shown of GPUs and TPUs without one. `test_variants.py` runs their schedule on CPUs."""

import gc
import weakref

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from experiments.benchmark.loop_counts import Trips, product_flops, trips_of
from experiments.benchmark.programs import Programs
from tests import support
from vhred_jax.devices.parallel import DEVICES, Program
from vhred_jax.parts.slots import Parts
from vhred_jax.presets import make_config


def programs_of(config, dialogues):
    return Programs(config, Parts(), support.tokenized(dialogues), support.TOKENIZER.size)


def lowered_for_eight_tpus(function, arguments):
    mesh, everywhere = AbstractMesh((8,), (DEVICES,)), PartitionSpec()
    sharding = NamedSharding(mesh, everywhere)
    shapes = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=sharding), arguments)
    mapped = jax.shard_map(function, mesh=mesh, in_specs=everywhere, out_specs=everywhere, check_vma=False)
    return jax.export.export(jax.jit(mapped), platforms=["tpu"])(*shapes)


@pytest.fixture(scope="module")
def programs():
    variant = support.VARIANTS["vhcr"] | {"context_layers": 1, "precision": "bfloat16", "dropout": 0.1}
    return programs_of(support.small_config(tuned_for="accelerator", **variant), support.letters(40))


@pytest.mark.parametrize("name", ["training", "scoring", "reading", "sampling", "top_p", "beam_search"])
def test_every_program_lowers_for_tpus(programs, name):
    work = programs.training(devices=8) if name == "training" else programs.by_name()[name]()
    exported = lowered_for_eight_tpus(work.function, work.calls[0])
    assert (exported.platforms, exported.nr_devices) == (("tpu",), 8)
    assert ("all_reduce" in exported.mlir_module()) == (name == "training")


def test_each_of_eight_devices_does_little_more_than_an_eighth_of_the_arithmetic():
    config = make_config(batch_tokens=65_536, tuned_for="accelerator")
    large = programs_of(config, support.letters(2000, most_turns=12, most_words=24))

    def flops(devices):
        """Of all devices together, each with its own copy of everything."""
        function, (arguments, *_), _ = large.training(devices)
        copies = jax.tree.map(lambda each: jax.ShapeDtypeStruct((devices, *each.shape), each.dtype), arguments)
        return jax.jit(jax.vmap(function, axis_name=DEVICES)).lower(*copies).cost_analysis()["flops"]

    assert 1 < flops(8) / flops(1) < 1.3


def test_the_audit_counts_trips_that_depend_on_the_data():
    def power(matrix, times):
        return jax.lax.fori_loop(0, times, lambda _, product: product @ matrix, matrix)

    calls = [(np.eye(4, dtype=np.float32), np.int32(times)) for times in (2, 5)]
    trips = trips_of(power, calls)
    assert list(trips.values()) == [Trips(starts=1, trips=3.5)]
    assert product_flops(power, calls[0], trips) == 3.5 * 2 * 4**3


def test_a_program_that_is_dropped_is_not_kept_by_pmap():
    def add(shared, shard):
        return shared + shard

    program, kept = Program(add, jax.devices(), "float32", {}), weakref.ref(add)
    assert program(np.float32(1), np.ones(1, np.float32)) == 2
    del program, add
    for _ in range(3):
        gc.collect()
    assert kept() is None
