"""Ctrl-C while a command is still loading its libraries."""

import shutil
import subprocess
import sys

import pytest

from support import ROOT

# The signal comes at a known moment: as the named module is looked for.
PROGRAM = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
module, sys.argv = sys.argv[1], ["gradwave", *sys.argv[2:]]

class Finder:
    def find_spec(self, name, *_):
        if name == module:
            os.kill(os.getpid(), signal.SIGINT)

sys.meta_path.insert(0, Finder())
from gradwave.commands.cli import main
main()
"""


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("typer", "run demo"),
        ("gradwave.commands.report", "report kept"),
        ("pydantic_core", "run demo"),
        ("numpy._core._multiarray_umath", "validate"),
        ("pyarrow.lib", "report kept"),
    ],
)
def test_it_ends_with_one_line_and_no_traceback(module, arguments, tmp_path):
    shutil.copytree(ROOT / "tests/promises/format-1", tmp_path / "kept")
    line = [sys.executable, "-c", PROGRAM, module, *arguments.split()]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 1
    (said,) = (line for line in done.stderr.splitlines() if not line.startswith("[1/"))  # Its first stage may begin.
    assert "Interrupted." in said
    assert not (tmp_path / "kept/report").exists()
