"""The boot sequence, which gives a run its first page: identity, constraints, tools, history, then the job.

It is read in three files. This one has the steps and the first three sections, which change least and so come first,
where prompt caches hit. `history.py` has the fourth. `page.py` fits them all into a budget of tokens.
A boot loads no stored value, and runs no code.
"""

import posixpath
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from coldboot.base import config
from coldboot.base.config import BootSettings, Document
from coldboot.base.errors import BadInput
from coldboot.base.text import one_line
from coldboot.base.tokens import Count
from coldboot.context import handoff, skill_files, skills, soul_text, talk, work
from coldboot.context.history import effects_in_doubt, history_blocks
from coldboot.context.page import NO_PAGE, Block, Need, Page, Rank, Sources, brief, fit, lines, own_words, phrases
from coldboot.context.work import BOOT, BootFacts
from coldboot.effects.ledger import StoreLedger
from coldboot.project.changes import Inspection
from coldboot.project.status import StatusParts
from coldboot.store.kinds import QUOTED, Facts, Kind, Quoting
from coldboot.store.model import Space
from coldboot.store.runs import new_id
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, Transaction, retried

UNPROTECTED_TOOLS = Space("plugin.tools", history=True)  # by the agent's name
SUB_AGENT = Kind("boot.sub_agent", Quoting, "A client's sub-agent was given its page.", work="bookkeeping")
TOOLS_LISTED = Kind("plugin.tools", Facts, "A plugged-in agent listed its tools that are not effects.")
_LISTED = "listed"
_LEAST_BUDGET, _LARGEST_BUDGET = 150, 1 << 40


@dataclass(frozen=True)
class Boot:
    text: str
    tokens: int
    left_out: list[str]  # each with the way to get it
    run: str
    seq: int = field(default=0, compare=False)  # the entry that holds the page


@dataclass(frozen=True)
class Reader:
    """Who a page is for. Every reader gets the same page, less what it has by other means or must not see."""

    heading: str = ""  # what it is told before the page
    has_its_job: bool = False  # in its prompt, so the page does not repeat it
    has_the_state: bool = False  # it is shown the variables and the tables afresh with every request
    sees_conversations: bool = True
    history: Callable[[Sources, BootSettings], list[Block]] | None = None  # for one that must not learn of other runs
    most_tokens: int | None = None  # for one that can fetch nothing: the budget grows up to this for the files


def boot(
    session: Session,
    ledger: StoreLedger,
    provided: Mapping[str, str],
    count: Count,
    job: str | None,
    budget: int | None,
    reader: Reader = Reader(),
    *,
    about: str | None = None,
) -> Boot:
    """Make the page, and journal it as it is to be sent. `about` is what it is for, if that is not the run's job."""
    job = handoff.checked_words("job", job, "Say what this run is to do.")

    def page_for(start: _Start, transaction: Transaction) -> tuple[Page, set[int]]:
        status, settings = StatusParts(start.inspection), start.settings
        most_tokens = _checked_budget(settings.budget if budget is None else budget)
        if reader.most_tokens:
            files = sum(count(each.text) for each in start.identity + start.constraints)
            most_tokens = max(min(most_tokens + files, reader.most_tokens), _LEAST_BUDGET)
        refreshed = replace(session, participants=())  # so that no block refreshes again
        sources = Sources(
            refreshed,
            ledger,
            count,
            most_tokens,
            start.run,
            sees_conversations=reader.sees_conversations,
            lists_state=not reader.has_the_state,
        )
        task, (rules, proposals) = about or job or sources.job_at(start.job_in), talk.rules(sources)
        if reader.history:
            earlier = reader.history(sources, settings)
        else:
            earlier = history_blocks(
                sources, settings, start.inspection, status, job=task, commit=start.commit, skipped=start.skipped
            )
        told = phrases(() if reader.has_its_job else own_words(task))
        sections = {
            "Identity": [_identity(each) for each in start.identity],
            "Constraints": [*(_document(each.name, each.text, Rank.CONSTRAINTS) for each in start.constraints), rules],
            "Tools": [_skills(sources), _provided(provided), _unprotected_tools(sources)],
            "History": [*earlier, proposals],
            "Job": [Block("the job", "", "coldboot runs show --job", told, Need.WANTED)],
        }
        page = fit(sections, most_tokens, count, omissions_under="History", heading=reader.heading)
        status.unfinished.note(transaction)
        return page, sources.quotes

    if reader.sees_conversations:
        talk.catch_up(session)
    page, run, seq = _begin(session, ledger, job, page_for)
    return Boot(page.text, page.tokens, page.left_out, run, seq)


