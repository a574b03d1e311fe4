"""The pages of seals and of damage. What they say of a seal comes from the checker, never from a quick look alone."""

import re

from coldboot.base.errors import Error
from coldboot.seals.audit import SealInfo
from coldboot.seals.journal import uncovered
from coldboot.web.request import PageData, PageRequest

_MOST_SEALS = 20


def seals(request: PageRequest) -> PageData:
    found, latest, doubts = request.viewer.checker.standing(request.session).found, list[SealInfo](), []
    try:
        state = request.sound(request.ws.seals.state, last=_MOST_SEALS)
    except Error as error:  # as from a damaged folder of keys
        doubts = [f"{error} {error.hint}"]
    else:
        latest, doubts = (state.seals, state.problems) if state else ([], [])
    with request.store.snapshot() as snapshot:
        later = request.sound(uncovered, snapshot, found.covered) if found and not found.problems else None
        return {"seals": latest, "doubts": doubts, "later": later, "head": snapshot.head()}


def damage(request: PageRequest) -> PageData:
    problems, head = request.viewer.checker.standing(request.session).problems, request.store.head()
    named = (re.match(r"Entr(?:y|ies) ([0-9]{1,18})\b", each) for each in problems)
    around = [min(int(each[1]) + 3, head + 1) if each else None for each in named]
    return {"problems": list(zip(problems, around, strict=True)), "head": head}
