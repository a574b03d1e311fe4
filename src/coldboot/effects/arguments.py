"""An effect's arguments by name, and how two calls differ."""

import copy
import dataclasses
import enum
import functools
import inspect
import json
import reprlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from coldboot.base import data, secrets
from coldboot.base.errors import BadInput
from coldboot.effects.keys import hash_of

CAPTURED = "captured"  # how the path of a value begins that a function reads, and is not passed
_ABSENT = object()
_show = reprlib.Repr()
_show.maxstring = _show.maxother = 120


class EffectCall:
    """A function with its arguments, each under the name of its parameter."""

    def __init__(self, key: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not callable(function):
            raise BadInput(
                f"Effect {key!r} was given {_show.repr(function)} to call.", hint="Pass the function itself."
            )
        if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping):
            raise BadInput(f"Effect {key!r} needs args as a tuple and kwargs as a dict.", hint="Write args=(value,).")
        bound: set[int | str] = set()
        while isinstance(function, functools.partial):  # what it binds is as much a part of the action
            first, named = function.args, function.keywords
            bound = {
                *range(len(first)),
                *named,
                *(each + len(first) if isinstance(each, int) else each for each in bound),
            }
            function, args, kwargs = function.func, (*first, *args), {**named, **kwargs}
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadInput(f"Effect {key!r} is a generator, which a call does not run.", hint="Use a plain function.")
        self.function = function
        self.name = getattr(function, "__qualname__", type(function).__name__)
        # A function that only relays the call says what an approval has to cover in its place.
        self.stands_for: Callable[[], dict[str, Any]] | None = _own_attribute(function, "stands_for")
        # It may also have work to do in the ledger's thread before the call, or only ask for the approval.
        self.before: Callable[[], None] = _own_attribute(function, "before") or (lambda: None)
        self.only_asks = bool(_own_attribute(function, "only_asks"))
        self.positions = [f"args[{place}]" for place in range(len(args))]
        self.defaults: dict[str, Any] = {}
        self.gave_awaitable = False
        self._keywords = list(kwargs)
        self._parameters: list[str] = []
        self._only_by_position: list[str] = []  # the defaults that cannot be passed by name
        signature = None
        with suppress(ValueError):  # some builtins have none
            signature = inspect.signature(function)
        if signature:
            self._bind(key, signature, args, kwargs)
        self.values = dict(zip(self.positions, args, strict=True)) | dict(kwargs)
        self.optional = [*self.defaults, *(self.positions[each] if isinstance(each, int) else each for each in bound)]

    def _bind(self, key: str, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        parameters = signature.parameters.values()
        named = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        try:
            passed = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            if hasattr(self.function, "__wrapped__"):  # a decorator may supply what is missing
                return
            raise BadInput(
                f"The arguments of effect {key!r} do not fit {self.name}: {error}. Nothing was sent.",
                hint="Fix the call.",
            ) from None
        self._parameters = named
        self.positions[: len(named)] = named[: len(args)]
        self.defaults = {p.name: p.default for p in parameters if p.name not in passed and p.default is not p.empty}
        self._only_by_position = [p.name for p in parameters if p.name in self.defaults and p.kind is p.POSITIONAL_ONLY]

    def stored(self, key: str, ignore: Sequence[str]) -> dict[str, Any]:
        """The arguments in stored form. Only an ignored one, a default or a partial's may lack it, and is left out."""
        stored, given = {}, self.values | self.defaults
        required = {name: value for name, value in given.items() if name not in (*ignore, *self.optional)}
        if data.is_over(list(required.values()), data.MAX_BYTES):
            raise _too_large(key)
        for name, value in given.items():
            try:
                stored[name] = data.Encoder().encode(value) if name in required else data.encode(value)
            except data.NoStoredForm as problem:
                if name in required:
                    raise BadInput(
                        f"Argument {name} of effect {key!r} cannot be recorded: {problem}. Nothing was sent.",
                        hint=f"Pass plain data, or add {name!r} to `ignore` if it does not define the action.",
                    ) from None
        if (ignore or self.optional) and data.is_over([given[name] for name in stored], data.MAX_BYTES):
            raise _too_large(key)
        return stored

    def restore(self, recorded: Mapping[str, Any], *, own_copies: bool) -> None:
        """Make the arguments those on record. With `own_copies`, no other code can change them during the call."""
        for name, given in (self.values | self.defaults).items():
            if name not in recorded:
                continue
            if not _has_form(given, recorded[name]):
                self._pass(name, restored(given, recorded[name]))
            elif own_copies and name in self.values:
                with suppress(Exception):
                    self.values[name] = copy.deepcopy(given)

    def _pass(self, name: str, value: object) -> None:
        if name in self._only_by_position and name not in self.values:
            self.positions = [*self.positions, *self._only_by_position]
            self.values |= {each: self.defaults[each] for each in self._only_by_position}
        elif name not in self.values:
            self._keywords.append(name)
        self.values[name] = value

    def for_predicate(self, key: str, predicate: Callable[..., Any]) -> Callable[[], Any]:
        """It gets the arguments that it names, defaults too. If it has other names for them, it gets them in order."""
        given = self.defaults | self.values
        args, kwargs = [self.values[n] for n in self.positions], {n: self.values[n] for n in self._keywords}
        try:
            signature = inspect.signature(predicate)
        except ValueError:
            return functools.partial(predicate, *args, **kwargs)
        by_name = {name: given[name] for name in signature.parameters if name in given}
        ways: list[tuple[list[Any], dict[str, Any]]] = [([], given), ([], by_name)] if by_name else []
        if {each.kind for each in signature.parameters.values()} == {inspect.Parameter.VAR_KEYWORD}:
            ways.append(([], given))
        if given.keys() == set(self._parameters):
            ways.append(([given[name] for name in self._parameters], {}))
        ways.append((args, kwargs))
        for positional, keywords in ways:
            with suppress(TypeError):
                signature.bind(*positional, **keywords)
                return functools.partial(predicate, *positional, **keywords)
        raise BadInput(
            f"The approval of effect {key!r} does not take the arguments of {self.name}. Nothing was sent.",
            hint=f"Give it some of these parameters: {', '.join(given) or '(none)'}.",
        )

    def captured_by_closure(self) -> Iterator[object]:
        for cell in _own_attribute(self.function, "__closure__") or ():
            with suppress(ValueError):  # it has not been assigned yet
                yield cell.cell_contents

    def __call__(self) -> Any:
        result = self.function(*(self.values[n] for n in self.positions), **{n: self.values[n] for n in self._keywords})
        self.gave_awaitable = inspect.isawaitable(result)
        return result


def _own_attribute(function: object, name: str) -> Any:
    """A proxy would ask its host, and a mock would make one up."""
    return getattr(function, name, None) if inspect.isfunction(function) else None


def _too_large(key: str) -> BadInput:
    return BadInput(
        f"The arguments of effect {key!r} are over {data.MAX_BYTES >> 20} MiB. Nothing was sent.",
        hint="Pass a path or a hash in place of the content.",
    )


def _has_form(value: object, stored: Any) -> bool:
    with suppress(data.NoStoredForm):
        return value is stored or json.dumps(data.encode(value)) == json.dumps(stored)
    return False


def restored(given: Any, stored: Any) -> Any:
    """A recorded argument, which is plain data, with the types of the `given` one if these can hold it exactly."""
    with suppress(Exception):
        if _has_form(typed := _like(given, data.decode(stored)), stored):
            return typed
    return data.decode(stored)


def _like(given: Any, recorded: Any) -> Any:
    if isinstance(given, enum.Enum):
        return type(given)(recorded)
    if isinstance(given, list | tuple) and isinstance(recorded, list) and given:
        items = [_like(given[min(place, len(given) - 1)], each) for place, each in enumerate(recorded)]
        return getattr(given, "_make", type(given))(items)
    if not isinstance(recorded, dict):
        return recorded
    fields = given if isinstance(given, dict) else data.fields_of(given) or {}
    return with_fields(given, {name: _like(fields.get(name), each) for name, each in recorded.items()})


def with_fields(value: Any, fields: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = {each.name for each in dataclasses.fields(value) if each.init}
        return dataclasses.replace(value, **{name: each for name, each in fields.items() if name in names})
    return value.model_copy(update=fields) if hasattr(value, "model_copy") else fields


def redacted(value: Any, name: object = "") -> Any:
    """Plain data, with a mark in place of each secret."""
    if isinstance(value, dict):
        return {key: redacted(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [redacted(each, name) for each in value]
    if isinstance(value, bytes):
        return redacted(value.decode("latin-1"), name).encode("latin-1")
    return secrets.redact(value, name=str(name)).text if isinstance(value, str) else value


# Comparing requests


def differences(recorded: Mapping[str, Any], now: Mapping[str, Any], ignore: Sequence[str]) -> dict[str, str]:
    """For each field that differs between two requests, a sentence with both values."""
    before, after = (data.decode(each["arguments"]) for each in (recorded, now))
    # A parameter can be renamed between runs. What was passed in the same position is still the same argument.
    for old, new in zip(recorded["positions"], now["positions"], strict=False):
        if old in before and old not in after and new not in before:
            before[new] = before.pop(old)
    unpassed = {*recorded["defaults"], *now["defaults"]} - (before.keys() & after.keys())
    names = [name for name in before | after if name not in unpassed]
    found = (each for name in names for each in _compare(name, before.get(name, _ABSENT), after.get(name, _ABSENT)))
    return {path: sentence for path, sentence in found if not is_ignored(path, ignore)}


def beyond_approval(approved: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """How a request whose arguments match differs all the same from the one that a person was shown."""
    if approved["function"] != now["function"]:
        return {"function": f"the function was {approved['function']}, now {now['function']}"}
    if names := sorted(approved["arguments"].keys() ^ now["arguments"].keys()):
        return {name: f"{name} is {'new' if name in now['arguments'] else 'missing'}" for name in names}
    if "coverage" not in approved or approved["coverage"]["digest"] == now["coverage"]["digest"]:
        return {}
    changes = dict(_compare(CAPTURED, *(data.decode(each["coverage"]["captured"]) for each in (approved, now))))
    return changes or {"function": f"the code of {now['function']}, or a secret that it reads, has changed"}


def is_ignored(path: str, ignore: Collection[str]) -> bool:
    return any(path == name or path.startswith((f"{name}.", f"{name}[")) for name in ignore)


def fingerprints(request: Mapping[str, Any]) -> list[str]:
    """Hashes of the arguments by name and by position, for a clone that cannot see them. Either may match."""
    ignore, places = request["ignore"], {name: str(place) for place, name in enumerate(request["positions"])}

    def kept(path: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: kept(f"{path}.{k}", v) for k, v in value.items() if not is_ignored(f"{path}.{k}", ignore)}
        if isinstance(value, list):
            items = ((f"{path}[{place}]", item) for place, item in enumerate(value))
            return [kept(*each) for each in items if not is_ignored(each[0], ignore)]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    by_name = {name: kept(name, value) for name, value in request["arguments"].items() if name not in ignore}
    by_position = {places.get(name, name): value for name, value in by_name.items()}
    return list(dict.fromkeys(map(hash_of, (by_name, by_position))))


def _compare(path: str, before: Any, after: Any) -> Iterator[tuple[str, str]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _compare(f"{path}.{key}", before.get(key, _ABSENT), after.get(key, _ABSENT))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for place, pair in enumerate(zip(before, after, strict=True)):
            yield from _compare(f"{path}[{place}]", *pair)
    elif repr(before) != repr(after) and (before != after or isinstance(before, bool) != isinstance(after, bool)):
        was, now = ("absent" if each is _ABSENT else _show.repr(redacted(each, path)) for each in (before, after))
        yield path, f"{path} was {was}, now {now}"
