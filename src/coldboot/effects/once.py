"""`ws.effects`: the caller's half of an effect. It runs where the function is, which may be in a worker."""

import functools
import inspect
import logging
import math
import reprlib
import shlex
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from coldboot.base import data, secrets
from coldboot.base.errors import ApprovalNeeded, BadInput, EffectPending, EffectUnknown, Error, LedgerWarning, NotDone
from coldboot.base.libraries import is_a
from coldboot.base.telemetry import NO_SPAN
from coldboot.base.text import storable
from coldboot.effects import driving, timeouts
from coldboot.effects.arguments import EffectCall
from coldboot.effects.driving import Abandoned, AsyncDrive, Step, Steps, drive
from coldboot.effects.keys import Key, check_template, fill_template, numbers_in
from coldboot.effects.model import (
    APPROVED,
    DENIED,
    DONE,
    FAILED,
    UNKNOWN,
    CommandFailed,
    Decision,
    Effect,
    Ledger,
    Outcome,
    Request,
    ResultNotStored,
    Ruling,
    spans_in_flight,
)

OPTIONS = ("lookup", "dedupe_for", "settle_for", "ignore", "approval", "wait")
_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.05, 0.5
_LONGEST_REASON = 2000
_SAY_WHICH = 'Have the lookup raise NotDone for "not done", and return anything but None, such as True, for "done".'
_log = logging.getLogger("coldboot")


