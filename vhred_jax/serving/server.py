"""Running the application under uvicorn."""

from __future__ import annotations

import importlib.util
import logging
import socket
from typing import TYPE_CHECKING

from vhred_jax.api.run import Run
from vhred_jax.config import Decoding
from vhred_jax.errors import UserError
from vhred_jax.serving.config import MAX_WRITTEN, Serving

if TYPE_CHECKING:
    import uvicorn
    from starlette.applications import Starlette

_logger = logging.getLogger(__name__)

_SECONDS_TO_FINISH = 30  # for the requests in hand, after SIGTERM or Ctrl-C


def serve(run: Run, serving: Serving, defaults: Decoding, key: str = "", default_seed: int | None = None) -> None:
    """Answer requests until a signal comes."""
    serving.check_key(key)
    defaults.require_one_reply_to_a_context("a server")
    if defaults.samples > 1:
        raise UserError("--samples has no meaning for a server: each request gives its own n.")
    if defaults.candidates > MAX_WRITTEN:
        raise UserError(f"--candidates={defaults.candidates} is not allowed: a server ranks at most {MAX_WRITTEN}.")
    if not all(map(importlib.util.find_spec, ["starlette", "uvicorn"])):
        raise UserError("Serving needs Starlette and uvicorn: pip install 'vhred-jax[serve]'.")
    with bound_socket(serving) as listener:
        _logger.info("Loading and compiling the model.")
        trained = run.writer.trained
        from vhred_jax.serving.app import make_app
        from vhred_jax.serving.replier import Replier

        replier = Replier(trained, defaults, default_seed)
        replier.warm_up()
        server = server_of(make_app(replier, run.folder.path.resolve().name.removesuffix(".zip"), serving, key))
        listener.listen()
        url = url_of(listener)
        print(f"Chat at {url}/ or point an OpenAI client at {url}/v1", flush=True)
        server.run([listener])


def bound_socket(serving: Serving) -> socket.socket:
    """Not yet listening. Binding comes before compiling, so that a port in use is reported at once."""
    family = socket.AF_INET6 if serving.address.version == 6 else socket.AF_INET
    # asyncio turns Nagle's delay off only if the protocol is named.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((str(serving.address), serving.port))
    except OSError as error:
        listener.close()
        raise UserError(f"Cannot listen on --host={serving.host} --port={serving.port}: {error.strerror}.") from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"


def server_of(app: Starlette) -> uvicorn.Server:
    import uvicorn

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        ws="none",
        lifespan="off",
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)
