"""`ws.inbox`: listing what needs a person, in the project and in its tenants, and dismissing it."""

import builtins
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from coldboot.base.errors import Conflict, Error, NotFound, Refused
from coldboot.base.text import one_line
from coldboot.context.runs import RunLog
from coldboot.effects.ledger import StoreLedger
from coldboot.inbox import jobs, sources
from coldboot.inbox.leads import KINDS, Lead, fingerprint, unreadable
from coldboot.jobs.jobs import cancel_job
from coldboot.jobs.records import WORKER_LOST, remove_worker
from coldboot.project.changes import Inspection
from coldboot.project.inbox_item import InboxItem
from coldboot.project.status import StatusParts
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Space, check_key
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, retried

DISMISSED = Space("inbox.dismissed", history=True, kept=True)  # by a hash of an item's id and version
DISMISS = Kind("inbox.dismiss", Facts, "A person dismissed an item of the inbox.", work="bookkeeping")

Source = Callable[[], Iterable[Lead]]
EachTenant = Callable[[Callable[[Session], list[Lead]]], Iterable[Lead]]
"""Calls a function with each tenant that may have an item."""


class Inbox:
    """An item stays until its cause has gone, or a person dismisses it."""

    def __init__(self, session: Session, each_tenant: EachTenant) -> None:
        self._session, self._each_tenant = session, each_tenant

    def list(self) -> builtins.list[InboxItem]:
        """The gravest kinds first, and of each kind the oldest."""
        self._session.refresh()
        return [each.read() for each in leads(self._session, self._each_tenant)]

    def dismiss(self, id: str, *, version: str | None = None) -> InboxItem:
        """Take an item off the list until it changes. A failed job is cancelled by this, and a dead run closed.

        Raises:
            Conflict: it is no longer at `version`.
        """
        session = self._session
        session.require("inbox.dismiss")
        lead = find(session, id, version)
        if lead.kind == "damage":
            raise Refused("Damage cannot be dismissed.", hint="It goes once `coldboot verify` passes.")
        item = lead.read()
        if failed := jobs.failed_jobs(session).get(id):
            for job in failed:
                cancel_job(session, job.key, seq=job.seq)
        elif lead.kind == "run":
            RunLog(session, StoreLedger(session)).dismiss(lead.subject)
        elif lead.kind == "worker":
            remove_worker(session.store, session.author(), lead.subject, WORKER_LOST, "was dismissed")
        else:
            retried(partial(_mark, session, lead))
        return item


def _mark(session: Session, lead: Lead) -> None:
    with session.begin() as transaction:
        transaction.put(DISMISSED, lead.mark, None, mode=Mode.BLIND)
        transaction.commit(DISMISS, f"dismissed {one_line(lead.id)} from the inbox")


def find(session: Session, id: str, version: str | None) -> Lead:
    """One of this workspace's own, which has to be at `version` if that is given."""
    check_key("item's id", id, 2000)
    lead = next((each for each in leads(session, lambda _: ()) if each.id == id), None)
    if version is not None and (lead is None or lead.version != version):
        now = f"It is now: {lead.read().line}" if lead else "It no longer needs anyone."
        raise Conflict(f"This changed after you were shown it. Nothing was written. {now}", hint="Look at it again.")
    if lead is None:
        raise NotFound(f"The inbox has no item {id!r}.", hint=f"`{session.store.command} inbox` lists them.")
    return lead


def leads(session: Session, each_tenant: EachTenant, parts: StatusParts | None = None) -> list[Lead]:
    parts = parts or StatusParts(Inspection(session))
    of_the_project = (sources.runs, sources.evidence, sources.proposals, sources.guards, sources.problems)
    found = _own(
        session, [partial(sources.ledger, session), *(partial(each, session, parts) for each in of_the_project)]
    )
    found += _guarded(lambda: each_tenant(_of_a_tenant))
    unique = {(each.tenant, each.id): each for each in found}.values()
    return sorted(unique, key=lambda each: (KINDS.index(each.kind), each.tenant or "", each.seq))


def _own(session: Session, more: Iterable[Source] = ()) -> list[Lead]:
    usual: list[Source] = [partial(each, session) for each in (sources.damage, sources.effects, jobs.jobs, jobs.fleet)]
    found = [lead for source in (*usual, *more) for lead in _guarded(source)]
    dismissed = set(session.store.tagged_keys(DISMISSED, "")) if found else set()
    return [each for each in found if not dismissed or each.mark not in dismissed]


def _of_a_tenant(session: Session) -> list[Lead]:
    """They are read now, since the tenant is closed afterwards."""
    assert session.store.tenant
    items = [(lead, lead.read()) for lead in _own(session)]
    known = ("kind", "subject", "version", "tenant", "id")
    return [
        lead._replace(tenant=session.store.tenant.name, describe=partial(dict, fields))
        for lead, item in items
        for fields in [{name: value for name, value in vars(item).items() if name not in known}]
    ]


def _guarded(source: Source) -> Iterator[Lead]:
    """A source that cannot be read hides no other, and is an item itself."""
    try:
        yield from source()
    except Error as error:
        yield Lead("problem", fingerprint(str(error)), "", partial(unreadable, "Something", error))
