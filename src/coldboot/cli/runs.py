"""boot and handoff."""

import click

from coldboot.cli.common import Settings, command, note, read_text

_LONGEST_TEXT = 1 << 20


def _given(text: str | None) -> str | None:
    return read_text("-", _LONGEST_TEXT) if text == "-" else text


@command("boot")
@click.argument("job", required=False)
@click.option("--budget", type=int, metavar="TOKENS", help="The most that the page may take. [default: 2000]")
def boot(settings: Settings, job: str | None, budget: int | None) -> None:
    """Open a run and print its first page.

    The page has identity, constraints, history, then the job. With --run, it is that run's page again.

    \b
    coldboot boot 'Finish the sales report'
    """
    page = settings.open(create=True).boot(_given(job), budget=budget)
    settings.show(page, page.text.removesuffix("\n"))
    if not settings.json and settings.run is None:
        note(f"To work in this run: export COLDBOOT_RUN={page.run}")


@command("handoff")
@click.argument("text", required=False)
def handoff(settings: Settings, text: str | None) -> None:
    """Close the run with a note for the next one.

    Without TEXT, the note is written from the journal. Without --run, it closes the last run that you left idle.

    \b
    coldboot handoff 'Cleaned the data. The chart is still to do.'
    """
    done = settings.open(create=True).handoff(_given(text))
    closed = f"Closed run {done.run}" if done.run else "Handed off"
    settings.show(done, [f"{closed} in entry {done.seq}.", f"The journal shows: {done.witnessed}"])
