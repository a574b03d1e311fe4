"""A system that is not supported is told so, before anything that it lacks is imported."""

import subprocess
import sys

import pytest

IN_A_BROWSER = "import sys, coldboot.__main__; sys.platform = 'emscripten'; sys.modules['fcntl'] = None\n"


@pytest.mark.parametrize("use", ["coldboot.open()", "coldboot.__main__.main()"])
def test_webassembly_gets_a_clear_message_and_no_workspace(use, folder):
    result = subprocess.run([sys.executable, "-c", IN_A_BROWSER + use, "boot"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "does not run on WebAssembly" in result.stderr and "Hint: Use a Python" in result.stderr
    assert list(folder.iterdir()) == []
