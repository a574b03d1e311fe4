"""The patches with which OpenAI's models edit, in whichever client they run. One can touch many files."""

from coldboot.clients.events import Action, ActionKind

BEGINNING = "*** Begin Patch"
_FILE_HEADINGS = ("*** Add File:", "*** Update File:", "*** Delete File:")
_MOVE_HEADING = "*** Move to:"


def writes(patch: str, cwd: str) -> tuple[Action, ...]:
    """One for each file of a patch, with the lines that it gains."""
    files: list[tuple[list[str], list[str]]] = []
    for line in patch.split("\n"):
        heading = line.strip()
        if heading.startswith(_FILE_HEADINGS):
            files.append(([], []))
        if files and heading.startswith((*_FILE_HEADINGS, _MOVE_HEADING)):
            files[-1][0].append(heading.partition(":")[2].strip())
        elif files and line.startswith("+"):
            files[-1][1].append(line[1:])
    return tuple(Action(ActionKind.WRITE, cwd, "\n".join(added), tuple(paths)) for paths, added in files)
