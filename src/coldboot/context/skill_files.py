"""Skills on disk, in the Agent Skills format: where they are kept, and what each SKILL.md says.

A skill is left out only if it cannot be used, and then it is named. No link leads the reader out of the project.
"""

import os
import re
import textwrap
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from coldboot import clients
from coldboot.base import config, markdown, text
from coldboot.base.errors import BadInput
from coldboot.base.system import ospath
from coldboot.base.text import one_line

# What the format allows, and the most that is kept of a skill that goes past it.
_NAME_LIMIT, LONGEST_NAME = 64, 200
DESCRIPTION_LIMIT, LONGEST_DESCRIPTION = 1024, 4096
_NAME = re.compile(r"[^\W_]++(?:-[^\W_]++)*+")
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
MAX_CHARACTERS = 64_000  # with the next two: limits on front matter
MAX_NESTING = 20
MAX_ALIASES = 50
_TEXT_FIELDS = ("name", "description")
_KEY = re.compile(r"^([\w-]++)[^\S\n]*+:(?!//)", re.MULTILINE)
_CUT_BY_COMMENT = re.compile(r"[^\"'|>#].*?\s#\S")
INSTRUCTIONS = "SKILL.md"
CODE = "injection.py"
MAX_DEPTH = 5  # of folders
MAX_FOLDERS = 2000
MAX_RESOURCES = 1000
_NEVER_ENTERED = {".git", "node_modules", "__pycache__", ".venv", "__MACOSX"}


@dataclass(frozen=True)
class Skill:
    name: str
    description: str  # on one line
    folder: str
    license: str | None
    compatibility: str | None
    allowed_tools: str | None
    metadata: dict[str, str]
    for_model: bool = True  # if not, only a person may ask for it


@dataclass(frozen=True)
class Problem:
    path: str
    message: str  # a sentence that names the path
    hint: str
    skipped: bool  # if not, the skill is in the catalog all the same


@dataclass(frozen=True)
class Catalog:
    skills: list[Skill]  # in order of name
    problems: list[Problem]

    @property
    def offered(self) -> list[Skill]:
        """Those that a model may be told of."""
        return [skill for skill in self.skills if skill.for_model]


@dataclass(frozen=True)
class SkillPath:
    """A file or folder, by the path that is shown and stored: relative to the project, or starting with ~."""

    project: Path
    shown: str

    def __truediv__(self, name: str) -> "SkillPath":
        return SkillPath(self.project, f"{self.shown}/{name}")

    @property
    def name(self) -> str:
        return self.shown.rpartition("/")[2]

    @property
    def path(self) -> Path:
        return self.project / ospath.expanduser(self.shown)

    def target(self) -> Path:
        """Where it leads. The user's own links may lead anywhere, but a project's came with a clone."""
        if not self.path.is_relative_to(self.project):
            return Path(ospath.realpath(self.path))
        try:
            return config.locate(self.project, str(self.path))
        except BadInput:
            raise self.fault(
                "is a link that does not lead to the project's own files",
                "Keep a copy in the project, or put the link in ~/.agents/skills.",
            ) from None

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.target()))
        except OSError as error:
            raise self._unreadable(error) from None

    def read(self) -> bytes:
        target = self.target()
        try:
            if not target.is_file():  # a pipe would never end
                raise self.fault("is not a file", "Put the file itself there.")
            with target.open("rb") as file:
                content = file.read(config.MAX_FILE_BYTES + 1)
        except OSError as error:
            raise self._unreadable(error) from None
        if len(content) > config.MAX_FILE_BYTES:
            raise self.fault(f"is over {config.MAX_FILE_BYTES >> 20} MiB", "Move most of it to files beside it.")
        return content

    def fault(self, what: str, hint: str) -> BadInput:
        return BadInput(f"{one_line(self.shown.encode(errors='replace').decode(), 300)} {what}.", hint=hint)

    def _unreadable(self, error: OSError) -> BadInput:
        return self.fault(f"cannot be read: {error.strerror}", "Check that it exists, and its permissions.")


@dataclass(frozen=True)
class FoundSkill:
    """A usable skill, with what was read from its SKILL.md."""

    skill: Skill
    file: SkillPath
    content: bytes
    body: str
    warnings: list[BadInput]


def discover(project: Path) -> Catalog:
    """The names and descriptions of all skills. The first of a name wins, and the project's come first."""
    problems: list[Problem] = []
    return Catalog(sorted((each.skill for each in search(project, problems)), key=lambda skill: skill.name), problems)


