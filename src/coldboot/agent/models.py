"""Requests to models, through pydantic-ai. That library is slow to import, so only a task that needs it does."""

import asyncio
import pkgutil
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, cast

from coldboot.agent import replies, routing
from coldboot.agent.replies import MAX_CHARACTERS, Completion, Message, RequestFailure, storable, watch_for_keys
from coldboot.agent.results import Stop
from coldboot.base import libraries, telemetry
from coldboot.base.errors import BadInput
from coldboot.base.text import one_line

with libraries.needing("agent"):
    import pydantic_ai as ai
    from pydantic_ai import direct, exceptions
    from pydantic_ai.models import Model, infer_model
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.usage import RequestUsage

if TYPE_CHECKING:
    from coldboot.agent import ollama

_OVERFLOW = re.compile(r"context.{0,10}(length|window|size)|(prompt|input) is too long|too many tokens", re.IGNORECASE)
_WORTH_A_RETRY = (408, 409, 425, 429)
_NAMING = 'Give a pydantic-ai Model, or a name such as "ollama:smollm2" or "openai:gpt-6.1-sol".'

OnText = Callable[[str, str], None]  # takes "text" or "thinking", and a piece of it


def connect(
    given: Sequence[object], settings: Mapping[str, Any], price_list: Mapping[str, routing.Price]
) -> "list[Tier]":
    _check_names(settings)
    tiers, seen = [Tier(each, settings, price_list) for each in given], Counter[str]()
    for tier in tiers:
        seen[tier.name] += 1
        if seen[tier.name] > 1:  # two servers can serve the same name
            tier.name += f"#{seen[tier.name]}"
    return tiers


def _check_names(settings: Mapping[str, Any]) -> None:
    """Refuse a misspelt setting, which pydantic-ai would ignore. A provider's own settings begin with its name."""
    providers = {"gemini", *(module.name for module in pkgutil.iter_modules(ai.models.__path__))}
    for name in map(str, settings):
        if name not in ai.ModelSettings.__annotations__ and name.partition("_")[0] not in providers:
            known = get_close_matches(name, ai.ModelSettings.__annotations__, n=1) or ai.ModelSettings.__annotations__
            raise BadInput(f"There is no model setting {name!r}.", hint=f"Try: {', '.join(known)}.")


