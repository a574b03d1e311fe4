"""Under Wine, Linux's own programs stand in for git and the tools that Git for Windows brings, which do not work there.

scripts/windows installs this as `sitecustomize`, and makes an .exe for each tool. One passes on its output when it has
ended, and does not die with its caller. Wine's drive Z: is the root of Linux's file system.
"""

import os
import re
import stat
import subprocess
import sys

TOOLS = "bash cat chmod cp echo false git grep ls mv printf rm sed seq sh sleep tail tar tee test touch true"
_SCRIPT = 'at=$1; cd "$2" || exit 128; shift 2; exec env -i PATH=/usr/bin:/bin "$@" <"$at/0" >"$at/1" 2>"$at/2"'
_PASSED_ON = ("GIT_", "COLDBOOT_", "LC_ALL", "XDG_CONFIG_HOME", "HOME")
_run = subprocess.run


def _on_linux(word):
    return re.sub(r"""(?i)\bZ:[\\/][^'"]*""", lambda path: path[0][2:].replace("\\", "/"), os.fsdecode(word))


def _call(words, given, folder, environment):
    """The exit status, and both outputs."""
    import ctypes  # every Python under test imports this file, and imports are slow under Wine
    import tempfile

    variables = [f"{name}={value}" for name, value in environment.items() if name.startswith(_PASSED_ON)]
    with tempfile.TemporaryDirectory(dir="Z:/tmp") as at:
        for name, content in (("0", given), ("1", b""), ("2", b"")):
            with open(f"{at}/{name}", "wb") as file:
                file.write(content)
        call = ["/bin/sh", "-c", _SCRIPT, "sh", at, os.path.abspath(folder), *variables, *words]
        encoded = [_on_linux(each).encode(errors="surrogatepass") for each in call]
        status = ctypes.cdll.ntdll["__wine_unix_spawnvp"]((ctypes.c_char_p * (len(call) + 1))(*encoded, None), 1)
        with open(f"{at}/1", "rb") as out, open(f"{at}/2", "rb") as errors:
            return status, out.read(), errors.read()


def main():
    name = os.path.basename(sys.argv[0]).removesuffix(".exe")
    reads = stat.S_ISREG(os.fstat(0).st_mode) or name == "tee" or (name == "cat" and not sys.argv[1:])
    status, out, errors = _call([name, *sys.argv[1:]], sys.stdin.buffer.read() if reads else b"", ".", os.environ)
    sys.stdout.buffer.write(out)
    sys.stderr.buffer.write(errors)
    return status


def run(words, **options):
    """git is called so often that it skips the .exe."""
    if not isinstance(words, list | tuple) or words[0] != "git":
        return _run(words, **options)
    is_text, given = options.get("text") or options.get("encoding"), options.get("input") or b""
    given = given.encode() if isinstance(given, str) else given
    status, *printed = _call(words, given, options.get("cwd") or ".", options.get("env") or os.environ)
    done = subprocess.CompletedProcess(words, status, *(each.decode() if is_text else each for each in printed))
    if options.get("check"):
        done.check_returncode()
    return done


subprocess.run = run
