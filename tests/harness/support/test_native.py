"""Compiling and caching C++."""

import os
import subprocess
import sys

import pytest

from gradwave.harness.support import native
from gradwave.harness.support.errors import GradwaveError
from support import command, needs_ns3

LOAD = """
import sys
from pathlib import Path
from gradwave.harness.support import native
header, source = map(Path, sys.argv[1:])
print(native.load(native.Library("answer", header, (header, source))).Answer())
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    folder = tmp_path / "código, with spaces"
    folder.mkdir()
    monkeypatch.setenv("GRADWAVE_CACHE_DIR", str(folder / "cache"))
    header, source = folder / "answer.h", folder / "answer.cc"
    header.write_text("namespace gradwave { int Answer(); }")
    source.write_text("namespace gradwave { int Answer() { return 42; } }")
    return native.Library("answer", header, (header, source))


def loading(library):
    return subprocess.Popen([sys.executable, "-c", LOAD, *library.files], stdout=subprocess.PIPE, text=True)


@needs_ns3
def test_of_two_processes_one_compiles_and_both_load(library):
    said = [process.communicate()[0] for process in [loading(library), loading(library)]]
    assert [text.splitlines()[-1] for text in said] == ["42", "42"]
    assert sum("Compiling" in text for text in said) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:1000], lambda data: data[:-1] + b"?", lambda data: b""])
def test_a_damaged_library_is_built_again(library, damage):
    path = native.build(library)
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert native.build(library).read_bytes() == whole


def test_changed_source_is_built_again(library):
    before = native.build(library)
    library.files[1].write_text("namespace gradwave { int Answer() { return 43; } }")
    assert native.build(native.Library("answer", library.interface, library.files)) != before


def test_a_built_library_needs_no_compiler(library, monkeypatch):
    path = native.build(library)
    monkeypatch.setenv("PATH", "")
    assert native.build(library) == path


def test_a_missing_compiler_is_named_with_the_fix(library, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(GradwaveError, match=r"no C\+\+ compiler.*apt install g\+\+"):
        native.build(library)


def test_a_cache_that_cannot_be_written_is_named_with_the_fix(library, monkeypatch):
    monkeypatch.setenv("GRADWAVE_CACHE_DIR", str(library.interface / "below a file"))
    with pytest.raises(GradwaveError, match=r"cannot write .* set GRADWAVE_CACHE_DIR"):
        native.build(library)


@needs_ns3
def test_doctor_fails_without_a_compiler_and_says_what_to_install(tmp_path):
    ended = command("doctor", env={"CXX": "no-such-compiler", "GRADWAVE_CACHE_DIR": os.fspath(tmp_path)})
    assert ended.returncode == 1
    assert "FAILED  compiler" in ended.stdout
    assert "apt install g++" in ended.stdout
    assert "Traceback" not in ended.stderr


@needs_ns3
def test_a_python_function_can_be_handed_to_cpp(library):
    library.interface.write_text("namespace gradwave { inline int Answer(int (*ask)(int)) { return ask(6); } }")
    script = LOAD.replace("Answer()", "Answer(lambda six: 7 * six)")
    assert subprocess.check_output([sys.executable, "-c", script, *library.files], text=True).split()[-1] == "42"