class Tier:
    """One of an agent's models, which are in tiers from the cheapest to the largest."""

    def __init__(self, given: object, settings: Mapping[str, Any], price_list: Mapping[str, routing.Price]) -> None:
        self._settings = cast(ai.ModelSettings, {"max_retries": 0, **settings})  # the retries are ours, and journaled
        if "cache" not in (getattr(given, "settings", None) or {}):  # each step sends all of the one before it again
            self._settings.setdefault("cache", True)
        self._prices = price_list
        self._is_ours = isinstance(given, str)
        self._model: Model | None = None
        self._missing_key = ""
        if isinstance(given, Model):
            self._model, self.name = given, f"{given.system}:{given.model_name}"
        elif isinstance(given, str):
            self.name = given
            self._look_up(given)
        else:
            raise BadInput(f"A {type(given).__name__} is not a model.", hint=_NAMING)
        watch_for_keys([self._model])
        self._ollamas = list(_ollamas_of(self._model))

    def _look_up(self, name: str) -> None:
        try:
            self._model = infer_model(name)
        except ImportError as error:
            raise libraries.MissingExtra(f"The library for {name} is not installed.", hint=str(error)) from None
        except exceptions.UserError as error:
            if str(error).startswith("Unknown model"):
                raise BadInput(f"{one_line(str(error), 300).rstrip('.')}.", hint=_NAMING) from None
            self._missing_key = re.split(r" or pass it via|\. ", str(error))[0]  # it matters only if its turn comes

    async def context_window(self, idle: float | None) -> int | None:
        """How many tokens the model can take, if that is known."""
        for server in self._ollamas:
            await server.measure(idle)
        listed = self._model.context_window if self._model else None
        return min((server.context_window for server in self._ollamas), default=listed)

    @property
    def has_price(self) -> bool:
        return self._model is None or self.cost(RequestUsage(input_tokens=1)) is not None

    def cost(self, usage: RequestUsage) -> float | None:
        return routing.reply_cost(self.name, self._model, usage, self._prices) if self._model else None

    @staticmethod
    def estimated_usage(input_tokens: int, output_tokens: int) -> RequestUsage:
        return RequestUsage(input_tokens=input_tokens, output_tokens=output_tokens)

    async def request(self, messages: Sequence[Message], idle: float | None, on_text: OnText | None) -> Completion:
        """Send one request, streamed if there is an `on_text`. Raises RequestFailure, which holds no key."""
        if self._model is None:
            raise RequestFailure(Stop.NO_KEY, f"{self._missing_key}.")
        for server in self._ollamas:
            await server.refuse_if_too_long(messages, idle)
        model = self._model
        about = {"operation.name": "chat", "provider.name": model.system, "request.model": model.model_name}
        with telemetry.span(f"chat {model.model_name}", client=True, **_for_traces(about)) as span:
            response = await self._response(model, _converted(messages), idle, on_text)
            usage = response.usage
            facts = {"usage.input_tokens": usage.input_tokens, "usage.output_tokens": usage.output_tokens}
            span.set(**_for_traces({**facts, "response.model": response.model_name}))
        text, thinking = storable(response.text or ""), storable(response.thinking or "")
        return Completion(text, thinking, _is_cut_off(model, response), usage if usage.input_tokens else None)

    async def _response(
        self, model: Model, messages: list[ai.ModelMessage], idle: float | None, on_text: OnText | None
    ) -> ai.ModelResponse:
        try:
            response = await self._exchange(model, messages, idle, on_text)
        except _ListenerFailed as failed:
            raise failed.args[0] from None
        except (exceptions.AgentRunError, exceptions.UserError, exceptions.FallbackExceptionGroup) as error:
            raise self._failure(error) from None
        except TimeoutError:
            raise RequestFailure(Stop.UNAVAILABLE, f"It was silent for {idle} seconds (idle_timeout).") from None
        except Exception as error:  # client libraries trip in many ways over what a server sends
            if not (model.base_url or isinstance(error, ConnectionError)):
                raise
            raise self._failure(error, f"The exchange failed with {type(error).__name__}: ") from None
        if response.finish_reason == "content_filter":
            raise RequestFailure(Stop.REJECTED, "Its content filter held the reply back.")
        return response

    async def _exchange(
        self, model: Model, messages: list[ai.ModelMessage], idle: float | None, on_text: OnText | None
    ) -> ai.ModelResponse:
        async with asyncio.timeout(idle) as silence:
            if not _streams(model, is_wanted=on_text is not None):
                response = await direct.model_request(model, messages, model_settings=self._settings)
                for kind, piece in (("thinking", response.thinking), ("text", response.text)):
                    _pass_on(on_text, kind, piece)
                return response
            async with direct.model_request_stream(model, messages, model_settings=self._settings) as stream:
                length = 0
                async for event in stream:
                    kind, piece = _piece_of(event)
                    _pass_on(on_text, kind, piece)
                    if (length := length + len(piece)) > 2 * MAX_CHARACTERS:
                        break
                    silence.reschedule(idle and asyncio.get_running_loop().time() + idle)
                return stream.get()

    def _failure(self, error: BaseException, lead: str = "") -> RequestFailure:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[-1]
        status, body = getattr(error, "status_code", None), getattr(error, "body", None)
        said = body.get("message") if isinstance(body, dict) else None
        message = f"HTTP {status}: {said or body or 'no reason given'}" if status else lead + str(error)
        is_misdirected = status == 404 or isinstance(error, exceptions.ModelConnectionError)
        if is_misdirected and self._model and self._model.base_url:
            message = f"{message.rstrip('.')} at {self._model.base_url}"
        message = one_line(storable(message), 400).rstrip(".") + "."
        return RequestFailure(_stop_for(error, status), message, status, getattr(error, "retry_after", None))

    async def close(self) -> None:
        if self._is_ours and self._model:
            async with self._model:  # leaving it closes the connections
                pass


