"""OpenAI's chat protocol: a request's JSON in, a completion's JSON out."""

import dataclasses
import json
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vhred_jax.corpus.records import Record, checked_dialogue
from vhred_jax.errors import UserError
from vhred_jax.serving.config import MAX_MESSAGES, MAX_SAMPLES

Json = dict[str, Any]

_MAX_STOPS = 4
_MAX_Z = 1e6
_LONGEST_NAME = 256  # looking for the nearest known name takes time
# What the model cannot do, with the values that ask for nothing. Other unknown fields are ignored.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "tools": ([],),
    "functions": ([],),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
}


class ApiError(Exception):
    """A refusal, in OpenAI's format."""

    def __init__(self, message: str, status: int = 400, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def to_json(self) -> Json:
        kind = {429: "rate_limit_error", 500: "server_error"}.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


@dataclasses.dataclass(frozen=True)
class ChatRequest:
    """A setting that is None is left to the server."""

    context: Record
    n: int = 1
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    stream: bool = False
    include_usage: bool = False
    # Ours, beyond the protocol.
    latent_temperature: float | None = None
    z: Sequence[float] | None = None
    return_z: bool = False
    speaker: str | None = None
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)


class Choice(NamedTuple):
    text: str
    tokens: int
    finish_reason: str  # "stop" or "length"
    extras: Json  # its z and labels

    def cut_at(self, stops: Sequence[str]) -> "Choice":
        """Up to the first of these that it holds."""
        places = [self.text.index(stop) for stop in stops if stop in self.text]
        return self._replace(text=self.text[: min(places)], finish_reason="stop") if places else self


def parse_request(body: bytes) -> ChatRequest:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        raise ApiError("The body is not valid JSON.") from None
    if not isinstance(fields, dict):
        raise ApiError('The body must be a JSON object with "messages".')
    for name, neutral in _UNSUPPORTED.items():
        if fields.get(name) not in (None, *neutral):
            raise ApiError(f"This model does not support {name}.", param=name, code="unsupported_parameter")
    length_field = "max_tokens" if fields.get("max_completion_tokens") is None else "max_completion_tokens"
    labels = _typed(fields, "labels", dict, "an object") or {}
    if not all(map(_is_name, [*labels, *labels.values()])):
        raise ApiError('labels must be like {"act": "question"}.', param="labels")
    if (speaker := fields.get("speaker")) is not None and not _is_name(speaker):
        raise ApiError("speaker must be a name.", param="speaker")
    stream_options = _typed(fields, "stream_options", dict, "an object") or {}
    return ChatRequest(
        context=_context(fields.get("messages")),
        n=_integer(fields, "n", 1, MAX_SAMPLES) or 1,
        seed=_integer(fields, "seed", -(2**63), 2**64),
        temperature=_number(fields, "temperature", 0, 2),
        top_p=_number(fields, "top_p", 0, 1),
        max_tokens=_integer(fields, length_field, 1, 2**31),
        stop=_stops(fields.get("stop")),
        stream=bool(_typed(fields, "stream", bool, "true or false")),
        include_usage=bool(_typed(stream_options, "include_usage", bool, "true or false")),
        latent_temperature=_number(fields, "latent_temperature", 0, 1000),
        z=_z(fields),
        return_z=bool(_typed(fields, "return_z", bool, "true or false")),
        speaker=speaker,
        labels=labels,
    )


def _typed(fields: Json, name: str, kind: type, description: str) -> Any:
    if (value := fields.get(name)) is not None and type(value) is not kind:
        raise ApiError(f"{name} must be {description}.", param=name)
    return value


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST_NAME


def _is_number(value: Any, least: float, most: float) -> bool:
    return type(value) in (int, float) and least <= value <= most


def _number(fields: Json, name: str, least: float, most: float) -> float | None:
    if (value := fields.get(name)) is not None and not _is_number(value, least, most):
        raise ApiError(f"{name} must be a number from {least} to {most}.", param=name)
    return value


def _integer(fields: Json, name: str, least: int, most: int) -> int | None:
    _number(fields, name, least, most)
    return _typed(fields, name, int, "a whole number")


def _z(fields: Json) -> list[float] | None:
    z = _typed(fields, "z", list, "a list of numbers")
    if z and not all(_is_number(value, -_MAX_Z, _MAX_Z) for value in z):
        raise ApiError(f"z must be a list of numbers, none further than {_MAX_Z:g} from zero.", param="z")
    return z


def _stops(given: object) -> list[str]:
    stops = [given] if isinstance(given, str) else given or []
    if not isinstance(stops, list) or len(stops) > _MAX_STOPS or not all(isinstance(each, str) for each in stops):
        raise ApiError(f"stop must be a string, or up to {_MAX_STOPS} of them.", param="stop")
    return [each for each in stops if each]


def _context(messages: object) -> Record:
    """Each message of the user or the assistant is a turn. System messages are the background."""
    if not isinstance(messages, list) or not messages:
        raise ApiError('messages must be a list like [{"role": "user", "content": "Hi!"}].', param="messages")
    if len(messages) > MAX_MESSAGES:
        raise too_long(f"There are {len(messages)} messages, and the limit is {MAX_MESSAGES}.")
    turns, speakers, background = [], [], []
    for number, message in enumerate(messages):
        place = f"messages[{number}]"
        role = message.get("role") if isinstance(message, dict) else None
        if role in ("system", "developer"):
            background.append(_text(message.get("content"), place))
        elif role in ("user", "assistant"):
            turns.append(_text(message.get("content"), place))
            speakers.append(_typed(message, "name", str, "a string") or "")
        else:
            raise ApiError(f"{place} needs a role: user, assistant, system or developer.", param=f"{place}.role")
    return Record(turns, speakers=speakers, background=background)


def _text(content: object, place: str) -> str:
    parts = content if isinstance(content, list) else [{"text": content}]
    texts: list[Any] = [part.get("text") if isinstance(part, dict) else None for part in parts]
    try:
        return " ".join(checked_dialogue(texts))
    except UserError:
        raise ApiError(f"The content of {place} must be Unicode text.", param=f"{place}.content") from None


def too_long(message: str) -> ApiError:
    return ApiError(message, param="messages", code="context_length_exceeded")


@dataclasses.dataclass(frozen=True)
class Completion:
    model: str
    choices: Sequence[Choice]
    prompt_tokens: int

    def to_json(self) -> Json:
        choices = [
            _choice(index, choice, message={"role": "assistant", "content": choice.text, "refusal": None})
            for index, choice in enumerate(self.choices)
        ]
        return self._head("chat.completion") | {"choices": choices, "usage": self._usage()}

    def to_events(self, include_usage: bool) -> str:
        """Server-sent events, a word in each."""
        head = self._head("chat.completion.chunk") | ({"usage": None} if include_usage else {})
        chunks = [head | {"choices": [delta]} for delta in self._deltas()]
        if include_usage:
            chunks.append(head | {"choices": [], "usage": self._usage()})
        return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])

    def _deltas(self) -> Iterator[Json]:
        for index, choice in enumerate(self.choices):
            words = [{"content": word} for word in re.findall(r"\s*\S+|\s+", choice.text)]
            for delta in [{"role": "assistant", "content": ""}, *words]:
                yield {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}
            yield _choice(index, choice, delta={})

    def _head(self, kind: str) -> Json:
        return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": self.model}

    def _usage(self) -> Json:
        read, written = self.prompt_tokens, sum(choice.tokens for choice in self.choices)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _choice(index: int, choice: Choice, **content: Json) -> Json:
    return {"index": index, **content, "logprobs": None, "finish_reason": choice.finish_reason, **choice.extras}
