"""Every command that a command line runs, through wrappers and nested shells, each with the folder it runs in."""

from collections.abc import Iterator, Mapping, Sequence

from coldboot.base.system import ospath
from coldboot.guards.shell import LONGEST_PATH, Budget
from coldboot.guards.shell.bash import MARK, Block, SimpleCommand, is_assignment, parse, unescaped
from coldboot.guards.shell.options import Arguments, coldboot_words, git_options, program

Inner = list[str] | str  # the words of a command, or source for a shell

FOUND = "/${_}"  # after a folder, it stands for the files that `find` visits there

_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash", "fish"}
_UV = (
    "-p -w -i -f -P --python --with --with-editable --with-requirements --from --project --directory --package --extra "
    "--group --no-group --only-group --env-file --index --index-url --default-index --config-file --cache-dir --color"
)
_NPM = "-p -c -w -C -F --package --call --workspace --prefix --dir --filter"
_CONDA = "-n -p --name --prefix --cwd"
# The options that take a value, and how many operands come before the command.
_WRAPPERS = {
    "sudo": ("-u -g -h -p -r -t -C -D -R -T -U --user --group --host --prompt --role --type --chdir --chroot", 0),
    "doas": ("-u -C", 0),
    "env": ("-u -C -S -a -P --unset --chdir --split-string --argv0", 0),
    "time": ("-f -o --format --output", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n --class --classdata", 0),
    "timeout": ("-k -s --kill-after --signal", 1),
    "xargs": ("-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars", 0),
    "stdbuf": ("-i -o -e --input --output --error", 0),
    "flock": ("-w -E --timeout --wait --conflict-exit-code", 1),
    "taskset": ("", 1),
    "strace": ("-e -o -p -s", 0),
    "watch": ("-n --interval", 0),
    "exec": ("-a", 0),
    **dict.fromkeys(["command", "builtin", "nohup", "setsid", "busybox", "caffeinate", "unbuffer"], ("", 0)),
    **dict.fromkeys(["uv run", "uv tool run", "uvx"], (_UV, 0)),
    **dict.fromkeys(["npx", "bunx", "npm exec", "pnpm exec", "pnpm dlx", "yarn exec", "yarn dlx"], (_NPM, 0)),
    **dict.fromkeys(["conda run", "mamba run", "micromamba run"], (_CONDA, 0)),
    **dict.fromkeys(["poetry run", "pdm run", "pipenv run", "hatch run", "bundle exec"], ("-C -p --directory", 0)),
    "pipx run": ("--spec --python", 0),
}
_WRAPPING_PROGRAMS = {wrapper.partition(" ")[0] for wrapper in _WRAPPERS}
_MOVES = {"env": ("-C", "--chdir"), "sudo": ("-D", "--chdir"), "uv": ("--directory",)}
_ONLY_ASKS = {"command": ("-v", "-V"), "sudo": ("-l", "--list")}
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_MOST_OWN_WORDS = 12
_MOST_FED = 100
_DECLARING = ("export", "local", "declare", "readonly", "typeset")


class Call:
    """One command that is run. A variable whose value is not known stands in its words as `${name}`."""

    def __init__(
        self, words: list[str], outputs: list[str], cwd: str | None, stdin: str | None, *, wraps: bool
    ) -> None:
        self.words = words
        self.outputs = outputs
        self.cwd = cwd  # None if it is not known
        self.stdin = stdin  # what it reads, where the command line spells that out
        self.wraps = wraps  # whether all that it does is run other calls


def located(cwd: str | None, path: str) -> str | None:
    """An absolute path with its `..` still in it, or None if that cannot be known."""
    if (path := ospath.typed(path)) == "~" or path.startswith("~/"):
        path = ospath.expanduser("~") + path[1:]
    if not path or path.startswith("${") or (cwd is None and not ospath.isabs(path)):
        return None
    path = ospath.join(cwd or "", path)
    return path if len(path) <= LONGEST_PATH else None


def moved(cwd: str | None, folders: Sequence[str]) -> str | None:
    for folder in folders:
        cwd = ospath.normpath(path) if (path := located(cwd, folder)) else None
    return cwd


def git_folder(call: Call) -> str | None:
    """Where a git command works, after its -C options."""
    return moved(call.cwd, git_options(call.words).values("-C"))


def _powershell_script(words: list[str]) -> str:
    if program(words) not in ("pwsh", "powershell"):
        return ""
    start = next((at for at, word in enumerate(words, 1) if word.lower() in ("-c", "-command")), len(words))
    return " ".join(words[start:])


def _cmd_line(words: list[str]) -> str:
    """Git Bash needs the switch written as //c."""
    if program(words) != "cmd":
        return ""
    start = next((at for at, word in enumerate(words, 1) if word.lower().lstrip("/") in ("c", "k")), len(words))
    line = words[start:]
    return " ".join(f'"{word}"' if " " in word and len(line) > 1 else word for word in line)


class Script:
    """A command line. `calls` are in its order, a wrapper before what it wraps, and `problems` are faults of syntax.

    Raises:
        TooComplex: it is too long or too deeply nested.
    """

    def __init__(
        self,
        source: str,
        cwd: str,
        *,
        wrappers: Sequence[Sequence[str]] = (),
        variables: Mapping[str, str] = {},
        is_powershell: bool = False,
    ) -> None:
        self.calls: list[Call] = []
        self.problems: list[str] = []
        self._budget = Budget()
        self._wrappers = wrappers
        self._variables = {**dict.fromkeys(["HOME", "USERPROFILE"], ospath.expanduser("~")), **variables}
        self._cwd: str | None = cwd
        self._previous: str | None = None  # where `cd -` leads
        self._left: list[str | None] = []  # the folders that pushd has left
        self._is_powershell = is_powershell
        (self._read_powershell if is_powershell else self._read)(source.replace(MARK, ""))

    def _read_powershell(self, source: str) -> None:
        from coldboot.guards.shell import powershell

        self._walk(powershell.parse(source, self._budget, self.problems))

    def _read(self, source: str) -> None:
        self._walk(parse(source, self._budget, self.problems))

    def _walk(self, block: Block) -> None:
        for each in block:
            if isinstance(each, SimpleCommand):
                self._command(each)
            else:
                folders = self._cwd, self._previous
                with self._budget:
                    self._walk(each)
                self._cwd, self._previous = folders

    def _command(self, command: SimpleCommand) -> None:
        words = list(map(self._filled, command.words))
        if words and command.words[0].startswith(MARK) and not ospath.isabs(words[0]):  # as in `$GIT push`
            words[:1] = words[0].split()
        if not words or words[0] in _DECLARING:
            for assignment in filter(is_assignment, [*map(self._filled, command.assignments), *words]):
                name, _, value = assignment.partition("=")
                self._variables[name] = value if len(value) <= LONGEST_PATH else "${_}"
        self._call(words, list(map(self._filled, command.outputs)), self._stdin(command))

    def _filled(self, word: str) -> str:
        if MARK not in word:
            return word
        pieces = word.split(MARK)
        for place in range(1, len(pieces), 2):
            value = self._cwd if pieces[place] == "PWD" else self._variables.get(pieces[place])
            pieces[place] = f"${{{pieces[place]}}}" if value is None else value
            self._budget.spend(characters=len(pieces[place]))
        return "".join(pieces)

    def _stdin(self, command: SimpleCommand) -> str | None:
        """What it reads, where that is written in the command line."""
        source = command.piped_from
        if command.stdin is not None or source is None:
            return command.stdin and self._filled(command.stdin)
        if program(source.words) == "find" and program(command.words) == "xargs":
            return " ".join(find_roots(list(map(self._filled, source.words))))
        if program(source.words) in ("echo", "printf"):
            printed = Arguments(source.words[1:], leading=True).operands
            is_format = program(source.words) == "printf"
            text = self._filled(("\n" if is_format else " ").join(printed))
            self._budget.spend(text.count("\\"))
            return unescaped(text)
        return source.stdin and self._filled(source.stdin) if program(source.words) == "cat" else None

    def _call(self, words: list[str], outputs: list[str], stdin: str | None) -> None:
        inners, folders = _unwrap(words, stdin, self._wrappers)
        script, line = _powershell_script(words), _cmd_line(words)
        self.calls.append(Call(words, outputs, self._cwd, stdin, wraps=bool(inners or script or line)))
        if script:
            with self._budget:
                self._read_powershell(script)
        if line:
            from coldboot.guards.shell import cmd

            self._walk([cmd.parse(line, self._budget)])
        if program(words) in ("cd", "pushd", "popd"):
            self._change_folder(words)
        cwd = self._cwd
        for inner in inners:
            self._cwd = moved(cwd, folders)
            with self._budget:
                if isinstance(inner, str) and self._is_powershell and program(words) == "eval":
                    self._read_powershell(inner)
                elif isinstance(inner, str):
                    self._read(inner)
                else:
                    self._budget.spend(1 + len(inner) // 4)
                    self._call(inner, [], stdin)
        if program(words) not in ("eval", "builtin", "command", "time"):  # those run in this very shell
            self._cwd = cwd

    def _change_folder(self, words: list[str]) -> None:
        name, cwd = program(words), self._cwd
        target = next(iter(Arguments(words[1:]).operands), "~")
        if name == "popd":
            self._cwd = self._left.pop() if self._left else cwd
        else:
            if name == "pushd":
                self._left.append(cwd)
            self._cwd = self._previous if target == "-" else moved(cwd, [target])
        self._previous = cwd


# Programs that run another command


def _unwrap(words: list[str], stdin: str | None, own: Sequence[Sequence[str]]) -> tuple[list[Inner], list[str]]:
    """What these words run in turn, and the folders that they move to first. `own` are the project's wrappers."""
    name = program(words)
    if name in _SHELLS:
        return _shell(words, stdin), []
    if name == "eval":
        return [" ".join(words[2:] if words[1:2] == ["--"] else words[1:])], []
    if name == "trap":
        return [*Arguments(words[1:], leading=True).operands[:-1][:1]], []
    if name == "su":
        return [*Arguments(words[1:], "-c --command").values("-c", "--command")], []
    if name in ("source", "."):
        return [stdin or ""] if words[1:2] == ["/dev/stdin"] else [words[1:]], []
    if name == "find":
        return list(_found(words)), []
    if (plain := coldboot_words(words)) and "--" in plain and "once" in plain[: plain.index("--")]:
        return [plain[plain.index("--") + 1 :]], []
    for wrapper in own:
        if name == program(wrapper) and words[1 : len(wrapper)] == wrapper[1:]:
            return _any_tail(words[len(wrapper) :]), []
    inners, folders = _known(name, words)
    return [_fed(words, inner, stdin) for inner in inners] if name == "xargs" and stdin else inners, folders


def _fed(xargs: list[str], inner: Inner, stdin: str) -> Inner:
    given = Arguments(xargs[1:], _WRAPPERS["xargs"][0], leading=True)
    slot, fed = next(iter(given.values("-I")), "{}" if given.has("-i") else None), stdin.split()[:_MOST_FED]
    if slot is None:
        return [*inner, *fed]
    return [each for word in inner for each in (fed if word == slot else [word])]


def _shell(words: list[str], stdin: str | None) -> list[Inner]:
    options = ["-" + word[1:] if word.startswith("+") else word for word in words[1:]]
    given = Arguments(options, "-o -O --rcfile --init-file", leading=True)
    if given.has("-n"):  # it only checks the syntax
        return []
    if given.has("-c"):
        return [*given.operands[:1]]
    if given.has("-s") or given.operands[:1] in ([], ["-"], ["/dev/stdin"]):
        return [stdin] if stdin else []
    return [given.operands]


def find_roots(words: list[str]) -> list[str]:
    """A stand-in for the files that `find` visits under each starting point."""
    roots, start = [], 2 if words[1:2] in (["-L"], ["-H"], ["-P"]) else 1
    for word in words[start:_MOST_OWN_WORDS]:
        if word.startswith(("-", "(", "!")):
            break
        roots.append(word)
    return [root.rstrip("/") + FOUND for root in roots or ["."]]


def _found(words: list[str]) -> Iterator[Inner]:
    rest, roots = iter(words), find_roots(words)
    for action in rest:
        if action in _FIND_ACTIONS:
            inner: list[str] = []
            for word in rest:
                if word in (";", "+"):
                    break
                inner += roots if word == "{}" else [word]
            yield inner


def _any_tail(words: list[str]) -> list[Inner]:
    """Nothing is known of a project's own wrapper, so its command may start after `--` or at any early operand."""
    if "--" in words[:_MOST_OWN_WORDS] and words.index("--") + 1 < len(words):
        return [words[words.index("--") + 1 :], words]
    tails: list[Inner] = []
    for place, word in enumerate(words[:_MOST_OWN_WORDS]):
        if not word.startswith("-") and not is_assignment(word):
            tails.append(word if " " in word else words[place:])
            if not place or not words[place - 1].startswith("-"):  # so it is no option's value
                break
    return tails


def _known(name: str, words: list[str]) -> tuple[list[Inner], list[str]]:
    for wrapper in _WRAPPERS if name in _WRAPPING_PROGRAMS else ():
        if wrapper.partition(" ")[0] != name:
            continue
        valued, skipped = _WRAPPERS[wrapper]
        given = Arguments(words[1:], valued, leading=True)
        for subcommand in wrapper.split()[1:]:
            if given.operands[:1] != [subcommand]:
                break
            before, given = given.options, Arguments(given.operands[1:], valued, leading=True)
            given.options += before
        else:
            return _inner(name, given, given.operands[skipped:]), given.values(*_MOVES.get(name, ()))
    return [], []


def _inner(name: str, given: Arguments, words: list[str]) -> list[Inner]:
    if given.has(*_ONLY_ASKS.get(name, ())):
        return []
    if name == "env" and (split := given.values("-S", "--split-string")):
        return [" ".join(split + words)]
    if name in ("npx", "npm") and (call := given.values("-c", "--call")):
        return [*call]
    if name == "flock" and words[:1] in (["-c"], ["--command"]):
        return [*words[1:2]]
    if name == "watch" and not given.has("-x", "--exec"):
        return [" ".join(words)]
    start = next(
        (place for place, word in enumerate(words) if word not in ("-", "--") and not is_assignment(word)), None
    )
    if start is None:
        return []
    first = words[start]
    if name in ("npx", "bunx", "uvx", "pnpm", "yarn"):
        first = first[:1] + first[1:].partition("@")[0]  # without its version
    return [[first, *words[start + 1 :]]]
