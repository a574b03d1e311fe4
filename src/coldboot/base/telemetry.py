"""OpenTelemetry spans, when it is installed and configured. Otherwise this imports nothing and does nothing.

Attributes are names, numbers and outcomes: never code, arguments, prompts, results or an error's message.
"""

import atexit
import os
import re
import sys
import threading
import warnings
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from coldboot.base.errors import Error
from coldboot.base.system import at_fork

_MOST_CHARACTERS = 200
_EXPORT_SECONDS = 2.0  # a collector that is down holds up a command's exit by this much
_HEADER = r"\s*([\w!#$%&'*+.^`|~-]+\s*=[ !#-+\--:<-\[\]-~]*)?\s*"  # printable, without a quote, `;` or backslash
_lock = threading.Lock()
_wanted: str | None = None  # the service's name, from `configure` until the first span
_inherited: Any = None  # the context in TRACEPARENT
_open: set["Span"] = set()


class Span:
    """A span, which does nothing if there is no real one behind it.

    An attribute's name gets `coldboot.` before it unless it has a dot. One whose value is None is left out.
    """

    def __init__(self, real: Any = None) -> None:
        self._real = real

    def set(self, **attributes: object) -> None:
        if self._real is not None:
            self._real.set_attributes(_shaped(attributes))

    def fail(self, kind: str) -> None:
        """Mark it as failed. `kind` is a class's name or the like, never a message."""
        if self._real is not None:
            from opentelemetry.trace import StatusCode

            self._real.set_status(StatusCode.ERROR)
            self.set(**{"error.type": kind})

    def current(self) -> AbstractContextManager[object]:
        """While this is entered, new spans are its children."""
        if self._real is None:
            return nullcontext()
        from opentelemetry.trace import use_span

        return use_span(self._real, record_exception=False, set_status_on_exception=False)

    def around(self, call: Callable[[], Any]) -> Any:
        """Make a call with this as the current span. An awaitable that it returns is awaited so too."""
        if self._real is None:
            return call()
        with self.current():
            result = call()

        async def awaited() -> Any:
            with self.current():
                return await result

        return awaited() if isinstance(result, Awaitable) else result

    @contextmanager
    def ending(self) -> Iterator["Span"]:
        """Current for a block, and ended with it. An exception marks it as failed, with its type alone."""
        try:
            with self.current():
                yield self
        except BaseException as error:
            if not isinstance(error, GeneratorExit):
                self.fail(type(error).__name__)
            raise
        finally:
            self.end()

    def drop(self) -> None:
        """Give it up, so that it is never exported."""
        _open.discard(self)

    def end(self) -> None:
        real, self._real = self._real, None
        if real is not None and self in _open:
            _open.discard(self)
            real.end()


NO_SPAN = Span()


def begin(name: str, under: Span = NO_SPAN, /, *, client: bool = False, **attributes: Any) -> Span:
    """A span that lasts until its `end`. Its parent is the current span, or if there is none, `under`."""
    if (provider := _provider()) is None:
        return NO_SPAN
    from opentelemetry import trace

    parent = None
    if not trace.get_current_span().get_span_context().is_valid:
        parent = _inherited if under._real is None else trace.set_span_in_context(under._real)
    kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
    began = Span(provider.get_tracer("coldboot").start_span(name, parent, kind, _shaped(attributes)))
    _end_at_exit()
    _open.add(began)
    return began


def span(name: str, /, **attributes: Any) -> AbstractContextManager[Span]:
    """A span around a block."""
    return begin(name, **attributes).ending()


def variables() -> dict[str, str]:
    """The variables that put a child process's spans under the current one."""
    carrier: dict[str, str] = {}
    if _provider() is not None:
        from opentelemetry import propagate

        propagate.inject(carrier)
    return {name.upper(): carrier[name] for name in ("traceparent", "tracestate") if name in carrier}


def configure(service: str = "coldboot") -> None:
    """For our own programs: if the OTEL_* variables ask for traces, export them, from the first span on."""
    global _wanted
    if _variable("SDK_DISABLED").lower() != "true" and _exporters() - {"none"}:
        _wanted = service


def _provider() -> Any:
    global _wanted
    if _wanted is not None:
        with _lock:
            if _wanted is not None and _set_provider() is None:
                _start_exporting(_wanted)
            _wanted = None
    return _set_provider()


def _set_provider() -> Any:
    trace = sys.modules.get("opentelemetry.trace")  # whoever has set a provider has imported this
    if trace is None or not hasattr(trace, "get_tracer_provider"):
        return None
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider) else provider


def _start_exporting(service: str) -> None:
    global _inherited
    try:
        _check_settings()
        from opentelemetry import propagate, trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        is_named = _variable("SERVICE_NAME") or "service.name=" in _variable("RESOURCE_ATTRIBUTES")
        provider = TracerProvider(resource=Resource.create({} if is_named else {"service.name": service}))
        exporter = OTLPSpanExporter(timeout=None if _setting("TIMEOUT") else _EXPORT_SECONDS)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(provider)  # it flushes at exit
        _inherited = propagate.extract(
            {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
        )
    except ImportError:
        warnings.warn("No spans are sent without the extra `otel`. Run: pip install 'coldboot[otel]'", stacklevel=1)
    except Error as error:
        warnings.warn(f"{error} {error.hint}", stacklevel=1)
    except Exception as error:  # telemetry never stops the work. The message could quote a header's key
        warnings.warn(f"No spans are sent: check the OTEL_* variables ({type(error).__name__}).", stacklevel=1)


def _check_settings() -> None:
    """Check the variables before the exporter does, since it would quote a malformed one, with any key in it."""
    if "otlp" not in _exporters():
        hint = "Set OTEL_TRACES_EXPORTER=otlp."
    elif _setting("PROTOCOL") not in ("", "http/protobuf"):
        hint = "Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, with the collector's HTTP endpoint."
    elif not re.fullmatch(r"(?i)(https?://[^\s/?#]+\S*)?", _setting("ENDPOINT")):
        hint = "Write OTEL_EXPORTER_OTLP_ENDPOINT like http://localhost:4318."
    elif not all(re.fullmatch(_HEADER, each, re.ASCII) for each in _setting("HEADERS").split(",")):
        hint = "Write OTEL_EXPORTER_OTLP_HEADERS like name=value,name=value, with the values URL-encoded."
    else:
        return
    raise Error("No spans are sent, since a setting is malformed or not supported.", hint=hint)


def _exporters() -> set[str]:
    named = _variable("TRACES_EXPORTER").lower().replace(",", " ").split()
    return set(named or ["otlp" if _setting("ENDPOINT") else "none"])


def _setting(name: str) -> str:
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _shaped(attributes: dict[str, object]) -> dict[str, Any]:
    return {
        name if "." in name else f"coldboot.{name}": _plain(value)
        for name, value in attributes.items()
        if value is not None
    }


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bool | int | float):
        return value
    return str(value)[:_MOST_CHARACTERS].encode(errors="replace").decode()


@cache
def _end_at_exit() -> None:
    """Arranged once there is a provider, so that it comes before the provider's own flush."""
    atexit.register(_end_all)
    at_fork(after_in_child=_open.clear)  # they are the parent's to end


def _end_all() -> None:
    for each in list(_open):
        each.end()
