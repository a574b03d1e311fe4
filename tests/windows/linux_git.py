"""Under Wine, `subprocess.run` of git runs Linux's git, since Git for Windows does not work there.

scripts/windows installs this as `sitecustomize`. Wine's drive Z: is the root of Linux's file system.
"""

import ctypes
import os
import re
import subprocess
import tempfile
from pathlib import Path

_run = subprocess.run
_SCRIPT = (
    'files=$1; cd "$2" || exit 128; shift 2; exec env -i PATH=/usr/bin:/bin "$@" <"$files/0" >"$files/1" 2>"$files/2"'
)


def on_linux(word):
    return re.sub(r"(?i)\bZ:[\\/].*", lambda path: path[0][2:].replace("\\", "/"), os.fsdecode(word))


def run(words, **options):
    if not isinstance(words, list | tuple) or words[0] != "git":
        return _run(words, **options)
    is_text = options.get("text") or options.get("encoding")
    variables = [
        f"{name}={value}"
        for name, value in (options.get("env") or os.environ).items()
        if name.startswith(("GIT_", "LC_ALL", "XDG_CONFIG_HOME")) or name == "HOME"
    ]
    with tempfile.TemporaryDirectory(dir="Z:/tmp") as files:
        given = options.get("input") or b""
        Path(files, "0").write_bytes(given.encode() if is_text and given else given)
        call = ["/bin/sh", "-c", _SCRIPT, "sh", files, os.path.abspath(options.get("cwd") or "."), *variables, *words]
        encoded = [on_linux(each).encode(errors="surrogatepass") for each in call]
        status = ctypes.cdll.ntdll["__wine_unix_spawnvp"]((ctypes.c_char_p * (len(call) + 1))(*encoded, None), 1)
        printed = [file.read_bytes() if (file := Path(files, name)).exists() else b"" for name in "12"]
    done = subprocess.CompletedProcess(words, status, *(each.decode() if is_text else each for each in printed))
    if options.get("check"):
        done.check_returncode()
    return done


subprocess.run = run
