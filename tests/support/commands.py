"""Running the real command line."""

import json
import subprocess
import sys
from pathlib import Path

import coldboot as package

COMMAND = [sys.executable, "-m", "coldboot"]


def coldboot(*words, status=0, prefix=(), **options):
    """Checks the exit status, that an error has a hint, and that none of our own tracebacks is shown."""
    result = subprocess.run([*prefix, *COMMAND, *map(str, words)], capture_output=True, timeout=120, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == status, result.stderr
    assert str(Path(package.__file__).parent) not in result.stdout + result.stderr, result.stderr
    assert "Error: " not in result.stderr or "Hint: " in result.stderr or "--help" in result.stderr, result.stderr
    return result


def json_of(*words, **options):
    return json.loads(coldboot(*words, "--json", **options).stdout)
