"""What the library and the command line do to the process that they run in."""

import os
import platform
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support import ROOT, outcome_of, vhred
from vhred_jax.cli.commands import COMMANDS
from vhred_jax.cli.options import Command
from vhred_jax.devices import runtime


def python(source, *arguments, **environment):
    """A variable that is given as None is unset."""
    return subprocess.Popen(
        [sys.executable, "-c", source, *map(str, arguments)],
        env={name: str(value) for name, value in (os.environ | environment).items() if value is not None},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def command(body, **environment):
    """The real `main`, on a command that runs these statements."""
    source = f"""
import signal, sys, tempfile, time
from vhred_jax.api.process import start_jax
from vhred_jax.cli import main, options
def run(given):
    {body}
main.COMMANDS["try"] = options.Command(run, ())
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
main.main()
"""
    return python(source, "try", **environment)


POLITE = """
import ctypes, logging, os, signal, sys, warnings
import jax, orbax.checkpoint

def state():
    loggers = [logging.getLogger(name) for name in ("", "vhred_jax", "jax", "absl", "asyncio")]
    return {
        "environment": dict(os.environ),
        "JAX's config": dict(jax.config.values),
        "logging": [(each.level, each.propagate, list(each.handlers)) for each in loggers],
        "hooks": (sys.stdout, sys.stderr, sys.unraisablehook, warnings.showwarning),
        "signals": (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)),
    }

def note_allocator_calls(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] in ("mallopt", "malloc_trim", "malloc"):
        print(arguments[1])

sys.addaudithook(note_allocator_calls)
before = state()
import vhred_jax
from vhred_jax.api.process import start_jax
from vhred_jax.devices import heap

start_jax()
with heap.settled_for_steps(1):
    assert vhred_jax.load(sys.argv[1]).chat().say("tea?")
print([name for name, now in state().items() if now != before[name]])
"""


def test_the_library_leaves_its_process_alone(finished_run, tmp_path):
    unset = dict.fromkeys(["JAX_COMPILATION_CACHE_DIR", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"])
    status, out, err = outcome_of(python(POLITE, finished_run, VHRED_CACHE=tmp_path, **unset))
    assert (status, out) == (0, "[]\n"), err
    assert not (tmp_path / "compiled").exists()


def test_the_command_line_caches_programs_and_replaces_a_truncated_one(tmp_path):
    def compute():
        body = "start_jax(); import jax; print(jax.jit(lambda x: 2 * x)(21))"
        assert outcome_of(command(body, VHRED_CACHE=tmp_path, JAX_COMPILATION_CACHE_DIR=None)) == (0, "42\n", "")

    compute()
    (entry,) = (tmp_path / "compiled").iterdir()
    entry.write_bytes(entry.read_bytes()[:20])
    compute()
    assert entry.stat().st_size > 100


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is tuned")
def test_the_command_line_has_one_arena_though_a_thread_came_before_jax():
    """From any other arena, each step's workspace would be mapped and faulted in anew."""
    process = command(
        """import ctypes, threading
    (thread := threading.Thread(target=bytearray, args=[10_000])).start()
    thread.join()
    start_jax()
    ctypes.CDLL(None).malloc_stats()""",
        MALLOC_ARENA_MAX=None,
    )
    status, _, statistics = outcome_of(process)
    assert (status, statistics.count("Arena")) == (0, 1)


@pytest.mark.parametrize("waiting", ["endless.block_until_ready()", "time.sleep(100)"])
def test_ctrl_c_ends_a_program_that_xla_would_run_for_ever(waiting):
    process = command(
        "import threading, jax, jax.numpy as jnp; "
        "endless = jax.lax.while_loop(lambda x: x[0, 0] < 2, lambda x: jnp.cos(x @ x), jnp.zeros((200, 200))); "
        f"threading.Timer(0.2, print, ['running'], {{'flush': True}}).start(); {waiting}"
    )
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert outcome_of(process, 30) == (130, "", "")


def test_ctrl_c_still_removes_temporary_files(tmp_path):
    process = command("with tempfile.TemporaryDirectory(): print(flush=True); time.sleep(60)", TMPDIR=tmp_path)
    process.stdout.readline()
    assert list(tmp_path.iterdir())
    process.send_signal(signal.SIGINT)
    assert (outcome_of(process).status, list(tmp_path.iterdir())) == (130, [])


def test_a_command_that_defers_ctrl_c_is_left_to_finish():
    process = command(
        "from vhred_jax.training.signals import deferred_signals\n"
        "    with deferred_signals(): print(flush=True); time.sleep(3); print('saved')"
    )
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert outcome_of(process) == (0, "saved\n", "")


@pytest.mark.parametrize("zeros", [np.zeros, bytearray, lambda size: jnp.zeros(size).block_until_ready()])
def test_running_out_of_memory_is_one_message(monkeypatch, zeros):
    monkeypatch.setitem(COMMANDS, "try", Command(lambda given: zeros(2**48), ()))
    vhred("try").assert_refused("Out of memory", "--batch_tokens")


def test_xla_accepts_the_options_for_determinism():
    options = runtime.compiler_options(True)
    assert options and not runtime.compiler_options(False)
    assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_gpu_no_such_option"):
        jax.jit(lambda x: x + 1, compiler_options={"xla_gpu_no_such_option": True})(1)


@pytest.mark.parametrize(
    ("backend", "is_asked", "is_recorded"), [("gpu", True, True), ("gpu", False, False), ("cpu", False, True)]
)
def test_a_run_is_recorded_as_deterministic_only_if_it_is(monkeypatch, backend, is_asked, is_recorded):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")  # too late to have an effect
    assert runtime.environment(runtime.compiler_options(is_asked))["hardware"]["deterministic"] is is_recorded