def search(project: Path, problems: list[Problem]) -> Iterator[FoundSkill]:
    """Each usable skill, in order of precedence. What is wrong on the way is added to `problems`."""
    seen: set[Path] = set()
    winners: dict[str, str] = {}
    for root in _roots(project.resolve()):
        for folder, file in _scan(root, seen):
            try:
                if isinstance(file, BadInput):
                    raise file
                found = _read(folder, folder / file)
                if winner := winners.get(found.skill.name):
                    raise folder.fault(f"is shadowed by {winner}, which has the same name", "Rename one to use both.")
            except BadInput as error:
                problems.append(Problem(folder.shown, str(error), error.hint, skipped=True))
                continue
            problems += [Problem(folder.shown, str(each), each.hint, skipped=False) for each in found.warnings]
            winners[found.skill.name] = folder.shown
            yield found


def _roots(project: Path) -> list[SkillPath]:
    """The folders of skills that exist, in order of precedence: the project's before the user's."""
    owners = (".coldboot", ".agents", ".github", *(client.folder for client in clients.every()))
    places = (SkillPath(project, f"{home}{owner}/skills") for home in ("", "~/") for owner in owners)
    return [place for place in places if os.path.lexists(place.path)]


def _scan(root: SkillPath, seen: set[Path]) -> Iterator[tuple[SkillPath, str | BadInput]]:
    """Each skill's folder with the name of its SKILL.md, and each folder that cannot be searched with the reason."""
    pending, budget = deque([(root, 0)]), MAX_FOLDERS
    while pending and budget:
        folder, depth = pending.popleft()
        budget -= 1
        try:
            if (target := folder.target()) in seen:  # clients' folders are often links to one another
                continue
            seen.add(target)
            names = folder.names()
        except BadInput as error:
            yield folder, error
            continue
        file = _instructions_among(names)
        if file and depth:
            yield folder, file
            continue
        if file:
            yield folder, (folder / file).fault("has no folder of its own", f"Move it to {folder.shown}/NAME/.")
        # A broken link counts as a folder, so that it is reported.
        inner = (name for name in names if os.path.isdir(target / name) or not os.path.exists(target / name))
        children = [folder / name for name in inner if name not in _NEVER_ENTERED]
        if depth < MAX_DEPTH:
            pending += [(child, depth + 1) for child in children]
        elif children:
            yield folder, folder.fault(f"was searched no further, being {MAX_DEPTH} deep", "Move its skills up.")
    if pending:
        yield root, root.fault(f"was searched only to its first {MAX_FOLDERS:,} folders", "Keep only skills in it.")


def _instructions_among(names: list[str]) -> str | None:
    """The name of the SKILL.md. Case is ignored, since a skill written on a Mac works there either way."""
    return next((name for name in names if name.casefold() == INSTRUCTIONS.casefold()), None)


def _read(folder: SkillPath, file: SkillPath) -> FoundSkill:
    if not folder.shown.isprintable():
        raise folder.fault("has a name that cannot be printed", "Rename the folder.")
    content = file.read()
    source, body = _split(text.decode(content, file.shown), file)
    fields, misread = _fields(source, file)
    name, description = (_line(fields.get(key)) for key in ("name", "description"))
    if not description:
        raise file.fault("has no description", "Add a description: that says what the skill does and when to use it.")
    warnings = list(_warnings(folder, file, name, description, misread))
    metadata = fields.get("metadata")
    skill = Skill(
        name=name if _is_usable(name) else folder.name,
        description=one_line(description, LONGEST_DESCRIPTION),
        folder=folder.shown,
        license=_line(fields.get("license")) or None,
        compatibility=_line(fields.get("compatibility")) or None,
        allowed_tools=_line(fields.get("allowed-tools")) or None,
        metadata={_line(key): _line(value) for key, value in metadata.items() if not isinstance(value, dict)}
        if isinstance(metadata, dict)
        else {},
        for_model=_is_for_model(folder, fields),
    )
    return FoundSkill(skill, file, content, body, warnings)


def _split(content: str, file: SkillPath) -> tuple[str, str]:
    """The YAML at the top of a SKILL.md, and the instructions below it."""
    front = markdown.front_matter(content, opening="-{3,}+", closing=r"-{3,}+|\.\.\.")
    if front is None:
        raise file.fault("has no front matter", "Start it with a name: and a description: between two lines of ---.")
    if not front.is_closed:
        raise file.fault("has front matter that never ends", "Put a line of --- after the description.")
    if len(front.source) > MAX_CHARACTERS:
        raise file.fault(f"has over {MAX_CHARACTERS:,} characters of front matter", "Move the rest below the ---.")
    return textwrap.dedent(front.source), front.body.strip("\n").rstrip()


