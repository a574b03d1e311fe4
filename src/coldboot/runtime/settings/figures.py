"""The figures that pyplot has open for cells, and pictures of them, so that looking at one runs no code."""

import base64
import functools
import io
import math
import sys
import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from coldboot.base import libraries
from coldboot.runtime.protocol import FIGURE_KEY, Changes, Figure, setting_name
from coldboot.runtime.values import restore
from coldboot.runtime.values.descriptions import label
from coldboot.runtime.values.heap import Heap, distinct_units

_ORDER = "figures"  # the key of their numbers, with the current one last
MOST_FIGURES, _MOST_NAMED = 12, 100
_DOTS_AN_INCH, _LONGEST_SIDE = 120, 2000


class _Saved(NamedTuple):
    figure: "weakref.ref[Any]"
    picture: Figure


class OpenFigures:
    """The figures that pyplot has open for one cell, apart from the host's. Each loads when pyplot first uses it."""

    MODULE = "matplotlib.pyplot"

    def __init__(self, stored: dict[str, Any], load: Callable[[str], Any]) -> None:
        self._order: list[int] = stored.get(_ORDER) or []
        numbers = (key.removeprefix(f"{FIGURE_KEY} ") for key in stored)
        self._numbers = sorted((int(each) for each in numbers if each.isdecimal()), key=self._place)
        self.managers = OrderedDict[int, Any]((number, _StoredManager(number, load)) for number in self._numbers)
        self.earlier_threads = set(threading.enumerate())
        self.saved: list[_Saved] = []
        self._outer = _of_this_context.get()
        registry = sys.modules["matplotlib._pylab_helpers"].Gcf
        if not isinstance(vars(registry)["figs"], _FigureRouter):
            registry.figs = _FigureRouter(registry.figs)
            drawable = sys.modules["matplotlib.figure"].Figure
            drawable.savefig = _keeping_a_picture(drawable.savefig)
        _of_this_context.set(self)
        _open.append(self)

    def _place(self, number: int) -> int:
        return self._order.index(number) if number in self._order else -1

    def changes(self) -> tuple[dict[str, object], set[str], dict[str, Any]]:
        """The managers that the cell used, the names of the figures that it closed, and their order if that is new."""
        now = self.managers
        managers = {number: each.loaded if isinstance(each, _StoredManager) else each for number, each in now.items()}
        used = {setting_name(f"{FIGURE_KEY} {number}"): each for number, each in managers.items() if each is not None}
        closed = {setting_name(f"{FIGURE_KEY} {number}") for number in self._numbers if number not in now}
        return used, closed, {} if list(now) == self._numbers else {_ORDER: list(now)}

    def leave(self) -> None:
        if self in _open:
            _open.remove(self)
            _of_this_context.set(self._outer)
            self.managers.clear()


_open: list[OpenFigures] = []
_of_this_context: ContextVar[OpenFigures | None] = ContextVar("figures", default=None)
_is_drawing = ContextVar("is drawing", default=False)  # a picture of our own


def _of_this_thread() -> OpenFigures | None:
    started_it = (each for each in reversed(_open) if threading.current_thread() not in each.earlier_threads)
    return own if (own := _of_this_context.get()) in _open else next(started_it, None)


def _keeping_a_picture(savefig: Callable[..., None]) -> Callable[..., None]:
    """A figure that a cell saves may be closed or cleared before the cell ends."""

    @functools.wraps(savefig)
    def save(figure: Any, *args: Any, **kwargs: Any) -> None:
        savefig(figure, *args, **kwargs)
        if not _is_drawing.get() and (figures := _of_this_thread()) and len(figures.saved) < _MOST_NAMED:
            taken = _picture(figure, is_wanted=len(figures.saved) < MOST_FIGURES)
            if not figures.saved or taken["png"] is None or figures.saved[-1].picture != taken:  # as in two formats
                figures.saved.append(_Saved(weakref.ref(figure), taken))

    return save