def _ollamas_of(model: Model | None) -> "Iterator[ollama.OllamaServer]":
    if isinstance(model, FallbackModel | WrapperModel):
        for each in _inner(model):
            yield from _ollamas_of(each)
    elif model is not None and "openai" in sys.modules:  # if not, it is no Ollama model
        from coldboot.agent import ollama

        yield from filter(None, [ollama.OllamaServer.of(model)])


def _inner(model: FallbackModel | WrapperModel) -> Sequence[Model]:
    return model.models if isinstance(model, FallbackModel) else [model.wrapped]


def _stop_for(error: BaseException, status: int | None) -> Stop:
    if isinstance(error, exceptions.ModelContextWindowExceededError) or status == 413:
        return Stop.OVERFLOW
    if isinstance(error, exceptions.ModelAuthenticationError) or status == 401:
        return Stop.NO_KEY
    if isinstance(error, exceptions.ModelQuotaExceededError | exceptions.ContentFilterError | exceptions.UserError):
        return Stop.REJECTED
    if isinstance(error, exceptions.ModelRequestRejectedError) or (status and status < 500):
        if status in _WORTH_A_RETRY:
            return Stop.UNAVAILABLE
        return Stop.OVERFLOW if _OVERFLOW.search(str(error)) else Stop.REJECTED
    return Stop.UNAVAILABLE


def _is_cut_off(model: Model, response: ai.ModelResponse) -> bool:
    text = response.text or ""
    if response.finish_reason in ("length", "error") or len(text) > MAX_CHARACTERS:
        return True
    if "finish_reason" in (response.provider_details or {}):  # for a reason that we do not know, the fence tells
        return response.finish_reason is None and replies.parse(text).is_open
    # The provider did not say why it stopped, as when a stream is dropped.
    return replies.parse(text).is_open or bool(model.base_url and not response.usage.input_tokens)


class _ListenerFailed(Exception):
    """Keeps the caller's own error from being taken for the provider's."""


def _pass_on(on_text: OnText | None, kind: str, piece: str | None) -> None:
    try:
        if piece and on_text:
            on_text(kind, piece)
    except Exception as error:
        raise _ListenerFailed(error) from None


def _streams(model: Model, *, is_wanted: bool) -> bool:
    if isinstance(model, FallbackModel | WrapperModel):
        return all(_streams(each, is_wanted=is_wanted) for each in _inner(model))
    if isinstance(model, FunctionModel):
        return model.stream_function is not None and (is_wanted or model.function is None)
    return is_wanted and type(model).request_stream is not Model.request_stream


def _piece_of(event: object) -> tuple[str, str]:
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            return "text", text
        case ai.PartStartEvent(part=ai.ThinkingPart(content=text)):
            return "thinking", text
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            return "text", text
        case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought)):
            return "thinking", thought or ""
    return "text", ""


def _converted(messages: Sequence[Message]) -> list[ai.ModelMessage]:
    converted: list[ai.ModelMessage] = []
    for message in messages:
        if message["role"] == "assistant":
            converted.append(ai.ModelResponse([ai.TextPart(message["content"])]))
            continue
        part = (ai.SystemPromptPart if message["role"] == "system" else ai.UserPromptPart)(message["content"])
        earlier = converted.pop().parts if converted and isinstance(converted[-1], ai.ModelRequest) else []
        converted.append(ai.ModelRequest([*cast(list[ai.ModelRequestPart], earlier), part]))
    return converted


def _for_traces(attributes: Mapping[str, object]) -> dict[str, Any]:
    return {f"gen_ai.{name}": value for name, value in attributes.items()}
