"""A command's words, told apart as options and operands."""

from collections.abc import Sequence
from itertools import pairwise

_LONGEST_BUNDLE = 40
_MOST_PYTHON_OPTIONS = 10
_MODULES = (["coldboot"], ["coldboot.__main__"])
_GREP = "-e -f -m -A -B -C -d -D --regexp --file --include --exclude --exclude-dir"
_COPY = "-t -S --target-directory --suffix"
# The options that take a value, where it matters that the value is neither a flag nor an operand.
# After one that is marked with ?, the value may be left out, and so has to be attached.
_VALUED = {
    "git": "-C -c --git-dir --work-tree --namespace --config-env",
    "git commit": "-m -F -C -c -t -u? -S? --message --file --author --date --trailer --fixup --squash",
    "git tag": "-m -F -u --message --file",
    "git merge": "-m -F -s -X --message",
    "git stash": "-m --message",
    "git log": "-n -S -G --grep --author",
    "git grep": _GREP,
    "git push": "-o --push-option",
    "git clean": "-e --exclude",
    "git checkout": "-b -B --orphan",
    "git restore": "-s --source",
    "coldboot": "-C --branch --actor --run --tenant",
    "grep": _GREP,
    "rg": "-e -f -g -t -T -m -r -A -B -C --regexp --glob",
    "sed": "-e -f -l --expression --file",
    "perl": "-e -E -I -M",
    "cp": _COPY,
    "mv": _COPY,
    "ln": _COPY,
    "install": _COPY + " -m -o -g",
    "rsync": "-e -f --exclude --include --filter",
    "scp": "-P -i -F -o -J -l",
    "touch": "-d -r -t --date --reference",
    "truncate": "-s -r --size --reference",
    "mkdir": "-m --mode",
    "sort": "-o -k -t -S -T --output",
    "patch": "-i -p -o -d --input --output",
    "curl": "-o -d -H -X -u -A -e -F -T -w -b -c -m --output --data --header",
    "wget": "-O -o -P --output-document",
}
# In these, -name is one option and not four.
_UNBUNDLED = {"find", "go", "java", "javac", "gcc", "g++", "clang", "terraform", "tofu", "ffmpeg", "openssl"}


class Arguments:
    """The words after a program's name. `valued` lists its options that take a value.

    `options` has a pair for each flag of a bundle, with its value or None, and `--` counts as an option.
    With `leading`, options end at the first operand, as they do for a program that runs another.
    """

    def __init__(self, words: Sequence[str], valued: str = "", *, leading: bool = False, bundles: bool = True) -> None:
        self.options: list[tuple[str, str | None]] = []
        self.operands: list[str] = []
        self._valued = valued.split()
        self._rest = rest = iter(words)
        for word in rest:
            if word == "--":
                self.options.append((word, None))
                break
            if word == "-" or not word.startswith("-"):
                self.operands.append(word)
                if leading:
                    break
            elif bundles and not word.startswith("--") and not word[1:].isdigit():  # `kill -19` has no -9
                self._bundle(word)
            else:
                name, equals, value = word.partition("=")
                self.options.append((name, value if equals else next(rest, None) if name in self._valued else None))
        self.operands += rest

    def _bundle(self, word: str) -> None:
        for place, letter in enumerate(word[1:_LONGEST_BUNDLE], 2):
            if not letter.isalnum():
                return
            if f"-{letter}" in self._valued:
                self.options.append((f"-{letter}", word[place:] or next(self._rest, None)))
                return
            if f"-{letter}?" in self._valued:
                self.options.append((f"-{letter}", word[place:] or None))
                return
            self.options.append((f"-{letter}", None))

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names and value is not None]


class Shape:
    """A command without what does not matter: the program's folder, and the order and bundling of flags."""

    def __init__(self, words: Sequence[str]) -> None:
        given = arguments(words)
        self.program = program(words)
        self.flags = {name for name, _ in given.options}
        self.values = {(name, value) for name, value in given.options if value is not None}
        self.operands = [operand.removeprefix("./") or operand for operand in given.operands]
        # `--env prod` is `--env=prod` if the option takes a value, which is not known of most programs.
        self.neighbours = {pair for pair in pairwise(words) if pair[0] in self.flags}

    def covers(self, command: "Shape") -> bool:
        """Whether the command has this program, all of these flags, and these operands in this order."""
        if self.program != command.program or not self.flags <= command.flags:
            return False
        if not all(pair in command.values or pair in command.neighbours for pair in self.values):
            return False
        if self.program == "git" and self.operands and self.operands[:1] != command.operands[:1]:
            return False  # `git stash push` is no `git push`
        joined = {value for _, value in self.neighbours & command.values}
        rest = iter(command.operands)
        return all(operand in joined or operand in rest for operand in self.operands)


def program(words: Sequence[str]) -> str:
    name = words[0].rpartition("/")[2] if words else ""
    return name.rpartition("\\")[2].lower()[:-4] if name[-4:].lower() in (".exe", ".cmd") else name


def git_options(words: Sequence[str]) -> Arguments:
    """Those before the subcommand, which is then the first operand."""
    return Arguments(words[1:], _VALUED["git"], leading=True)


def arguments(words: Sequence[str]) -> Arguments:
    name = program(words)
    if name != "git":
        return Arguments(words[1:], _VALUED.get(name, ""), bundles=name not in _UNBUNDLED)
    before = git_options(words)
    subcommand = before.operands[:1]
    after = Arguments(before.operands[1:], _VALUED.get(" ".join([name, *subcommand]), ""))
    after.operands[:0] = subcommand
    after.options += [(f"git {option}", value) for option, value in before.options]  # `git -C` is not `git commit -C`
    return after


def coldboot_words(words: Sequence[str]) -> list[str] | None:
    """If these words start coldboot, by its script or with `python -m`, the same as a plain `coldboot …`."""
    if program(words) == "coldboot":
        return ["coldboot", *words[1:]]
    if program(words).rstrip("0123456789.t") in ("python", "pypy", "py"):
        for end in range(2, min(len(words), _MOST_PYTHON_OPTIONS) + 1):  # what follows the module is its own
            if Arguments(words[1:end], "-c -m -W -X", leading=True).values("-m") in _MODULES:
                return ["coldboot", *words[end:]]
    return None