class _FigureRouter:
    """Replaces pyplot's dict of figures. A cell and the threads that it starts get the cell's."""

    def __init__(self, hosts: object) -> None:
        self._hosts = hosts

    def __get__(self, instance: object, owner: object) -> object:
        return figures.managers if (figures := _of_this_thread()) else self._hosts


class _StoredManager:
    """Stands in pyplot's dict for the manager of a figure that is not loaded yet."""

    def __init__(self, number: int, load: Callable[[str], Any]) -> None:
        self.num = number
        self.loaded: Any = None
        self._load = load

    def __getattr__(self, name: str) -> Any:
        if self.loaded is None:
            self.loaded = self._load(f"{FIGURE_KEY} {self.num}")
        if self.loaded is None:  # the cell has been told why, and must still be able to close it
            self.loaded = restore.figure_manager(self.num, sys.modules["matplotlib.figure"].Figure())
        return getattr(self.loaded, name)


def pictures(heap: Heap, changes: Changes, last: Any, cell: OpenFigures | None) -> list[Figure]:
    """Pictures of the figures that a cell saved or changed, and of `last`, which its last line gave."""
    if not libraries.loaded("matplotlib.figure", "Figure"):
        return []
    changed = [name for unit in changes["units"] for name, member in unit["members"].items() if member["changed"]]
    units = {name: heap.warm[name] for name in changed if name in heap.warm}
    named = {name: figure_of(unit.values.get(name)) for name, unit in units.items()}
    figures = [each for each in dict.fromkeys([*named.values(), last]) if each and not _is_blank(each)]
    figures.sort(key=lambda each: getattr(each.canvas.manager, "num", math.inf))
    saved = list(cell.saved) if cell else []
    for figure in figures:  # its picture at the end takes the place of its last saved one
        own = [each for each in saved if each.figure() is figure][-1:]
        saved = [each for each in saved if each not in own or each.picture["title"] != _title(figure)]
    room = MOST_FIGURES - len(figures)
    taken = [
        Figure(title=each.picture["title"], png=None, names=[]) if place >= room else each.picture
        for place, each in enumerate(saved)
    ]
    for place, figure in enumerate(figures):
        taken.append(_picture(figure, is_wanted=place < MOST_FIGURES))
        taken[-1]["names"] = sorted(name for name, each in named.items() if each is figure and name.isidentifier())
    # Drawing fills a figure's caches, which the next cell would take for a change of its own.
    for unit in distinct_units(heap.warm.values()) if figures else ():
        if not set(figures).isdisjoint(_figures_of(unit.values.values())):
            heap.measure(unit)
    return taken


def figure_of(value: Any) -> Any:
    """The figure that a value is, or is drawn on, perhaps by way of a subfigure."""
    if issubclass(type(value), libraries.loaded("matplotlib.backend_bases", "FigureManagerBase")):
        return value.canvas.figure
    is_artist = issubclass(type(value), libraries.loaded("matplotlib.artist", "Artist"))
    return value.figure.figure if is_artist and getattr(value, "figure", None) else None


def _figures_of(values: Iterable[Any]) -> Iterable[Any]:
    return filter(None, map(figure_of, values))


def _is_blank(figure: Any) -> bool:
    return not (figure.axes or figure.artists or figure.images or figure.texts or figure.legends)


def _title(figure: Any) -> str:
    with suppress(Exception):
        titles = [figure.get_suptitle(), *(axes.get_title() or axes.get_title("left") for axes in figure.axes)]
        return label(next(filter(None, titles), ""))
    return ""


def _picture(figure: Any, *, is_wanted: bool) -> Figure:
    file, token = io.BytesIO(), _is_drawing.set(True)
    try:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # that is no fault of the cell
            if is_wanted:
                dots = min(_DOTS_AN_INCH, _LONGEST_SIDE / max(figure.get_size_inches()))
                figure.savefig(file, format="png", dpi=dots, bbox_inches="tight", transparent=False)
    finally:
        _is_drawing.reset(token)
    return Figure(title=_title(figure), png=base64.b64encode(file.getvalue()).decode() or None, names=[])