class Effects:
    """Actions on the outside world, each sent at most once for its key."""

    def __init__(
        self, ledger: Ledger, may_use_threads: Callable[[], bool] = lambda: False, *, calls_in_thread: bool = False
    ) -> None:
        """A cell's ledger may not be used from other threads. With `calls_in_thread`, every effect is awaited."""
        self._ledger = ledger
        self._may_use_threads, self._calls_in_thread = may_use_threads, calls_in_thread
        self._unreported: list[tuple[str, Outcome]] = []  # calls that timed out, and whose threads have ended since

    def once(
        self,
        key: str,
        fn: Callable[..., Any],
        /,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        lookup: Callable[[str], Any] | None = None,
        dedupe_for: float | timedelta | None = None,
        settle_for: float | timedelta | None = None,
        ignore: Iterable[str] = (),
        approval: bool | Callable[..., Any] = False,
        wait: float | timedelta | None = None,
    ) -> Any:
        """Call `fn` unless `key` is on record, and return its result as it comes back from storage.

        The intent is committed before the call and the outcome after it. If `fn` is async, await what this returns.

        Raises:
            EffectUnknown: an earlier attempt may have happened, and neither `lookup` nor `dedupe_for` settles it.
            EffectMismatch: the key is on record with other arguments, or approval was asked for another call.
            EffectPending: another caller is dispatching it now.
            ApprovalNeeded: `approval` is true, or returns true for these arguments, and no person has approved it
                within `wait` seconds.
        """
        call = EffectCall(key, fn, args, kwargs or {})
        ignore = list(ignore) if isinstance(ignore, Iterator) else ignore
        check_options(
            lookup=lookup, dedupe_for=dedupe_for, settle_for=settle_for, ignore=ignore, approval=approval, wait=wait
        )
        ignored = [ignore] if isinstance(ignore, str) else list(ignore)
        arguments = call.stored(key, ignored)
        values = [*(key.values if isinstance(key, Key) else ()), *call.values.values(), *call.captured_by_closure()]
        request = Request(
            key=str(key) if isinstance(key, Key) else key,
            function=call.name,
            arguments=arguments,
            positions=call.positions,
            defaults=sorted(call.optional),
            ignore=ignored,
            approval=not callable(approval) and bool(approval),
            dedupe_for=_seconds(dedupe_for),
            settle_for=_seconds(settle_for),
            numbers=numbers_in(key, values) if isinstance(key, str) else [],
            as_given=key.as_given if isinstance(key, Key) else key,
        )
        steps = self._steps(request, call, lookup, approval if callable(approval) else None, _seconds(wait) or 0)
        if self._calls_in_thread or any(map(_is_async, (call.function, lookup, approval))):
            return AsyncDrive(steps, self._may_use_threads, calls_in_thread=self._calls_in_thread).run()
        return drive(steps, self._may_use_threads)

    def _steps(
        self,
        request: Request,
        call: EffectCall,
        lookup: Callable[[str], Any] | None,
        predicate: Callable[..., Any] | None,
        wait: float,
    ) -> Steps:
        """Claim the key, settle a doubt by `lookup` if there is one, then replay or dispatch."""
        key, resend = request["key"], lookup is None
        while self._unreported:
            self._ledger.finish(*self._unreported.pop())
        if predicate:
            call.restore(request["arguments"], own_copies=False)
            request["approval"] = _verdict(
                key, (yield Step(key, call.for_predicate(key, predicate), _is_async(predicate)))
            )
        if call.only_asks:
            return self._claim({**request, "only_asks": True}, call, resend=False).action
        if notice := self._ledger.notice():
            warnings.warn(notice, LedgerWarning, stacklevel=5)
        while (ruling := (yield from self._decided(request, call, resend, wait))).action == "doubt":
            key = ruling.key
            if lookup is None:
                raise _in_doubt(key, ruling)
            try:
                found = yield Step(key, functools.partial(lookup, key), _is_async(lookup))
            except NotDone:
                if (ruling.could_still_land or ruling.settles_in) and not ruling.could_resend:
                    raise _proves_nothing(key, ruling) from None
                resend = ruling.could_resend
                if not resend:
                    self._ledger.looked_up(key, ruling.seq, _outcome(FAILED, "its lookup found nothing"))
            except Exception as error:
                if not ruling.could_resend:
                    raise _in_doubt(key, ruling, f"Its lookup raised {_describe(error)}.") from error
                resend = True
            else:
                if found is None:
                    raise _in_doubt(key, ruling, "Its lookup returned None, which says neither.", _SAY_WHICH)
                outcome = _done(found, "its lookup found it")
                self._ledger.looked_up(key, ruling.seq, outcome)
                return _first_result(key, found, outcome)
        if ruling.action == "replay":
            _log.info("Effect %r was done in entry %d. Replayed its stored result.", key, ruling.seq)
            result = ResultNotStored(ruling.unstored) if ruling.unstored else data.decode(ruling.result)
            # `lambda: client.post()` is known to be async only from its first call, and its callers await.
            return (
                (yield Step(key, lambda: _awaitable(result), is_async=True))
                if ruling.awaited_in == call.name
                else result
            )
        return (yield from self._dispatch(request, call, ruling))

    def _decided(self, request: Request, call: EffectCall, resend: bool, wait: float) -> Steps:
        """Claim the key, again and again while a person may yet decide."""
        deadline, pause, has_waited = time.monotonic() + wait, _POLL_SECONDS, False
        while True:
            try:
                return self._claim(request, call, resend)
            except (ApprovalNeeded, EffectPending) as error:
                # It is pending if another caller that waited for the same approval was quicker.
                is_open = not error.denied if isinstance(error, ApprovalNeeded) else has_waited
                if not is_open or (left := deadline - time.monotonic()) <= 0:
                    raise
            pause, has_waited = min(pause * 1.5, _LONGEST_POLL_SECONDS, left), True
            yield Step(request["key"], functools.partial(time.sleep, pause), pause=pause)

    def _claim(self, request: Request, call: EffectCall, resend: bool) -> Ruling:
        if (ruling := self._ledger.claim(request, resend)).action != "describe":
            return ruling
        from coldboot.effects.coverage import coverage_of  # only approvals need it

        covered = coverage_of(request["key"], call, request["arguments"], request["ignore"])
        return self._ledger.claim({**request, "coverage": covered}, resend)

    def _dispatch(self, request: Request, call: EffectCall, ruling: Ruling) -> Steps:
        key, recorded = ruling.key, ruling.recorded_arguments
        other_work = timeouts.work_in_threads(with_this_one=True)  # an async call may end in another
        try:
            # Also a first call's arguments can have changed, between `once` and the await.
            call.restore(request["arguments"] if recorded is None else recorded, own_copies=recorded is not None)
            call.before()
            in_its_span = functools.partial(spans_in_flight.get(ruling.attempt, NO_SPAN).around, call)
            result = yield Step(key, in_its_span, _is_async(call.function))
            outcome = _done(result)
            outcome["awaited_in"] = call.name if call.gave_awaitable and not _is_async(call.function) else None
        except BaseException as error:
            # A refused resend says nothing about the attempt before it, nor an inner effect's refusal about this one.
            is_refusal = isinstance(error, Abandoned) or (isinstance(error, NotDone) and _is_own(error))
            status = FAILED if is_refusal and not ruling.is_resend else UNKNOWN
            why = "was cancelled before its call" if isinstance(error, Abandoned) else f"raised {_describe(error)}"
            outcome = _outcome(status, f"it {why}")
            if isinstance(error, CommandFailed) and error.output:
                outcome["output"] = error.output
            outcome["timed_out"] = status == UNKNOWN and timeouts.is_timeout(error)
            its_work = timeouts.work_in_threads() - other_work if outcome["timed_out"] else set()
            try:
                with suppress(Error):  # unrecorded, it is in doubt all the same
                    self._ledger.finish(ruling.attempt, {**outcome, "runs_on": bool(its_work)})
            finally:  # a cell that is being stopped raises again as that call returns
                if its_work:
                    timeouts.when_over(its_work, functools.partial(self._ran_out, ruling.attempt, outcome))
            if status == UNKNOWN:
                error.add_note(f"coldboot: effect {key!r} may have happened, and is now in doubt.")
            raise
        self._ledger.finish(ruling.attempt, outcome)
        return _first_result(key, result, outcome)

    def _ran_out(self, attempt: str, outcome: Outcome) -> None:
        try:
            self._ledger.finish(attempt, outcome)
        except Error:  # a worker reaches its host only during a cell
            self._unreported.append((attempt, outcome))

    def wrap(self, fn: Callable[..., Any], *, key: str, **options: Any) -> Callable[..., Any]:
        """`fn` as an effect. `key` is a template over its parameters, such as "pay:{invoice}"."""
        if not callable(fn):
            raise BadInput(f"wrap was given {reprlib.repr(fn)} to call.", hint="Pass the function itself.")
        signature = inspect.signature(fn)
        check_template(key, signature)
        if isinstance(options.get("ignore"), Iterator):  # or only the first call would see it
            options["ignore"] = list(options["ignore"])
        check_options(**options)

        def as_effect(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return self.once(fill_template(key, kwargs | bound.arguments), fn, args, kwargs, **options)

        async def as_async_effect(*args: Any, **kwargs: Any) -> Any:
            return await as_effect(*args, **kwargs)

        is_awaited = self._calls_in_thread or any(map(_is_async, (fn, *options.values())))
        return functools.wraps(fn)(as_async_effect if is_awaited else as_effect)

    @property
    def notice(self) -> str | None:
        """That new effects are held, that two clones have used a key, or what a new or imported ledger may not know."""
        return " ".join(self._ledger.warnings()) or self._ledger.notice()

    def current_key(self) -> str | None:
        """Inside an effect's function or lookup: its key, to pass on to a receiver that dedupes."""
        return driving.current_key.get()

    def resolve(self, key: str, *, done: bool, result: Any = None) -> Effect:
        """Settle an effect that is in doubt. After `done=False` its key may run again."""
        if not isinstance(done, bool) or (result is not None and not done):
            raise BadInput("resolve needs done=True, perhaps with a result, or done=False.", hint="Say which it was.")
        outcome = _done(result, "resolved as done") if done else _outcome(FAILED, "resolved as not done")
        if outcome["unstored"]:
            raise BadInput(f"Effect {key!r} was not resolved: {outcome['unstored']}.", hint="Give plain data.")
        if done and result is None:
            outcome["unstored"] = "it was resolved as done, with no result"
        return self._ledger.decide(key, outcome["status"], outcome)

    def approve(
        self,
        key: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Effect:
        """Let a waiting key be sent as it was requested, but for the `arguments` that are given here by name.

        `by` is the person who decided, if that is not the workspace's actor.
        """
        return self._ledger.decide(key, APPROVED, None, _decision(by, reason, arguments))

    def deny(self, key: str, *, by: str | None = None, reason: str | None = None) -> Effect:
        """Refuse a waiting key, or take back an approval that has not been spent."""
        return self._ledger.decide(key, DENIED, None, _decision(by, reason, None))

    def accept(self, key: str | None = None) -> Sequence[Effect] | None:
        """Let a ledger that has lost effects go on. Returns those, which still block, or None if nothing was held.

        With a key that two clones have used, it ends the report of that instead.
        """
        return self._ledger.accept(key)

    def list(self, *, status: str | None = None, limit: int | None = None) -> list[Effect]:
        """The effects on record: those in doubt first, then those waiting for approval, and newest first."""
        return self._ledger.list(status, limit)


def _is_own(refusal: NotDone) -> bool:
    """Whether it came from the function itself, without passing through another effect's dispatch."""
    frames = [frame for frame, _ in traceback.walk_tb(refusal.__traceback__)]
    dispatches = [frame for frame in frames if frame.f_code is Effects._dispatch.__code__]
    return len(dispatches) == 1


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def _awaitable(result: object) -> object:
    return result


# Options


def check_options(**options: Any) -> None:
    """Raises BadInput unless `once` takes these."""
    for name, value in options.items():
        if name not in OPTIONS:
            raise BadInput(f"An effect has no option {name!r}.", hint=f"Its options are {', '.join(OPTIONS)}.")
        if name == "lookup":
            is_fine, hint = value is None or callable(value), "Pass a function that takes the key."
        elif name == "approval":
            is_fine, hint = _is_bool(value) or callable(value), "Give True, False, or a function of the arguments."
        elif name == "ignore":
            is_fine = isinstance(value, Iterable) and all(isinstance(each, str) for each in value)
            hint = "Give a list of argument names."
        else:
            seconds = value.total_seconds() if isinstance(value, timedelta) else value
            is_fine = value is None or (isinstance(seconds, int | float) and not _is_bool(seconds) and seconds >= 0)
            hint = "Give a number of seconds, 0 or more."
        if not is_fine:
            raise BadInput(f"{name} is {reprlib.repr(value)}. Nothing was sent.", hint=hint)


def _is_bool(value: object) -> bool:
    return isinstance(value, bool) or is_a(value, "numpy", "bool_")


def _verdict(key: str, answer: object) -> bool:
    if not _is_bool(answer):
        raise BadInput(
            f"The approval of effect {key!r} returned {reprlib.repr(answer)}. Nothing was sent.",
            hint="Return True if a person has to approve the call, and otherwise False.",
        )
    return bool(answer)


def _seconds(span: float | timedelta | None) -> float | None:
    return None if span is None else min(span.total_seconds() if isinstance(span, timedelta) else span, 1e12)


def _decision(by: object, reason: object, arguments: object) -> Decision:
    if reason is not None and not (isinstance(reason, str) and len(reason) <= _LONGEST_REASON):
        raise BadInput("The reason is not a short text.", hint=f"Give up to {_LONGEST_REASON:,} characters.")
    if by is not None and not (isinstance(by, str) and by.strip() and by.isprintable() and len(by) <= 200):
        raise BadInput(f"by is {reprlib.repr(by)}.", hint="Give the person's name, in one short line.")
    if arguments is not None and not (isinstance(arguments, Mapping) and all(isinstance(n, str) for n in arguments)):
        raise BadInput("The arguments are given by name.", hint='Pass them as in arguments={"cents": 500}.')
    try:
        edits = data.encode(dict(arguments or {}))
    except data.NoStoredForm as problem:
        raise BadInput(f"The arguments cannot be recorded: {problem}.", hint="Give plain data.") from None
    return Decision(by=by, reason=secrets.redact(storable(reason or "").strip()).text or None, edits=edits)


# Outcomes


def _outcome(status: str, note: str | None) -> Outcome:
    return Outcome(status=status, result=None, unstored=None, note=note, awaited_in=None)


def _done(result: object, note: str | None = None) -> Outcome:
    outcome = _outcome(DONE, note)
    try:
        outcome["result"] = data.encode(result)
    except Exception as problem:
        outcome["unstored"] = f"its result was not stored: {secrets.redact(str(problem)).text}"
    return outcome


def _first_result(key: str, result: object, outcome: Outcome) -> Any:
    if outcome["unstored"] is None:
        return data.decode(outcome["result"])
    warnings.warn(f"Effect {key!r} is done, but {outcome['unstored']}.", LedgerWarning, stacklevel=6)
    return result


def _describe(error: BaseException) -> str:
    message = ""
    with suppress(Exception):
        message = secrets.redact(str(error)[:100_000]).text  # first, since a cut could leave half of a secret
    return f"{type(error).__name__}: {' '.join(message.split())[:300]}".removesuffix(": ")


def _proves_nothing(key: str, ruling: Ruling) -> EffectUnknown:
    hint = f"Try again in {math.ceil(ruling.settles_in)} s, when its request can no longer be on its way."
    more = "The lookup found nothing, but that proves nothing yet: the request may yet arrive."
    return _in_doubt(key, ruling, more, None if ruling.could_still_land else hint)


def _in_doubt(key: str, ruling: Ruling, more: str = "", hint: str | None = None) -> EffectUnknown:
    resolve = f"{ruling.command} effects resolve {shlex.quote(key)}"
    settle = f"a person can ask the receiver and run `{resolve} --done` or `--not-done`."
    if ruling.is_elsewhere:
        hint = f"Pull, to learn how it ended. If its caller has died, {settle}"
    elif ruling.could_still_land:
        hint = "Let the process that started it finish the call, or end that process. Then try again."
    doubt = f"Effect {key!r} may or may not have happened: {ruling.note} (entry {ruling.seq})."
    return EffectUnknown(
        " ".join(filter(None, [doubt, more, "Nothing was sent now."])),
        hint=hint or f"Do not use a new key. Pass lookup=, or {settle}",
        key=key,
    )