def begin_run(session: Session, ledger: StoreLedger, job: str | None = None) -> None:
    """All of a boot but the page, for a run that has no reader yet. It records the job and how the files stand."""
    _begin(
        session, ledger, handoff.checked_words("job", job, "Say what this run is to do."), lambda *_: (NO_PAGE, set())
    )


@dataclass(frozen=True)
class _Start:
    """What a run starts from."""

    settings: BootSettings
    identity: list[Document]
    constraints: list[Document]
    skipped: list[str]  # the mirror's files that could not be read
    run: str
    job_in: int | None  # the earlier boot that gave it its job, if this one gives none
    commit: str | None
    inspection: Inspection


def _begin(
    session: Session, ledger: StoreLedger, job: str, page_for: Callable[[_Start, Transaction], tuple[Page, set[int]]]
) -> tuple[Page, str, int]:
    """Returns the page, the run and the entry. `page_for` also gives the entries that the page quotes."""
    # 1. Read the project's files.
    settings = config.boot_settings(session.project)
    identity = config.documents(session.project, "identity", settings.identity)
    constraints = config.documents(session.project, "constraints", settings.constraints)

    # 2. Bring the journal up to date with other clones, and with runs that were killed.
    session.author()  # joins the run that was asked for, which may be a takeover
    skipped = session.refresh()
    handoff.reconstruct(session, ledger)
    run, commit, inspection = session.runs.current or new_id(), work.head_commit(session.project), Inspection(session)

    def attempt() -> tuple[Page, str, int]:
        with session.begin() as transaction:
            # 3. Gather the sections, and fit them into the budget.
            job_in = None if job else work.job_entry(session.store, run)
            start = _Start(settings, identity, constraints, skipped, run, job_in, commit, inspection)
            page, quotes = page_for(start, transaction)

            # 4. Begin the run. This waits for the page, so that a boot which fails leaves no run open.
            if session.runs.current is None:
                session.runs.join(run, session.branch)
            transaction.author = session.author()

            # 5. Journal what the run is told.
            transaction.conflict_if_erased()
            for name, content in {QUOTED: page.stored_text, "job": job, "skipped": skipped}.items():
                if content:
                    transaction.attach(name, content)
            facts = BootFacts(
                files={each.name: each.sha256 for each in identity + constraints},
                soul_words=_soul_words(identity),
                commit=commit,
                budget=page.budget,
                tokens=page.tokens,
                job_in=job_in,
                quotes=sorted(quotes),
                **inspection.begin(transaction, run),
            )
            return page, run, transaction.commit(BOOT, f"booted for: {one_line(job, 80)}" if job else "booted", facts)

    return retried(attempt)


