"""The routes, as a Starlette application."""

import asyncio
import json
import logging
import time
import traceback
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from vhred_jax.serving.batcher import Batcher
from vhred_jax.serving.config import MAX_BODY_BYTES, MAX_BODY_SECONDS, Serving
from vhred_jax.serving.guard import check_key, check_site
from vhred_jax.serving.protocol import ApiError, Choice, Completion, Json, parse_request
from vhred_jax.serving.replier import Replier
from vhred_jax.serving.tasks import Task

_logger = logging.getLogger(__name__)

# These hold nothing of the run, so they need no key.
_PAGE_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_REFUSAL_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def make_app(replier: Replier, name: str, serving: Serving, key: str = "") -> Starlette:
    """`name` is the model's, for clients."""
    batcher = Batcher(replier, serving.max_queue)
    model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "vhred"}
    model |= replier.tasks.choices_offered()

    async def list_models(request: Request) -> Response:
        return _json({"object": "list", "data": [model]})

    async def get_model(request: Request) -> Response:
        if request.path_params["name"] != name:
            raise ApiError(f"This server has only the model {name!r}.", 404, "model", "model_not_found")
        return _json(model)

    async def complete(request: Request) -> Response:
        chat = parse_request(await _body(request))
        task = replier.tasks.task_for(chat)
        completion = Completion(name, await _answer_while_connected(batcher, task, request), task.prompt_tokens)
        if chat.stream:
            return Response(completion.to_events(chat.include_usage), 200, _HEADERS, "text/event-stream")
        return _json(completion.to_json())

    routes = [
        Route("/v1/chat/completions", complete, methods=["POST"]),
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", get_model),
        *(_file_route(path, *file) for path, file in _PAGE_FILES.items()),
    ]
    cors = Middleware(CORSMiddleware, serving.allow_origin, allow_methods=["GET", "POST"], allow_headers=["*"])
    middleware = [*([cors] if serving.allow_origin else []), Middleware(_Guarded, serving, key)]
    app = Starlette(routes=routes, middleware=middleware, exception_handlers={HTTPException: _no_such_route})
    app.state.batcher = batcher
    return app


class _Guarded:
    """Checks every request's headers, and turns whatever goes wrong into an error in OpenAI's format."""

    def __init__(self, app: ASGIApp, serving: Serving, key: str) -> None:
        self._app, self._serving, self._key = app, serving, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            check_site(headers := Headers(scope=scope), self._serving)
            if scope["path"] not in _PAGE_FILES:
                check_key(headers, self._key)
            await self._app(scope, receive, send)
        except ClientDisconnect:
            pass
        except ApiError as error:
            await _refusal(error)(scope, receive, send)
        except Exception as error:  # its message is left out, since that could quote the conversation
            frames = "".join(traceback.format_tb(error.__traceback__))
            _logger.error("A request failed with %s:\n%s", type(error).__name__, frames)
            await _refusal(ApiError("The server failed to answer. Its log says where.", 500))(scope, receive, send)


async def _body(request: Request) -> bytes:
    too_large = ApiError(f"The body is larger than {MAX_BODY_BYTES} bytes.", 413, code="request_too_large")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(MAX_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise ApiError(f"The body did not arrive within {MAX_BODY_SECONDS} seconds.", 408) from None
    return bytes(body)


async def _answer_while_connected(batcher: Batcher, task: Task, request: Request) -> list[Choice]:
    answer = asyncio.ensure_future(batcher.answer(task))
    hang_up = asyncio.ensure_future(request.receive())  # the only message that can follow the body
    try:
        await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        hang_up.cancel()


def _file_route(path: str, file: str, media_type: str) -> Route:
    content = (Path(__file__).parent / "static" / file).read_bytes()

    async def send_file(request: Request) -> Response:
        return Response(content, 200, _HEADERS, media_type)

    return Route(path, send_file)


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    routes = "This server answers POST /v1/chat/completions and GET /v1/models."
    return _refusal(ApiError(f"{error.detail}. {routes}", error.status_code))


def _refusal(error: ApiError) -> Response:
    response = _json(error.to_json(), error.status)
    response.headers.update(_REFUSAL_HEADERS.get(error.status, {}))
    return response


def _json(value: Json, status: int = 200) -> Response:
    return Response(json.dumps(value), status, _HEADERS, "application/json")
