import dataclasses
import os
import pty
import select
import subprocess
import sys

import jax
import pytest

import vhred_jax
from tests.support import ROOT, letters, random_model, vhred, writer_of
from vhred_jax.config import Decoding
from vhred_jax.config.inference import chat_decoding
from vhred_jax.decoding.conversation import Conversation
from vhred_jax.decoding.generate import generate
from vhred_jax.devices.runner import program_of


@pytest.mark.parametrize("kind", ["vhred", "lm"])
def test_the_kept_state_gives_what_generate_gives_for_the_whole_history(kind):
    writer = writer_of(*random_model(model=kind, scale=0.9))
    conversation, decoding = Conversation(writer, Decoding(max_length=6)), Decoding(max_length=6, samples=3)
    contexts, found = [], []
    for message in ["a b", "", "c d e", "f"]:
        found.append(conversation.say(message) + conversation.again(2))
        contexts.append(conversation.turns[:-1])
        assert conversation.turns[-2:] == [message, found[-1][1]]
    assert [each.replies for each in generate(writer, contexts, decoding)] == found


def test_no_length_temperature_or_number_of_replies_compiles_anything(finished_run, caplog):
    conversation = vhred_jax.load(finished_run).chat()
    program_of.cache_clear()
    with jax.log_compiles():
        conversation.say("hello")
        assert "Compiling" in caplog.text
        caplog.clear()
        conversation.decoding = dataclasses.replace(conversation.decoding, temperature=0.3, top_p=0.4, seed=5)
        for message in [*letters(1)[0], "tea " * 5000]:
            conversation.say(message)
        conversation.again(32)
        conversation.reset()
        conversation.say("hello")
    assert "Compiling" not in caplog.text


def test_the_commands_through_a_pipe(finished_run):
    typed = "hi\n\n/again\n/several 3\n/reset\nhi\n/temperature 0.001\n//tea\n/quit\nunread\n"
    outcome = vhred("chat", f"--workdir={finished_run}", typed=typed)
    conversation = vhred_jax.load(finished_run).chat()
    expected = conversation.say("hi") + conversation.again(4)
    conversation.reset()
    expected += conversation.say("hi")
    conversation.decoding = dataclasses.replace(conversation.decoding, temperature=0.001)
    assert (outcome.status, outcome.out.splitlines()) == (0, expected + conversation.say("/tea"))
    assert expected[0] == expected[-1]


def test_chat_has_defaults_of_its_own():
    assert chat_decoding(top_p=1) == Decoding(temperature=0.5, no_repeat_ngram=3)
    assert chat_decoding(method="greedy") == Decoding("greedy", no_repeat_ngram=3)
    for command, temperature in {"chat": 0.5, "serve": 0.5, "generate": 1.0, "evaluate": 1.0}.items():
        assert f"--temperature=FLOAT  (default: {temperature})" in vhred(command, "--help").out


def test_a_bad_command_is_named_and_the_chat_goes_on(finished_run):
    typed = "/again\n/dance\n/temperature hot\n/temperature 0\nhi\n/several 99\n"
    status, out, err = vhred("chat", f"--workdir={finished_run}", typed=typed)
    assert (status, len(out.splitlines())) == (1, 1)
    assert [line.split(":")[1] for line in err.splitlines()] == [f" line {n}" for n in (1, 2, 3, 4, 6)]


def test_a_terminal_has_line_editing(finished_run):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "vhred_jax", "chat", f"--workdir={finished_run}"]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=ROOT)

    def until_prompt():
        shown = b""
        while not shown.endswith(b"> "):
            assert select.select([ours], [], [], 120)[0], shown
            shown += os.read(ours, 4096)
        return shown.decode()

    try:
        until_prompt()
        os.write(ours, b"help\x01/\n")  # Ctrl-A goes to the line's start
        assert "/temperature T" in until_prompt()
        os.write(ours, b"\x04")
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
