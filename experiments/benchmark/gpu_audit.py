"""Compile what a GPU would run, on a machine that need not have one, and count its launches and waits.

Usage: python experiments/benchmark/gpu_audit.py [FLAGS OF `vhred train`] [--programs=training,scoring] [--json]

It needs the extra `[audit]`. It gives counts and memory for an H100, and never a time. docs/speed.md has its results.
"""

import dataclasses
import importlib.util
import json
import os
import sys
import time
from typing import Any

from vhred_jax.cli.commands.training import TrainOptions
from vhred_jax.cli.flags import Given, parse
from vhred_jax.config import Config
from vhred_jax.corpus.prepared import prepare
from vhred_jax.errors import UserError
from vhred_jax.parts.files import load_parts
from vhred_jax.presets import make_config
from vhred_jax.settings import Settings, setting

_WIDTHS = ("embedding_size", "encoder_size", "context_size", "decoder_size", "latent_hidden_size", "bow_size")
_DECODING, _FEW_TOKENS = ("sampling", "top_p", "beam_search"), 16


@dataclasses.dataclass(frozen=True)
class AuditOptions(Settings):
    programs: str = setting("training,scoring,sampling,top_p,beam_search", "Which to compile.", "Audit")
    json: bool = setting(False, "Print one JSON object instead of a table.", "Audit")


def audit(given: Given, names: list[str]) -> dict[str, dict[str, float]]:
    import jax
    from loop_counts import compile_for_h100, counts_of, product_flops, trips_of
    from programs import Programs

    from vhred_jax.devices.runtime import compiler_options

    chosen, settings = given.make(TrainOptions), {"tuned_for": "accelerator"} | given.of(Config)
    first = make_config(chosen.preset, **settings)
    data = prepare(first.data, first)
    config = make_config(chosen.preset, data.summary["splits"]["train"]["words"], **settings)
    tokenizer = data.fit_tokenizer(config.tokenizer, config.vocabulary_size)
    real = Programs(
        config, load_parts(chosen.parts, chosen.part_settings), data.tokenized(tokenizer)["train"], tokenizer.size
    )
    if unknown := set(names) - real.by_name().keys():
        raise UserError(f"--programs has no {min(unknown)}: choose among {', '.join(real.by_name())}.")

    def changed(**changes: Any) -> Programs:
        return dataclasses.replace(real, config=dataclasses.replace(config, **changes))

    narrow, found = dict.fromkeys(_WIDTHS, 4), {}  # narrow layers make the same trips, in far less time
    for name in names:
        small = changed(**narrow)
        if name in _DECODING:  # nor do these trips depend on the vocabulary
            small = dataclasses.replace(changed(**narrow, pad_vocabulary=False), tokenizer_size=_FEW_TOKENS)
        work, trips = real.by_name()[name](), trips_of(*small.by_name()[name]()[:2])
        is_step, started = name == "training", time.perf_counter()
        options = compiler_options(config.deterministic or not is_step)
        compiled = compile_for_h100(work.function, work.calls[0], options, donated=(0,) if is_step else ())
        seconds, memory = time.perf_counter() - started, compiled.memory_analysis()
        assert memory is not None
        found[name] = counts_of(compiled, trips)._asdict() | {
            "tokens": work.tokens,
            "memory_gb": (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 1e9,
            "compile_seconds": seconds,
        }
        if is_step:
            on_cpu, cpu_trips = (
                changed(tuned_for="cpu").training(),
                trips_of(*changed(tuned_for="cpu", **narrow).training()[:2]),
            )
            flops, cpu_flops = (
                product_flops(each.function, each.calls[0], own) for each, own in ((work, trips), (on_cpu, cpu_trips))
            )
            found[name] |= {
                "arrays_sent": len(jax.tree.leaves(work.calls[0][1])),
                "arithmetic_over_cpu": flops / cpu_flops,
            }
    return found


def main() -> None:
    if {"--help", "-h"} & set(sys.argv):
        print(__doc__)
        return
    given = parse(sys.argv[1:], (TrainOptions, Config, AuditOptions))
    options = given.make(AuditOptions)
    try:
        compiler = importlib.util.find_spec("nvidia.cuda_nvcc")
    except ModuleNotFoundError:
        compiler = None
    if not compiler or not compiler.submodule_search_locations:
        raise UserError("The GPU compiler is missing. In an environment of its own, run: pip install '.[audit]'")
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_cuda_data_dir={compiler.submodule_search_locations[0]}"
    os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags.strip()}

    found = audit(given, options.programs.split(","))
    if options.json:
        step = found.get("training", {})
        print(json.dumps({f"{name}_per_step": step.get(name) for name in ("launches", "host_round_trips")} | found))
        return
    from processes import print_head, print_row

    print_head("A call of", "Tokens", "Launches", "Host round trips", "GB", "Compiling, s")
    for name, each in found.items():
        counts = (f"{each[column]:,.0f}" for column in ("tokens", "launches", "host_round_trips"))
        print_row(name, *counts, f"{each['memory_gb']:.2f}", f"{each['compile_seconds']:.0f}")
    if step := found.get("training", {}):
        print(f"\nArrays sent for a step: {step['arrays_sent']}. Its arithmetic over the CPU's: ", end="")
        print(f"{step['arithmetic_over_cpu']:.2f}.")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
