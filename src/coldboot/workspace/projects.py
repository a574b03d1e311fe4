"""The ways to get a workspace, and what is done to a project without opening one."""

import getpass
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from coldboot.base import tokens
from coldboot.base.disk import AnyPath, absolute
from coldboot.base.errors import BadInput, Refused, refused_in_cell
from coldboot.base.rights import ROLLOUT_SERVICES, Rights
from coldboot.base.system import ospath
from coldboot.effects.continuity import reconcile_import
from coldboot.effects.model import Effect
from coldboot.store import location
from coldboot.store.cells import CELL_VARIABLE, require_person
from coldboot.store.location import Location
from coldboot.store.model import JOBS, ROUTINES, check_key
from coldboot.store.runs import Runs
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.tenant import VARIABLE as TENANT_VARIABLE
from coldboot.store.verify import Progress
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import SharedStore, internals
from coldboot.workspace.wiring import assemble, session_in

if TYPE_CHECKING:
    from coldboot.project.commits import CommitVerdict
    from coldboot.store.archive import ExportHeader

ROLLOUT_ACTOR = "rollout"  # it is in no run, which keeps rollouts out of the handoff of whoever is training
_RUNTIMES = ("inline", "worker", "sandbox")


def open(
    path: AnyPath | None = None,
    *,
    actor: str | None = None,
    branch: str | None = None,
    run: str | None = None,
    runtime: str = "inline",
    trust: bool = False,
    count_tokens: Callable[[str], int] | None = None,
    create: bool = True,
    sandbox: Mapping[str, Any] | None = None,
    store: str | None = None,
    tenant: str | None = None,
) -> Workspace:
    """Open the workspace of the project in `path`. With no path, it is the nearest one, as for the command line.

    A missing workspace is made, unless `create=False`. `sandbox` has a sandbox's folders and limits. `trust` lets
    this process load whatever a sandbox wrote, and so run its code. `store` is a PostgreSQL URL, which outranks
    COLDBOOT_STORE. With a `tenant`, the result is that one's workspace.
    """
    project = location.find_project(absolute(".")) if path is None else absolute(path)
    if runtime not in _RUNTIMES:
        raise BadInput(f"There is no runtime {runtime!r}.", hint=f"Use one of: {', '.join(_RUNTIMES)}.")
    if os.environ.get(CELL_VARIABLE) == ospath.slashed(project):
        raise refused_in_cell("open its own workspace a second time (coldboot.current() is that workspace)")
    if count_tokens is not None and not callable(count_tokens):
        raise BadInput("count_tokens is not a function.", hint="Pass one that takes text and returns its tokens.")
    branch = None if branch is None else check_key("branch name", branch)
    run = (os.environ.get("COLDBOOT_RUN") or None) if run is None else run
    rights, count = Rights(sandbox=sandbox, trust=trust is True), count_tokens or tokens.estimate
    if store is not None and not isinstance(store, str):
        raise BadInput(f"store is a {type(store).__name__}.", hint="Give a postgresql:// URL as text.")
    where, actor = Location.of(project, store), _actor(actor)
    ref, _, its_project = os.environ.get(TENANT_VARIABLE, "").partition(" ")
    if tenant is None and its_project != ospath.slashed(project):
        return _open(where, actor, run, branch, rights, runtime, count, create=create)
    with _open(where, actor, None, None, rights, runtime, count, create=create) as home:
        if tenant is None:  # this process is a tenant's job or check
            from coldboot.workspace.tenants import directory_of

            if (tenant := directory_of(internals(home).session).name_of(ref)) is None:
                raise Refused("This process works for a tenant that has been erased.", hint="Let it end.")
        return home.tenants.open(tenant, create=create, run=run, branch=branch)


def _open(
    where: Location,
    actor: str,
    run: str | None,
    branch: str | None,
    rights: Rights,
    runtime: str,
    count_tokens: Callable[[str], int],
    *,
    create: bool,
) -> Workspace:
    session = session_in(where.project, store := where.open(create=create), actor, run, branch, rights)
    try:
        return Workspace(assemble(SharedStore(store), session, runtime, count_tokens))
    except BaseException:
        store.close()
        raise


def _actor(name: str | None) -> str:
    if name is None and not (name := os.environ.get("COLDBOOT_ACTOR") or None):
        with suppress(KeyError, OSError):
            return getpass.getuser()
    return "agent" if name is None else name


# From a workspace that is open


