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
    assert "Traceback" not in done.stderr
    assert "Interrupted." in done.stderr.splitlines()[-1]  # Its work may have begun, and printed its progress.
    assert not (tmp_path / "kept/report").exists()


@pytest.mark.parametrize(
    "work",
    [
        "type('Late', (), {'__del__': lambda self: signal.raise_signal(signal.SIGINT)})(); time.sleep(30)",
        "try: signal.raise_signal(signal.SIGINT)\n    except KeyboardInterrupt: raise ValueError",
    ],
    ids=["in a finalizer", "wrapped in another error"],
)
def test_an_interruption_is_not_lost_or_disguised(work):
    script = (
        "import signal, time\nfrom gradwave.commands import cli, program\n"
        f"signal.signal(signal.SIGINT, signal.default_int_handler)\ndef work():\n    {work}\n"
        "program.run_program = work\ncli.main()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (1, "Interrupted.\n")