def _fields(source: str, file: SkillPath) -> tuple[dict[str, Any], list[str]]:
    """The fields as their author meant them, and the names of those that had to be taken as written.

    If the whole is not valid YAML, each field is tried alone: an unquoted colon in one must not cost the skill.
    """
    whole, misread = _mapping(source, file), []
    fields = whole or {}
    keys = list(_KEY.finditer(source))
    for key, end in zip(keys, [*(each.start() for each in keys[1:]), len(source)], strict=False):
        name, written = key[1].lower(), source[key.end() : end].strip()
        if whole is None:
            fields[name] = (_mapping(f"{name}: {source[key.end() : end]}", file) or {}).get(name)
        value = fields.get(name, "")
        is_cut = name == "description" and _CUT_BY_COMMENT.match(written)  # as in "Fixes issue #12"
        if value is None or is_cut or (name in _TEXT_FIELDS and not isinstance(value, str)):
            fields[name] = _as_written(written)
            misread.append(one_line(name, 40))
    return fields, misread


def _as_written(written: str) -> str:
    if len(written) > 1 and written[0] == written[-1] and written[0] in "\"'":
        return written[1:-1]
    lines = [line for line in written.split("\n") if not line.startswith("#")]
    return re.sub(r"\A[|>][+-]?\s", "", "\n".join(lines))


def _mapping(source: str, file: SkillPath) -> dict[str, Any] | None:
    """A YAML mapping, or None. Every scalar is text, whatever its tag, so `007` and `1.10` stay as written."""
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    depth = aliases = 0
    try:
        for event in yaml.parse(source, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > MAX_NESTING or aliases > MAX_ALIASES:
                limits = f"over {MAX_NESTING} levels or {MAX_ALIASES} aliases"
                raise file.fault(f"has front matter with {limits}", "Keep it to a few plain fields.")
        loaded = yaml.load(source, loader)
    except BadInput:
        raise
    except (yaml.YAMLError, ValueError, OverflowError):  # the last two are for an escape that is no character
        return None
    return {key.lower(): value for key, value in loaded.items()} if isinstance(loaded, dict) else None


def _is_for_model(folder: SkillPath, fields: dict[str, Any]) -> bool:
    """False if the skill is marked as one that only a person may ask for, in the way of any coding client."""
    marks = [client.manual_skill_field for client in clients.every() if client.manual_skill_field]
    if any(_line(fields.get(name)).lower() in _YES for name in marks):
        return False
    settings = [client.manual_skill_setting for client in clients.every() if client.manual_skill_setting]
    return not any(_setting(folder / file, keys).lower() in _NO for file, *keys in settings)


def _setting(file: SkillPath, keys: list[str]) -> str:
    """A value in a YAML file, or nothing."""
    if not os.path.lexists(file.path):
        return ""
    value: object = _mapping(text.decode(file.read(), file.shown), file)
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return _line(value)


def _line(value: object) -> str:
    """Text, or a list of texts, on one line: a description must not be able to add headings to the boot text."""
    words = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
    return text.inert(" ".join(" ".join(words).split())).encode(errors="replace").decode()


def _is_usable(name: str) -> bool:
    return 0 < len(name) <= LONGEST_NAME and name.isprintable()


def _warnings(
    folder: SkillPath, file: SkillPath, name: str, description: str, misread: list[str]
) -> Iterator[BadInput]:
    if misread:
        what = f"has a {one_line(' and '.join(misread))} that YAML would not read as written"
        yield file.fault(what, "It was taken as plain text. Put it in quotes, for the sake of other clients.")
    if not _is_usable(name):
        yield file.fault("has no usable name, so it goes by its folder's", f"Add the line `name: {folder.name}`.")
    elif len(name) > _NAME_LIMIT or name != name.lower() or not _NAME.fullmatch(name):
        rule = f"Use up to {_NAME_LIMIT} lowercase letters and digits, with single hyphens between words."
        yield file.fault(f"has the name {name!r}, which the format does not allow", rule)
    elif name != folder.name:
        yield file.fault(f"has the name {name!r}, which is not its folder's", "Rename one to match the other.")
    if len(description) > DESCRIPTION_LIMIT:
        cut = f", of which {LONGEST_DESCRIPTION:,} are kept" if len(description) > LONGEST_DESCRIPTION else ""
        what = f"has a description of {len(description):,} characters{cut}"
        yield file.fault(what, f"Shorten it to {DESCRIPTION_LIMIT:,}: every boot pays for it.")


def resources(folder: SkillPath) -> list[str]:
    """The names of a skill's other files, the nearest first. None of them is read."""
    names = sorted(islice(_files_in(folder), MAX_RESOURCES), key=lambda name: (name.count("/"), name))
    return [name for name in names if name != CODE and not _instructions_among([name])]


def _files_in(folder: SkillPath) -> Iterator[str]:
    top = folder.target()
    for parent, folders, files in islice(os.walk(top), MAX_FOLDERS):
        folders[:] = sorted(name for name in folders if name not in _NEVER_ENTERED and not name.startswith("."))
        for file in sorted(files):
            name = Path(parent, file).relative_to(top).as_posix()
            if name.isprintable() and not file.startswith(".") and _is_reachable(folder / name):
                yield name


def _is_reachable(place: SkillPath) -> bool:
    try:
        return os.path.isfile(place.target())
    except BadInput:
        return False
