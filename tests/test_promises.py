"""What a release has promised: its names keep working, and its results keep opening."""

import json
import re
import shutil

import pandas as pd
import pytest
import safetensors.numpy

import gradwave
from support import ROOT, command, public_names

PROMISES = ROOT / "tests/promises"
TABLES = ("runs", "rounds", "transfers", "workers")


@pytest.fixture(params=["format-1"])
def kept(request, tmp_path):
    return shutil.copytree(PROMISES / request.param, tmp_path / request.param)


def test_the_names_that_a_released_manual_shows_keep_working():
    pinned = set((PROMISES / "names.txt").read_text().splitlines())
    assert not pinned - public_names(), "to break one on purpose, unpin it and give the upgrade step in CHANGELOG.md"


@pytest.mark.parametrize("finished", [True, False])
def test_a_kept_folder_opens_whole(kept, finished):
    stored = {name: pd.read_parquet(kept / f"{name}.parquet") for name in TABLES}
    if not finished:  # As an interrupted study leaves it, with only each run's own files.
        manifest = json.loads((kept / "gradwave.json").read_text())
        (kept / "gradwave.json").write_text(json.dumps(manifest | {"finished": False}))
        for name in TABLES:
            (kept / f"{name}.parquet").unlink()
    results = gradwave.load(kept)
    assert {name: len(table) for name, table in stored.items() if name != "transfers"} == {
        "runs": 4,
        "rounds": 12,
        "workers": 12,
    }
    for name, table in stored.items():
        pd.testing.assert_frame_equal(results.table(name)[table.columns], table, check_exact=True)
    assert [settings["network"]["rate_bps"] for settings in results.settings] == [1e6, 11e6]
    weights = {tuple(results.weights(run)["weight"].flatten().tolist()) for run in range(4)}
    files = (kept / "weights").iterdir()
    assert weights == {tuple(safetensors.numpy.load_file(file)["weight"].flatten().tolist()) for file in files}


def test_a_kept_folders_settings_still_run_and_give_all_its_columns(kept):
    old = gradwave.load(kept)
    new = gradwave.run(old.settings[0], progress=False)
    for name in TABLES:
        assert set(old.table(name)) - {"network.rate_bps"} <= set(new.table(name))


def test_a_kept_folder_gives_a_report(kept):
    ended = command("report", kept, cwd=kept.parent)
    assert ended.returncode == 0, ended.stderr
    assert "rate_bps" in next(kept.parent.rglob("*.html")).read_text()


def test_the_members_that_the_manual_names_exist():
    owners = {"node": ["Node"], "results": ["Results"], "self.task": ["Algorithm.task"]}
    owners["seen"] = ["Observation", "Candidates", "Senders"]
    known = public_names()
    manual = "".join(path.read_text() for path in [*ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.py")])
    named = re.findall(r"(?<![\w./])(node|results|seen|self\.task)\.(?!md\b|py\b)([a-z]\w+)", manual)
    assert len(named) > 20
    for owner, member in named:
        assert any(f"python {kind}.{member}" in known for kind in owners[owner]), f"{owner}.{member}"