def for_sub_agent(session: Session, ledger: StoreLedger, count: Count, budget: int, heading: str) -> str:
    """A page with only the constraints, the rules and the effects in doubt. It goes into its parent's run."""
    constraints = config.documents(session.project, "constraints", config.boot_settings(session.project).constraints)

    def attempt() -> str:
        with session.begin() as transaction:
            sources = Sources(session, ledger, count, budget, session.runs.current or "")
            documents = [_document(each.name, each.text, Rank.CONSTRAINTS) for each in constraints]
            sections = {"Constraints": [*documents, talk.rules(sources)[0]], "History": [effects_in_doubt(sources)]}
            page = fit(sections, budget, count, omissions_under="Constraints", heading=heading)
            transaction.conflict_if_erased()
            transaction.attach(QUOTED, page.stored_text)
            transaction.commit(SUB_AGENT, "gave a sub-agent its page", Quoting(quotes=sorted(sources.quotes)))
            return page.text

    return retried(attempt)


def _checked_budget(budget: object) -> int:
    if type(budget) is not int or budget < 1:
        raise BadInput(f"The budget is {budget!r}.", hint="Give a number of tokens, such as 2000.")
    return min(budget, _LARGEST_BUDGET)


def _document(name: str, text: str, rank: Rank) -> Block:
    path = posixpath.normpath(posixpath.join(config.FOLDER, name))
    return Block(name, "", f"cat {shlex.quote(path)}", lines(own_words(text)), Need.REQUIRED, rank)


def _identity(document: Document) -> Block:
    """A soul is shown without its comments, and has a short form for tight budgets."""
    if not soul_text.is_soul(document.name):
        return _document(document.name, document.text, Rank.IDENTITY)
    text = soul_text.visible(document.text)
    block = _document(document.name, text, Rank.IDENTITY)
    block.short = len(own_words(soul_text.short_form(text))) or None
    return block


def _soul_words(identity: list[Document]) -> int | None:
    return next((soul_text.count_words(each.text) for each in identity if soul_text.is_soul(each.name)), None)


def _skills(sources: Sources) -> Block:
    catalog = skill_files.discover(sources.session.project)
    active = {skill.name: skill for skill in skills.active_skills(sources.session)}
    sources.quotes.update(skill.seq for skill in active.values())
    described = {name: skill.description for name, skill in active.items()}  # it works on when its folder has gone
    described |= {skill.name: skill.description for skill in catalog.offered}
    found = [
        f"- {brief(name, 100)}{' (loaded)' if name in active else ''}: {brief(about, skill_files.DESCRIPTION_LIMIT)}"
        for name, about in sorted(described.items())
    ]
    found += [f"- Skipped {brief(f'{each.path}: {each.message}', 300)}" for each in catalog.problems if each.skipped]
    heading = "Skills. To get one's instructions: coldboot skills load NAME"
    return Block("skills", heading, "coldboot skills list", lines(found), rank=Rank.SKILLS)


def _provided(provided: Mapping[str, str]) -> Block:
    found = (f"- {name}: {brief(description, 2000)}" for name, description in sorted(provided.items()))
    return Block("provided objects", "Provided by the host:", "dir() in a cell", lines(found), rank=Rank.PROVIDED)


def _unprotected_tools(sources: Sources) -> Block:
    records = sources.store.tagged(UNPROTECTED_TOOLS, _LISTED, sources.most_lines)
    by_agent = {each.key: each.value for each in records if each.value}
    found = (f"- {agent}: {brief(', '.join(tools), 1000)}" for agent, tools in sorted(by_agent.items()))
    heading = "Unprotected tools. Nothing stops a repeat of a call that an earlier run made:"
    return Block("unprotected tools", heading, "coldboot log --kind plugin.tools", lines(found), rank=Rank.SKILLS)


def record_unprotected_tools(session: Session, agent: str, tools: list[str]) -> None:
    """Keep the names of a plugged-in agent's tools that are not effects, so that every boot can warn of them."""
    with session.begin() as transaction:
        known = transaction.peek(UNPROTECTED_TOOLS, agent)
        if tools != (known.value if known else []):
            transaction.put(UNPROTECTED_TOOLS, agent, tools, tag=_LISTED if tools else "none", mode=Mode.BLIND)
            transaction.commit(TOOLS_LISTED, f"listed the unprotected tools of {agent}")
