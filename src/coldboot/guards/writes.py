"""What a call does to files: those that it names, and those that it reaches through a folder.

What a script or an interpreter does is not seen.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain, islice, pairwise

from coldboot.base.system import ospath
from coldboot.guards.paths import MAX_LOOKS, Write, WrittenFiles, is_within
from coldboot.guards.shell import LONGEST_PATH
from coldboot.guards.shell.calls import FOUND, Call, find_roots, git_folder, located, moved
from coldboot.guards.shell.options import Arguments, arguments, coldboot_words, program

_REMOVING = ("rm", "rmdir", "unlink", "shred", "trash")
_WRITING = ("touch", "truncate", "tee", "sponge", "mkdir")
_MERGING = ("cp", "mv", "rsync", "scp")  # these can put a whole folder into another
_COPYING = (*_MERGING, "ln", "install")
_OUTPUT_OPTIONS = {"curl": ("-o", "--output"), "wget": ("-O", "--output-document"), "sort": ("-o", "--output")}
_DEVICES = ("/dev/null", "/dev/std", "/dev/fd/", "/dev/tty")
_READING = """
    : [ awk basename cat cd cmp column comm command cut date declare df diff dirname du echo egrep env exit export
    false fd fgrep file find grep head hexdump hostname id jq less local ls md5sum more nl od popd printenv printf
    ps pushd pwd read readlink realpath rev rg sed seq set sha1sum sha256sum sleep sort stat strings tac tail test
    tr tree true type uname uniq unset wait wc which whoami
"""
_GIT_READING = (
    "blame cat-file describe diff grep log ls-files ls-tree merge-base rev-list rev-parse shortlog show status"
)
_GIT_LISTING = ("branch", "remote", "tag", "reflog")
_LARGEST_TAR = 64 << 20  # to list one is to unpack it
_TAR = "-f -C -T -X -b --file --directory --exclude --strip-components --transform --files-from"
# Programs that copy from elsewhere, and the words that come before their source and target
_FETCHING = (
    *(["aws", "s3", "sync"], ["aws", "s3", "cp"], ["rclone", "copy"], ["rclone", "sync"]),
    *(["docker", "cp"], ["kubectl", "cp"], ["gsutil", "rsync"], ["ditto"]),
)
_FIND_TESTS = ("-name", "-iname", "-path", "-ipath", "-wholename")
_FIND_NARROWING = ("-mtime", "-mmin", "-newer", "-size", "-regex", "-iregex", "-user", "-perm", "-maxdepth", "-prune")


def writes(call: Call) -> Iterator[Write]:
    """The files that it names. Their paths are absolute, and may still hold globs and braces."""
    cwd = git_folder(call) if program(call.words) == "git" else call.cwd
    redirected = ((located(call.cwd, path), False) for path in call.outputs)
    written = ((located(cwd, path), is_whole) for path, is_whole in _written(call.words, cwd))
    return ((path, is_whole) for path, is_whole in chain(redirected, written) if path and not path.startswith(_DEVICES))


def only_reads(call: Call) -> bool:
    """Whether it surely changes nothing of the project's, apart from its `writes`."""
    name = program(call.words)
    if not call.words or call.wraps or name in _READING.split() or coldboot_words(call.words):
        return True
    given = arguments(call.words)
    if not given.operands:
        return given.has("--version", "--help") or name == "git"
    subcommand, *rest = given.operands
    is_listing = (subcommand in _GIT_LISTING and not rest) or rest[:1] in (["list"], ["show"])
    return name == "git" and (subcommand in _GIT_READING.split() or is_listing)


def _written(words: list[str], cwd: str | None) -> Iterator[Write]:
    name, given = program(words), arguments(words)
    operands = [operand for operand in given.operands if operand]
    if name in _REMOVING:
        yield from _each(operands, is_whole=given.has("-r", "-R", "--recursive") or name == "trash")
    elif name in _WRITING:
        yield from _each(operands)
    elif name in ("chmod", "chown", "chgrp"):
        yield from _each(_after_mode(operands))
    elif name in _COPYING and not (name == "rsync" and given.has("-n", "--dry-run")):
        yield from _copied(name, given, cwd)
    elif name in ("sed", "perl") and given.has("-i", "--in-place"):
        has_script = given.has("-e", "-f", "--expression", "--file") or (name == "perl" and given.has("-E"))
        yield from _each(operands if has_script else operands[1:])
    elif name in ("tar", "zip") and given.has("-m" if name == "zip" else "--remove-files"):
        yield from _each(operands, is_whole=True)
    elif name == "dd":
        yield from _each([operand[3:] for operand in operands if operand.startswith("of=")])
    elif name == "patch":
        yield from _each(given.values("-o", "--output") or operands[:1])
    elif name in _OUTPUT_OPTIONS:
        yield from _each([path for path in given.values(*_OUTPUT_OPTIONS[name]) if path != "-"])
    elif name == "find" and "-delete" in words:
        yield from _each(find_roots(words))
    elif name == "git" and operands and not given.has("-n", "--dry-run"):
        yield from _by_git(operands[0], given, operands[1:], cwd)


def _each(paths: Iterable[str], *, is_whole: bool = False) -> Iterator[Write]:
    return ((path, is_whole) for path in paths)


def _after_mode(operands: list[str]) -> list[str]:
    """The files of `chmod` and its like. In `chmod -x file`, the mode looks like an option."""
    return operands[1:] or operands


def _sources_and_target(name: str, given: Arguments) -> tuple[list[str], str]:
    """Of `cp` and its like. There are no sources if the words make no copy."""
    operands = [operand for operand in given.operands if operand]
    if name == "git":
        operands = operands[1:]
    if name != "rsync" and (folders := given.values("-t", "--target-directory")):
        return operands, folders[0] + "/"
    return operands[:-1], "".join(operands[-1:])


def _is_into_folder(given: Arguments, sources: list[str], target: str, cwd: str | None) -> bool:
    is_folder = target.endswith("/") or len(sources) > 1 or os.path.isdir(located(cwd, target) or "")
    return is_folder and not given.has("-T", "--no-target-directory")


def _is_contents(name: str, source: str) -> bool:
    """Whether only the source's folder can tell which names arrive."""
    return (name == "rsync" and source.endswith("/")) or (name in _MERGING and "*" in os.path.basename(source))


def _copied(name: str, given: Arguments, cwd: str | None) -> Iterator[Write]:
    sources, target = _sources_and_target(name, given)
    if name in ("mv", "git") or given.has("--remove-source-files"):
        yield from _each(sources, is_whole=True)
    if not sources or (name in ("rsync", "scp") and ":" in target):
        return
    if _is_into_folder(given, sources, target, cwd):
        names = (
            os.path.basename(each.rpartition(":")[2].rstrip("/")) for each in sources if not _is_contents(name, each)
        )
        yield from _each(ospath.join(target[:LONGEST_PATH], each) for each in names)
    else:
        yield target, False


def _by_git(subcommand: str, given: Arguments, paths: list[str], cwd: str | None) -> Iterator[Write]:
    if subcommand == "rm" and not given.has("--cached"):
        yield from _each(paths, is_whole=True)
    elif subcommand == "mv":
        yield from _copied("git", given, cwd)
    elif subcommand == "restore" and _restores_files(given):
        yield from _each(paths)
    elif subcommand == "checkout" and not given.has("-b", "-B", "--orphan"):
        # The first may be a branch or a commit.
        is_path = bool(paths) and os.path.lexists(located(cwd, paths[0]) or "")
        yield from _each(paths if is_path or (given.has("--") and len(paths) == 1) else paths[1:])


def _restores_files(given: Arguments) -> bool:
    return given.has("-W", "--worktree") or not given.has("-S", "--staged")


# Through a folder: by copying, syncing or unpacking into it, or by picking from it


def look_into_folders(reach: WrittenFiles, calls: Sequence[Call], *, has_path_rules: bool) -> None:
    """Tell `reach` of the files that the calls do not name. `has_path_rules` says whether it is worth asking git."""
    for call in calls:
        name = program(call.words)
        if name in _MERGING:
            _copy_into(reach, name, arguments(call.words), call.cwd)
        elif name in ("tar", "bsdtar", "gtar"):
            _untar(reach, call)
        elif name in ("unzip", "7z", "7za"):
            _unzip(reach, name, call)
        elif name == "find":
            _find(reach, call)
        elif name == "git" and has_path_rules:
            _ask_git(reach, call)
        elif name in ("chmod", "chown", "chgrp") and (given := arguments(call.words)).has("-R", "--recursive"):
            reach.may_reach(_located(call.cwd, _after_mode(given.operands)))
        elif start := next((each for each in _FETCHING if [name, *call.words[1 : len(each)]] == each), None):
            _fetch(reach, call.words[len(start) :], call.cwd)


def _fetch(reach: WrittenFiles, words: list[str], cwd: str | None) -> None:
    operands = Arguments(words, "--exclude --include --profile").operands
    if len(operands) > 1:
        *_, source, target = operands
        is_one_file = "." in os.path.basename(source).strip(".")
        if ":" not in target and not is_one_file:
            reach.may_reach(_located(cwd, [target]))


def _located(cwd: str | None, paths: Iterable[str]) -> list[str]:
    return [found for path in paths if (found := located(cwd, path))]


def _copy_into(reach: WrittenFiles, name: str, given: Arguments, cwd: str | None) -> None:
    is_deep = name == "mv" or given.has("-r", "-R", "-a", "--recursive", "--archive")
    sources, target = _sources_and_target(name, given)
    folder = located(cwd, target)
    if folder is None or ":" in target or (name == "rsync" and given.has("-n", "--dry-run")):
        return
    excluded = given.values("--exclude")
    is_into = name == "rsync" or _is_into_folder(given, sources, target, cwd)
    for source in (each for each in sources if is_deep or "*" in each):
        pattern = None if ":" in source else located(cwd, source)
        for path in reach.expanded(pattern) if pattern else [source]:
            only_contents = source.endswith("/.") or source == "." or (name == "rsync" and source.endswith("/"))
            own_name = os.path.basename(path.rpartition(":")[2].rstrip("/"))
            place = ospath.join(folder, own_name) if is_into and not only_contents else folder
            if pattern and os.path.isdir(path):
                reach.add(place, _without(excluded, reach.names_under(path) if is_deep else []))
            elif pattern and os.path.lexists(path):
                reach.add(os.path.dirname(place), _without(excluded, [os.path.basename(place)]))
                continue
            else:  # it is on another machine, or is yet to be made
                reach.may_reach(reach.expanded(place))
            if any(option.startswith("--del") for option, _ in given.options):
                reach.add(place, _without(excluded, reach.names_under(place)))


def _without(excluded: Sequence[str], names: Iterable[str]) -> list[str]:
    patterns = [f"*/{each.strip('/')}/*" for each in excluded[:100]]
    return [name for name in names if not any(fnmatchcase(f"/{name}/", each) for each in patterns)]


def _untar(reach: WrittenFiles, call: Call) -> None:
    words = call.words[1:]
    if words and not words[0].startswith("-"):  # in `tar xzf a`, each letter is an option
        values = iter(words[1:])
        options = [[f"-{letter}", next(values, "")] if letter in "fC" else [f"-{letter}"] for letter in words[0][:40]]
        words = [*(word for option in options for word in option), *values]
    given = Arguments(words, _TAR)
    folder = moved(call.cwd, given.values("-C", "--directory"))
    if folder is None or not given.has("-x", "--extract", "--get") or given.has("-O", "--to-stdout"):
        return
    names = None if given.has("--transform") else _members(_located(call.cwd, given.values("-f", "--file")))
    if names is not None:
        stripped = "".join(given.values("--strip-components")[-1:])
        steps = int(stripped) if stripped.isdecimal() and len(stripped) < 4 else 0
        names = _without(given.values("--exclude"), _chosen(names, given.operands))
        names = ["/".join(name.split("/")[steps:]) for name in names]
    _unpack(reach, folder, names, given.operands)


def _unzip(reach: WrittenFiles, name: str, call: Call) -> None:
    if name == "unzip":
        given = Arguments(call.words[1:], "-d -P -x")
        operands, extracts = given.operands, not given.has("-l", "-t", "-p", "-c", "-v", "-Z")
    else:
        given = Arguments(call.words[1:], "-o? -p?")
        operands, extracts = given.operands[1:], given.operands[:1] in (["x"], ["e"])
    folder = moved(call.cwd, given.values("-d", "-o"))
    if not extracts or folder is None:
        return
    if (names := _members(_located(call.cwd, operands[:1]))) is not None:
        names = _without(given.values("-x"), _chosen(names, operands[1:]))
        if given.has("-j") or (name != "unzip" and given.operands[0] == "e"):
            names = list(map(os.path.basename, names))
    _unpack(reach, folder, names, operands[1:])


def _chosen(names: list[str], wanted: Sequence[str]) -> list[str]:
    return [
        name
        for name in names
        if not wanted or any(fnmatchcase(f"{name}/", f"{each.rstrip('/')}/*") for each in wanted[:100])
    ]


def _unpack(reach: WrittenFiles, folder: str, names: list[str] | None, wanted: Sequence[str]) -> None:
    if names is None:
        reach.may_reach([ospath.join(folder, each) for each in wanted] or [folder])
    else:
        reach.add(folder, names)


def _members(archives: list[str]) -> list[str] | None:
    """The files in an archive, or None if they cannot all be listed."""
    if not archives or not os.path.isfile(path := archives[-1]):
        return None
    import tarfile
    import zipfile

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                names = [name for name in zipped.namelist() if not name.endswith("/")]
        elif os.path.getsize(path) <= _LARGEST_TAR:
            with tarfile.open(path) as tar:
                names = []
                for member in islice(tar, 2 * MAX_LOOKS):
                    if member.offset_data + member.size > 4 * _LARGEST_TAR:
                        return None
                    names.append(member.name if not member.isdir() else "")
        else:
            return None
    except Exception:  # each kind of compression fails in its own way
        return None
    return list(filter(None, names)) if len(names) <= MAX_LOOKS else None


def _find(reach: WrittenFiles, call: Call) -> None:
    """What it picks by name, if the command line writes to what it finds."""
    words = call.words[: next((at for at, word in enumerate(call.words) if word.startswith(("-exec", "-ok"))), None)]
    tests = [
        (word, value, before in ("!", "-not"))
        for before, (word, value) in zip(words, pairwise(words[1:]), strict=False)
        if word in _FIND_TESTS
    ][:50]
    if "-empty" in words:
        return
    for root in find_roots(words):
        folder = located(call.cwd, root.removesuffix(FOUND) or "/")
        if folder is None or not reach.writes_to(folder + FOUND):
            continue
        wants_folders = ("-type", "d") in pairwise(words)
        names = [
            name
            for name in reach.names_under(folder)
            if any(
                _is_picked(root.replace(FOUND, f"/{each}"), tests, is_any="-o" in words)
                for each in _candidates(name, wants_folders=wants_folders)
            )
        ]
        if set(words).isdisjoint(_FIND_NARROWING) and tests:
            reach.add(folder, names)
        else:
            reach.may_reach(ospath.join(folder, name) for name in names)


def _candidates(name: str, *, wants_folders: bool) -> Iterator[str]:
    """A file goes with any folder that it is in."""
    if not wants_folders:
        yield name
    while name := os.path.dirname(name):
        yield name


def _is_picked(path: str, tests: list[tuple[str, str, bool]], *, is_any: bool) -> bool:
    def matches(test: str, glob: str) -> bool:
        subject = os.path.basename(path) if test.endswith("name") and test != "-wholename" else path
        return fnmatchcase(subject.lower(), glob.lower()) if test.startswith("-i") else fnmatchcase(subject, glob)

    wanted = [matches(test, glob) for test, glob, is_negated in tests if not is_negated]
    is_spared = any(matches(test, glob) for test, glob, is_negated in tests if is_negated)
    return not is_spared and (any(wanted) if is_any and wanted else all(wanted))


def _ask_git(reach: WrittenFiles, call: Call) -> None:
    """Git says which files of a folder it would restore or clean away."""
    given, cwd = arguments(call.words), git_folder(call)
    subcommand, *paths = given.operands or [""]
    if cwd is None or not is_within(cwd, reach.project) or given.has("-n", "--dry-run", "-b", "-B", "--orphan"):
        return
    if subcommand == "clean":
        flags = [flag for flag in ("-d", "-x", "-X") if given.has(flag)]
        question = ["clean", "--dry-run", *flags, *(f"--exclude={each}" for each in given.values("-e", "--exclude"))]
    elif subcommand == "checkout" or (subcommand == "restore" and _restores_files(given)):
        commit = given.values("-s", "--source")
        if subcommand == "checkout" and paths and not os.path.lexists(ospath.join(cwd, paths[0])):
            commit, paths = paths[:1], paths[1:]
        if not any(os.path.isdir(ospath.join(cwd, path)) for path in paths):
            return
        question = ["diff", "--name-only", "--relative", "--no-renames", "--end-of-options", *commit]
    else:
        return
    lines = reach.ask_git(cwd, *question, "--", *paths).splitlines()
    reach.may_reach(ospath.join(cwd, line.removeprefix("Would remove ")) for line in lines)
