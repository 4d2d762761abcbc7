import contextlib
import dataclasses
import json
import logging
import random
import re
import signal
import socket
import threading

import jax
import openai
import pytest

import vhred_jax
from tests.serving_support import CHAT, DEFAULTS, LABELS, Served, finish, labelled_writer, running, said, wait_until
from tests.support import ROOT, launch, letters, outcome_of, random_model, vhred, writer_of
from vhred_jax.config import Decoding
from vhred_jax.corpus.records import Record
from vhred_jax.decoding.generate import generate
from vhred_jax.serving.config import MAX_BODY_BYTES, MAX_CONTEXT_TOKENS, MAX_MESSAGES, MAX_SAMPLES
from vhred_jax.serving.protocol import ChatRequest
from vhred_jax.serving.replier import Replier

HELLO = {"messages": said("a b")}


@pytest.fixture(scope="module")
def writer():
    return labelled_writer()


@pytest.fixture(scope="module")
def replier(writer):
    replier = Replier(writer.trained, DEFAULTS)
    replier.warm_up()
    return replier


@pytest.fixture(scope="module")
def server(replier):
    with running(replier) as served:
        yield served


def generated(writer, context, defaults=DEFAULTS, z=None, **changes):
    return next(generate(writer, [context], dataclasses.replace(defaults, **changes), z)).replies


def test_openai_s_client_gets_what_generate_gives(server, writer):
    client, settings = server.client(), {"seed": 7, "temperature": 1.3, "top_p": 0.8}
    assert [model.id for model in client.models.list()] == [client.models.retrieve("tiny").id] == ["tiny"]
    messages = [{"role": "system", "content": "d e"}, *said("a b", [{"type": "text", "text": "c"}], "f g h")]
    completion = client.chat.completions.create(model="any", messages=messages, n=8, **settings)
    expected = generated(writer, {"turns": ["a b", "c", "f g h"], "background": ["d e"]}, samples=8, **settings)
    assert [choice.message.content for choice in completion.choices] == expected
    assert len(set(expected)) > 4
    words = len(" ".join(expected).split())
    assert completion.usage.to_dict() == {"prompt_tokens": 11, "completion_tokens": words, "total_tokens": 11 + words}

    usage = {"include_usage": True}
    with client.chat.completions.stream(model="any", messages=messages, n=1, stream_options=usage, **settings) as one:
        assert "".join(event.delta for event in one if event.type == "content.delta") == expected[0]
    streamed = [""] * 8
    for chunk in client.chat.completions.create(model="any", messages=messages, n=8, stream=True, **settings):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == expected

    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model="any", messages=messages, temperature=3)
    assert (refusal.value.param, refusal.value.type) == ("temperature", "invalid_request_error")
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


