"""`gradwave allocate`: what it reads and what it prints."""

import json
import os
import re

import pytest

from gradwave.commands.allocate import allocate
from gradwave.harness.support.errors import InputError
from gradwave.training.algorithms.multitask import allocation
from support import ROOT

EXAMPLE = ROOT / "examples/allocation.json"
TEXT = EXAMPLE.read_text()


def test_json_is_alone_on_stdout_even_if_the_solver_prints(capfd, monkeypatch):
    solve = allocation.solve
    monkeypatch.setattr(allocation, "solve", lambda *a, **k: os.write(1, b"native noise") and solve(*a, **k))
    allocate(EXAMPLE, as_json=True)
    result = json.loads(capfd.readouterr().out)
    assert {"objective_s", "cost", "gap"} <= result.keys()
    assert [list(share) for share in result["allocation"]] == [["learner", "task", "shards"]] * 4
    assert sum(share["shards"] for share in result["allocation"]) == 70


def test_names_are_printed_as_text(tmp_path, capsys):
    (tmp_path / "i.json").write_text(TEXT.replace("kiosk", "[/b]:smile:").replace("defects", "[red]x"))
    allocate(tmp_path / "i.json")
    out = capsys.readouterr().out
    assert "[/b]:smile:" in out and "[red]x" in out


def test_the_manual_shows_the_real_output(capsys):
    allocate(EXAMPLE)
    assert " ".join(capsys.readouterr().out.split()) in " ".join(
        (ROOT / "docs/papers/multitask.md").read_text().split()
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_windows_files_are_read(tmp_path, encoding):
    text = TEXT.replace("kiosk", "café")
    (tmp_path / "i.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert allocation.read_instance(tmp_path / "i.json") == allocation.parse_instance(json.loads(text))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"budget": 60,', '"budget": 60', "not valid JSON at line 3"),
        ('"budget": 60,', '"budget": 60, "budget": 9,', "the key 'budget' appears 2 times"),
        ('"budget": 60', '"budget": NaN', "budget: nan should be a finite number"),
        ('"budget": 60', '"budget": -1', "budget: -1 should be at least 0"),
        ('"budget"', '"budgt"', "did you mean 'budget'"),
        ('"shards": 40', '"shards": 4.5', "tasks[0].shards: 4.5 should be a valid integer"),
        ('"shards": 40', '"shards": true', "tasks[0].shards: expected a number"),
        ('"shards": 40,', "", "tasks[0].shards is missing"),
        ('"kiosk"', '"camera"', "learners: the name 'camera' is used 2 times"),
        ('"probability": 0.9', '"probability": 0.8', "of 'gateway' sum to 0.9"),
        ('"bytes_per_s": 2500000', '"bytes_per_s": 0', "learners[3].states[0].bytes_per_s: 0 should be"),
        ('"keywords": 2.5, ', "", "learners[3].states[0].shards_per_s: add a speed for the task 'keywords'"),
        ('"keywords": 2.5', '"keyword": 2.5', "'keyword' is not a task"),
        ("kiosk", "café", "save the file as UTF-8"),
        pytest.param(TEXT, "[]", "the instance should be an object", id="list"),
    ],
)
def test_a_bad_file_gets_one_message_naming_the_fault(tmp_path, old, new, words):
    (tmp_path / "i.json").write_bytes(TEXT.replace(old, new).encode("latin-1"))
    with pytest.raises(InputError, match=re.escape(words)):
        allocate(tmp_path / "i.json")


def test_a_missing_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        allocate(tmp_path / "absent.json")