def reopen(workspace: Workspace) -> Workspace:
    """A second opening with the same settings. It has a connection and a worker of its own, and provides nothing."""
    inner = internals(workspace)
    session, where = inner.session, Location.of_open(workspace.path, inner.store)
    actor, kind, count = session.runs.actor, inner.runtime_kind, inner.count_tokens
    return _open(where, actor, workspace.run, workspace.branch, session.rights, kind, count, create=False)


def outside_run(workspace: Workspace, branch: str | None, *, mirrored: bool) -> Workspace:
    """The same store, in no run. Unless it is `mirrored`, reading takes in no files, and so writes nothing."""
    inner = internals(workspace)
    session, store = inner.session, inner.store
    store.point(branch := session.branch if branch is None else check_key("branch name", branch))
    runs = Runs(store, session.runs.actor, None)
    apart = Session(session.project, store, runs, branch, participants=session.participants if mirrored else ())
    return Workspace(assemble(inner.connection, apart, "inline", inner.count_tokens))


def rehearsal(
    real: Workspace, branch: str, runtime: str, tools: Mapping[str, object], asked: dict[str, Effect]
) -> Workspace:
    """A rollout's workspace, on a branch that was forked for it. Its effects go into `asked` and are never sent.

    It has `tools` in place of what `real` provides, and it does not trust the sandbox even if `real` does.
    """
    inner = internals(real)
    rights = Rights(ROLLOUT_SERVICES, inner.session.rights.sandbox, rehearses_notes=True, is_rollout=True)
    session = Session(real.path, inner.store, Runs(inner.store, ROLLOUT_ACTOR, None), branch, rights)
    from coldboot.effects.restricted import RehearsalLedger

    rollout = assemble(inner.connection, session, runtime, inner.count_tokens, RehearsalLedger(session, asked))
    rollout.runtime.keeps_files = False
    for name, thing in {**{name: _Withheld(name) for name in inner.runtime.provided}, **tools}.items():
        rollout.runtime.share(name, thing, "")
    return Workspace(rollout)


class _Withheld:
    """Stands in for a provided object that rollouts were not given."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, /, *args: object, **kwargs: object) -> NoReturn:
        raise Refused(
            f"A rollout does not reach the provided {self._name!r}.",
            hint=f"Give Reward a stand-in, or the tool itself if it is harmless: tools={{{self._name!r}: ...}}.",
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self()


# Without opening


def destroy(project: Path) -> None:
    """`Workspace.destroy` without opening the store, which may be too damaged to open."""
    where = Location.of(project)
    require_person("destroy", project, where.address)
    where.destroy()


def review_commit(project: Path, index: str | None, open_workspace: Callable[[], Workspace]) -> "CommitVerdict":
    """For git's pre-commit hook, which has to answer even if the workspace cannot be opened."""
    from coldboot.mirror.tasks import tasks_in
    from coldboot.project.commits import judge_commit

    return judge_commit(project, index, lambda: internals(open_workspace()).session, tasks_in)


def import_(
    file: AnyPath,
    path: AnyPath = ".",
    *,
    trust: bool = False,
    replace: bool = False,
    store: str | None = None,
    tenant: str | None = None,
    progress: Progress | None = None,
) -> "ExportHeader":
    """Make an export the workspace of the project in `path`. All of it is checked before anything is changed.

    Stored values are pickles, so they need `trust`. An existing workspace needs `replace`, and its effects are kept.
    `store` and `tenant` are as for `open`.
    """
    where = Location.of(absolute(path), store)
    require_person("import", where.project, where.address)
    if tenant is not None:
        from coldboot.workspace.tenants import directory_of

        with open(where.project, store=store) as home:
            where = directory_of(internals(home).session).location(tenant)
    actor = _actor(None)

    def reconcile(old: Store | None, new: Store) -> None:
        from coldboot.jobs import jobs  # it imports the cron parser

        reconcile_import(actor, old, new)
        jobs.reconcile_jobs(actor, old, new)

    def take_local(records: Callable[[], Iterable[bytes]]) -> None:
        from coldboot.workspace import exports

        with closing(where.open(create=False)) as store:
            if where.tenant:
                store.write(lambda _: None)  # which raises its flags
            else:
                exports.take_in(where.project, store, records)

    from coldboot.runtime.host.records import RUNS_CODE
    from coldboot.store import archive

    risks = dict.fromkeys(RUNS_CODE, "stored values, which are pickles and can run any code when a cell uses them")
    risks |= dict.fromkeys((ROUTINES.name, JOBS.name), "jobs, whose commands a worker would run")
    untrusted = {} if trust else risks
    return archive.import_archive(
        where,
        absolute(file),
        actor=actor,
        needing_trust=untrusted,
        replace=replace,
        reconcile=reconcile,
        take_local=take_local,
        progress=progress,
    )
