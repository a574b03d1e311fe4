"""Changes that an agent has proposed to a file which is for people, such as the config or the soul."""

import os
import tomllib
from pathlib import Path

from coldboot.base import config, disk, secrets, text
from coldboot.base.errors import BadInput, Conflict, Refused
from coldboot.base.system import ospath
from coldboot.guards.definitions import MAX_TEXT, editing_config
from coldboot.memory.proposals import ACCEPTED, REJECTED, WAITING, Proposal, ProposalFacts, Subject
from coldboot.store.kinds import Kind
from coldboot.store.model import Space
from coldboot.store.session import Session
from coldboot.store.transaction import retried

CHANGES = Subject(Space("proposal.file", history=True), "coldboot review", "Edit the file by hand instead.")
MOST_WAITING = 20

PROPOSE = Kind(
    "settings.propose",
    ProposalFacts,
    "A change was proposed to a file that is for people.",
    work="looking",
    noun="change proposed to the settings",
)
ACCEPT = Kind("settings.accept", ProposalFacts, "A person accepted a change to a file that is for people.")
REJECT = Kind("settings.reject", ProposalFacts, "A person rejected a change to a file that is for people.")


def propose(session: Session, given: str, content: str, reason: str, *, before: str | None = None) -> Proposal:
    """Ask a person to give a file this content. `before` is what it is compared with, if not the file as it is."""
    name = _checked_name(session.project, given)
    _check_content(name, content)
    if not isinstance(reason, str) or not 0 < len(reason.strip()) <= MAX_TEXT:
        raise BadInput("A proposal needs a reason.", hint="Say in a sentence or two why the file should change.")
    before = _present(session.project, name) if before is None else before
    if content == before:
        raise BadInput(f"{name} says that already.", hint="Give the whole file as it should be.")
    change, store = {"path": name, "before": before}, session.store

    def attempt() -> str:
        with session.begin() as transaction:
            transaction.conflict_if_appended(PROPOSE)
            waiting = CHANGES.with_status(store, WAITING)
            for earlier in (*waiting, *CHANGES.with_status(store, REJECTED, 100)):
                if (earlier.text, earlier.change) == (content, change):
                    if earlier.status == REJECTED:
                        raise Refused(
                            f"A person rejected this in entry {earlier.seq}.", hint="Leave the file as it is."
                        )
                    return earlier.id
            if len(waiting) >= MOST_WAITING:
                raise Refused(f"{MOST_WAITING} changes wait already.", hint="Ask the user to run `coldboot review`.")
            CHANGES.put(transaction, id := "s" + os.urandom(4).hex(), content, secrets.redact(reason).text, change)
            transaction.commit(PROPOSE, f"proposed {id} for {name}", ProposalFacts(proposal=id))
            return id

    found = CHANGES.find(store, retried(attempt))
    assert found is not None
    return found


def instead_of_editing(session: Session, content: bytes, reason: str) -> Refused:
    """Turn an agent's edit of the config into a proposal, and return the error that says so."""
    made = propose(session, config.NAME, text.decode(content, config.NAME), reason)
    return Refused(
        f"That is for a person to decide, and this call comes from {session.agent()}. It is proposed as {made.id}.",
        hint=f"Tell the user why, and that `coldboot review accept {made.id}` puts it in force.",
    )


def accept(session: Session, id: str) -> Proposal:
    """The file is written first, so accepting again finishes what a kill cut short."""
    with editing_config(session.project), session.begin() as transaction:
        proposal = CHANGES.undecided(transaction, id, ACCEPTED)
        if proposal.status == WAITING:
            name = _checked_name(session.project, proposal.change["path"])
            content = _merged(proposal, _present(session.project, name))
            _check_content(name, content)
            disk.replace(config.locate(session.project, f"../{name}"), content.encode())
            CHANGES.decide(transaction, proposal, ACCEPTED)
            transaction.commit(ACCEPT, f"accepted {id} for {name}", ProposalFacts(proposal=id))
        return proposal


def reject(session: Session, id: str) -> Proposal:
    with session.begin() as transaction:
        if (proposal := CHANGES.undecided(transaction, id, REJECTED)).status == WAITING:
            CHANGES.decide(transaction, proposal, REJECTED)
            transaction.commit(REJECT, f"rejected {id} for {proposal.change['path']}", ProposalFacts(proposal=id))
        return proposal


def _merged(proposal: Proposal, now: str) -> str:
    before = proposal.change["before"]
    if now in (before, proposal.text):
        return proposal.text
    if proposal.text.startswith(before):  # an addition at the end suits any version
        addition = proposal.text.removeprefix(before)
        return now if addition in now else now.removesuffix("\n") + "\n" + addition
    raise Conflict(
        f"{proposal.change['path']} has changed since {proposal.id} was proposed, so nothing was written.",
        hint=f"Make the change by hand, and then run `coldboot review reject {proposal.id}`.",
    )


def _present(project: Path, name: str) -> str:
    return config.document(project, f"../{name}").text if config.is_present(project, f"../{name}") else ""


def _checked_name(project: Path, given: str) -> str:
    names = config.for_people(project)
    if (name := ospath.relpath(project / given, project)) not in names:
        raise BadInput(
            f"{text.one_line(given)} is not one that needs a proposal.", hint=f"Those are {text.some(names)}."
        )
    return name


def _check_content(name: str, content: object) -> None:
    if not isinstance(content, str) or len(content) > config.MAX_FILE_BYTES or text.storable(content) != content:
        raise BadInput(f"What is proposed for {name} is not text of up to 1 MiB.", hint="Give the whole file as text.")
    if kinds := secrets.redact(content).kinds:
        raise BadInput(f"What is proposed for {name} holds a secret ({', '.join(kinds)}).", hint="Leave that out.")
    if name == config.NAME:
        try:
            config.checked(tomllib.loads(content))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise BadInput(f"With that, {name} would not be valid TOML: {error}.", hint="Fix it first.") from None
