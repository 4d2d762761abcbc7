import functools
import gc
import importlib.metadata
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from tests import support

# Tests compare bits and count devices, so they run on one CPU device unless another platform is asked for.
os.environ |= {"JAX_PLATFORMS": os.environ.get("VHRED_TEST_PLATFORM", "cpu"), "JAX_NUM_CPU_DEVICES": "1"}
# Their models are so small that optimising a program takes longer than it saves.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it no longer knows
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"  # compiles a third sooner
    os.environ["XLA_FLAGS"] += " --xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1"
gc.set_threshold(100_000)  # tracing makes so many objects that collecting at the usual rate slows it


@pytest.fixture(scope="session", autouse=True)
def _caches(tmp_path_factory):
    """Of this session alone. Each program is then compiled once, however many processes run it."""
    import jax

    os.environ["VHRED_CACHE"] = str(tmp_path_factory.mktemp("prepared"))
    cache = str(tmp_path_factory.mktemp("compiled"))
    os.environ |= {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="module", autouse=True)
def _forget_programs():
    """Hundreds of them would use up the process's memory mappings."""
    import jax

    from vhred_jax.devices.runner import program_of

    program_of.cache_clear()
    jax.clear_caches()


@pytest.fixture(autouse=True)
def _share_steps(request):
    """Most tests train the same small model, whose step takes longer to trace than to run.

    A test that uses `monkeypatch`, or has parts of its own, gets a new step, as every real run does.
    """
    from vhred_jax.devices.parallel import Program

    def program(step, devices, precision, options, is_step):
        learner = step.__self__
        if "monkeypatch" in request.fixturenames or learner.parts.named():
            return Program(step, devices, precision, options, is_step)
        return _shared_step(learner.model, learner.loss, learner.optimizer, tuple(devices), tuple(options.items()))

    with mock.patch("vhred_jax.training.stepper.Program", program):
        yield


@functools.lru_cache(8)
def _shared_step(model, loss, optimizer, devices, options):
    from vhred_jax.devices.parallel import Program
    from vhred_jax.parts.slots import Parts
    from vhred_jax.training.step import Learner

    learner = Learner(model, loss, optimizer, Parts(), len(devices))
    return Program(learner.step, devices, model.config.precision, dict(options), is_step=True)


@pytest.fixture(scope="session")
def corpus_file(tmp_path_factory):
    return support.write_jsonl(tmp_path_factory.mktemp("corpus") / "chats.jsonl", support.chats(120))


@pytest.fixture(scope="session")
def train_flags(corpus_file):
    """A run of 40 steps with every kind of noise, the KL floor, and dialogues that are cut."""
    return ["train", f"--data={corpus_file}", *support.SMALL_RUN]


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, train_flags):
    """Shared: copy it before changing it."""
    workdir = tmp_path_factory.mktemp("runs") / "finished"
    assert support.vhred(*train_flags, f"--workdir={workdir}").status == 0
    return workdir


@pytest.fixture(scope="session")
def hred_run(tmp_path_factory, corpus_file):
    """On the same data as `finished_run`, with another tokeniser."""
    import vhred_jax

    workdir = tmp_path_factory.mktemp("runs") / "hred"
    vhred_jax.train(workdir, "tiny", data=corpus_file, model="hred", tokenizer="whitespace", steps=30, batch_tokens=128)
    return workdir


@pytest.fixture(scope="session")
def corpora():
    folder = os.environ.get("VHRED_CORPORA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("VHRED_CORPORA does not name a folder of real corpora")
    return Path(folder)


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on the PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    for flag in ["--headless", "--disable-gpu", "--no-first-run", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver
