"""A server on loopback, in a thread of the test's own process."""

import contextlib
import http.client
import json
import threading
import time
from typing import NamedTuple

import openai
from starlette.applications import Starlette

from tests.support import random_model, writer_of
from vhred_jax.config import Decoding
from vhred_jax.serving.app import make_app
from vhred_jax.serving.config import Serving
from vhred_jax.serving.server import bound_socket, server_of

CHAT = "/v1/chat/completions"
DEFAULTS = Decoding(max_length=12, temperature=0.9)
LABELS = {"act": ["tell", "ask"], "mood": ["glad", "<b>sad</b>", *"1234567"]}


def labelled_writer():
    return writer_of(*random_model(scale=0.45, label_sizes=(3, 10), background=True), labels=LABELS)


def said(*turns):
    return [{"role": ("user", "assistant")[number % 2], "content": turn} for number, turn in enumerate(turns)]


class Served(NamedTuple):
    port: int
    app: Starlette | None = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def client(self, key="unused"):
        direct = openai.DefaultHttpxClient(trust_env=False)  # never through a proxy
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=direct)

    def begin(self, body=None, path=CHAT, method="POST", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        return connection

    def ask(self, *arguments, **headers):
        return finish(self.begin(*arguments, **headers))

    def choices(self, *turns, **fields):
        status, answer = self.ask({"messages": said(*turns)} | fields)
        assert status == 200, answer
        return answer["choices"]

    def replies(self, *turns, **fields):
        return [choice["message"]["content"] for choice in self.choices(*turns, **fields)]


def finish(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, json.loads(response.read())


@contextlib.contextmanager
def running(replier, key="", name="tiny", **settings):
    serving = Serving(port=0, **settings)
    server = server_of(app := make_app(replier, name, serving, key))
    with bound_socket(serving) as listener:
        listener.listen()
        served, thread = Served(listener.getsockname()[1], app), threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield served
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