def test_the_manual_s_example_runs(server, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    exec(example.replace("http://127.0.0.1:8000", server.url), names := {})
    assert [each.message.content for each in names["completion"].choices] == server.replies(
        "What do you study?", n=3, seed=1
    )


def test_max_tokens_and_stop_cut_the_same_replies_short(server):
    whole = [reply.split() for reply in server.replies("a", seed=1, n=16, max_tokens=4096)]
    for field, most in [("max_tokens", 1), ("max_completion_tokens", 4)]:
        cut = server.choices("a", seed=1, n=16, **{field: most})
        assert [each["message"]["content"].split() for each in cut] == [words[:most] for words in whole]
        assert [each["finish_reason"] for each in cut] == ["length" if len(each) >= most else "stop" for each in whole]
    stop = whole[0][-1]
    assert server.replies("a", seed=1, stop=stop) == [" ".join(whole[0]).partition(stop)[0]]


def test_replies_vary_without_a_seed_but_not_at_temperature_zero(server, writer):
    assert server.replies("a", n=16) != server.replies("a", n=16)
    greedy = generated(writer, ["a"], Decoding("greedy", max_length=12), samples=4)
    assert server.replies("a", n=4, temperature=0) == server.replies("a", n=4, top_p=0, seed=0) == greedy


def test_a_returned_z_gives_its_reply_again(server):
    settings = {"temperature": 0, "labels": {"act": "ask", "mood": "glad"}}
    choices = server.choices("a", n=8, seed=2, latent_temperature=30, return_z=True, **settings)
    replies = [each["message"]["content"] for each in choices]
    assert [server.replies("a", z=each["z"], **settings)[0] for each in choices] == replies
    assert len(set(replies)) > 1


def assert_independent_of_neighbours(replier, caplog, **fields):
    """Replies, labels and z are the same to the bit alone and in any batch, and no context compiles anything."""
    rng, longest = random.Random(0), [["a"] * MAX_MESSAGES, ["a " * (MAX_CONTEXT_TOKENS - 1)], ["a " * 33] * 120]
    requests = [
        ChatRequest(Record(turns), rng.randint(1, 3), seed, rng.random() * 2, rng.choice([0.5, 1]), rng.randint(1, 20))
        for seed, turns in enumerate([*letters(12), [], *longest])
    ]
    requests += [ChatRequest(Record(["b"]), 4, 0, z=[1, 2, 3]), ChatRequest(Record(["b"]), 4, 0, **fields)]
    tasks = [replier.tasks.task_for(dataclasses.replace(each, return_z=True)) for each in requests]
    with jax.log_compiles():
        alone = [replier.answer([task])[0] for task in tasks]
        assert replier.answer(tasks) == alone == replier.answer(tasks[::-1])[::-1]
    assert "Compiling" not in caplog.text


def test_a_reply_does_not_depend_on_its_neighbours(replier, caplog):
    assert_independent_of_neighbours(replier, caplog, labels={"act": "ask"}, latent_temperature=3)


def test_labels_are_given_or_drawn_and_system_messages_are_background(server, writer):
    assert server.client().models.retrieve("tiny").labels == LABELS
    drawn = server.choices("a", n=16, seed=4, labels={"mood": "glad"})
    expected = next(generate(writer, [["a"]], dataclasses.replace(DEFAULTS, samples=16, seed=4, label="mood:glad")))
    assert [(each["message"]["content"], each["labels"]) for each in drawn] == [
        *zip(expected.replies, expected.labels, strict=True)
    ]
    assert {each["labels"]["mood"] for each in drawn} == {"glad"}
    assert {each["labels"]["act"] for each in drawn} >= set(LABELS["act"])
    assert "'ask'" in server.ask(HELLO | {"labels": {"act": "asks"}})[1]["error"]["message"]
    assert "must be like" in server.ask(HELLO | {"labels": {"act": "ask" * 100}})[1]["error"]["message"]

    def prior_mean(*backgrounds):
        messages = [*({"role": "system", "content": each} for each in backgrounds), *said("a")]
        return server.choices(messages=messages, seed=4, latent_temperature=0, return_z=True)[0]["z"]

    assert prior_mean("d", "e") == prior_mean("d e") != pytest.approx(prior_mean(), abs=1e-4)


def test_vhcr_with_speakers_and_attention(caplog):
    writer = writer_of(*random_model(scale=0.9, model="vhcr", speakers=2, attention_tokens=5), speakers=("Ann", "Bo"))
    context = {"turns": ["a b", "c"], "speakers": ["Bo", "Ann"]}
    messages = [each | {"name": name} for each, name in zip(said(*context["turns"]), context["speakers"], strict=True)]
    with running(replier := Replier(writer.trained, DEFAULTS, default_seed=5)) as served:
        for field in [{}, {"speaker": "Ann"}]:
            expected = generated(writer, context, samples=3, seed=5, **field)
            assert served.replies(messages=messages, n=3, **field) == expected
    assert_independent_of_neighbours(replier, caplog, speaker="Bo", latent_temperature=3)


def test_a_model_without_z_and_the_best_of_several_candidates():
    writer, decoding = writer_of(*random_model(scale=0.9, model="hred")), Decoding(max_length=6, candidates=8)
    with running(Replier(writer.trained, decoding)) as served:
        assert served.replies("a b", n=3, seed=5) == generated(writer, ["a b"], decoding, samples=3, seed=5)
        for name, value in {"n": 9, "z": [1, 2, 3], "return_z": True, "latent_temperature": 0}.items():
            assert served.ask(HELLO | {name: value})[1]["error"]["param"] == name


BAD_FIELDS = {
    "messages": [None, [], "hi", said(*["a"] * (MAX_MESSAGES + 1)), said("a " * MAX_CONTEXT_TOKENS)],
    "n": [0, MAX_SAMPLES + 1, 1.5, True, "2"],
    "temperature": [-1, float("nan"), "hot", 10**400],
    "top_p": [1.1],
    "max_tokens": [0],
    "seed": [0.5, 2**70],
    "stream": ["yes"],
    "stop": [3, ["a"] * 5, [1]],
    "z": [[], [1, 2], [1, 2, float("inf")], [1, 2, "3"], [[1, 2, 3]]],
    "labels": ["act", {"act": 1}, {"topic": "tea"}],
    "speaker": ["Ann", 1],
    "tools": [[{"type": "function"}]],
    "presence_penalty": [0.5],
}


def test_bad_requests_are_refused_by_name(server):
    for name, values in BAD_FIELDS.items():
        for value in values:
            status, answer = server.ask(HELLO | {name: value})
            assert (status, answer["error"]["param"]) == (400, name), value
    for message in ["hi", {"role": "tool", "content": "a"}, {"role": "user"}, *said("\ud800", [{"type": "image_url"}])]:
        assert server.ask({"messages": [message]})[1]["error"]["param"].startswith("messages[0].")
    assert [server.ask(body)[0] for body in [b"", b"[]", b"\xff{", b"[" * 100_000]] == [400] * 4
    assert (server.ask(None, CHAT, "GET")[0], server.ask(HELLO, "/v1/embeddings")[0]) == (405, 404)
    assert server.ask(HELLO | {"presence_penalty": 0.0, "tools": [], "user": "me", "stop": None})[0] == 200


def test_a_body_that_is_too_large_or_too_slow_is_refused(server, monkeypatch):
    assert server.ask(Content_Length=str(MAX_BODY_BYTES + 1))[0] == 413
    assert server.ask(iter([b" " * MAX_BODY_BYTES, b"{}"]))[0] == 413  # in chunks, of no stated length
    monkeypatch.setattr("vhred_jax.serving.app.MAX_BODY_SECONDS", 0.01)
    assert server.ask(b"{", Content_Length="2")[0] == 408


def test_the_host_the_origin_and_the_key(replier):
    with running(replier, "secret", allow_host=("chat.test",), allow_origin=("http://localhost:3000",)) as served:

        def status(key="secret", **headers):
            return served.ask(HELLO, Authorization=f"Bearer {key}", **headers)[0]

        assert {status(Host=host) for host in ["localhost:1", "[::1]:80", "Chat.test"]} == {200}
        assert {status(Host=host) for host in ["other.test", "localhost.other.test", "127.0.0.1.test", ""]} == {403}
        assert status(Host="192.0.2.1") == 403  # only a header: no loopback server has this address
        assert {status(Origin=origin) for origin in [served.url, "http://localhost:3000"]} == {200}
        assert {status(Origin=origin) for origin in ["null", "http://other.test", "http://127.0.0.1:1"]} == {403}
        assert {status(key) for key in ["", "secre", "sécret"]} | {served.ask(None, "/v1/models", "GET")[0]} == {401}
        with pytest.raises(openai.AuthenticationError):
            served.client("wrong").models.list()
        asking = {"Origin": "http://localhost:3000", "Access_Control_Request_Method": "POST"}
        with contextlib.closing(served.begin(None, CHAT, "OPTIONS", **asking)) as preflight:
            assert preflight.getresponse().headers["Access-Control-Allow-Origin"] == "http://localhost:3000"


def test_a_full_queue_a_dropped_client_and_a_fault_harm_no_other_request(replier, monkeypatch, caplog):
    answer, batches, may_go_on = replier.answer, [], threading.Event()

    def held_up(tasks):
        batches.append([task.request.context.turns[0] for task in tasks])
        assert may_go_on.wait(60)
        if "private" in batches[-1]:
            raise RuntimeError(batches[-1])
        return answer(tasks)

    monkeypatch.setattr(replier, "answer", held_up)
    monkeypatch.setattr(logging.getLogger("vhred_jax"), "propagate", True)
    with running(replier, max_queue=16) as served:
        queue, connections = served.app.state.batcher, {}
        abandoned = served.begin({"messages": said("a")})
        wait_until(lambda: batches)
        abandoned.close()
        wait_until(lambda: not queue.unanswered)
        for text in ["b", "dropped", "private", "c"]:
            connections[text] = served.begin({"messages": said(text), "n": 4, "seed": 3})
            wait_until(lambda: queue.unanswered == 4 * len(connections))
        with pytest.raises(openai.RateLimitError):
            served.client().chat.completions.create(model="tiny", **HELLO)
        connections.pop("dropped").close()
        wait_until(lambda: queue.unanswered == 12)
        may_go_on.set()
        answers = {text: finish(connection) for text, connection in connections.items()}
        assert batches[:2] == [["a"], ["b", "private", "c"]]
        assert answers.pop("private")[0] == 500
        for text, (_, own) in answers.items():
            assert own["choices"] == served.choices(text, n=4, seed=3)
    assert "RuntimeError" in caplog.text
    assert "private" not in caplog.text


def test_mistakes_are_refused_before_anything_is_bound(finished_run, monkeypatch):
    monkeypatch.delenv("VHRED_API_KEY", raising=False)
    serve = ["serve", f"--workdir={finished_run}"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        vhred(*serve, f"--port={taken.getsockname()[1]}").assert_refused("Cannot listen", "in use")
    monkeypatch.setattr("vhred_jax.serving.server.bound_socket", lambda _: pytest.fail("It went on to bind."))
    for host in ["0.0.0.0", "::", "192.0.2.1"]:
        vhred(*serve, f"--host={host}").assert_refused("needs a key", "VHRED_API_KEY")
    for flag in ["--host=a.test", "--allow_origin=*", "--allow_host=http://a.test", "--turns=2", "--candidates=65"]:
        vhred(*serve, flag).assert_refused(flag)
    vhred(*serve, "--samples=2").assert_refused("--samples")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    vhred(*serve).assert_refused("vhred-jax[serve]")


def test_the_command_serves_a_zip_and_finishes_its_request_after_sigterm(finished_run, tmp_path, monkeypatch):
    monkeypatch.delenv("VHRED_API_KEY", raising=False)
    vhred_jax.load(finished_run).export(tmp_path / "shared.zip")
    process = launch("serve", f"--workdir={tmp_path / 'shared.zip'}", "--port=0", "--method=greedy")
    try:
        served = Served(int(re.findall(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())[0]))
        body = json.dumps({"messages": said("do you like kites?"), "seed": 1}).encode()
        unfinished = served.begin(body[:5], Content_Length=str(len(body)))
        _, expected = served.ask(body)
        process.send_signal(signal.SIGTERM)

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", served.port)) != 0

        wait_until(is_closed)
        unfinished.send(body[5:])
        assert (finish(unfinished)[1]["choices"], expected["model"]) == (expected["choices"], "shared")
    except BaseException:
        process.kill()
        raise
    assert outcome_of(process) == (-signal.SIGTERM, "", "Loading and compiling the model.\n")
