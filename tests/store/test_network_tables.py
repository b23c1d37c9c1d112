"""The `links` and `flows` tables in a results folder."""

import shutil

import pyarrow.parquet as pq
import pytest

import gradwave
from gradwave import InputError
from gradwave.studies.repeat import differences_on_repeating
from support import ROOT

OFFICE = {
    "standard": "802.11a",
    "layout": "ring",
    "walls": [{"from_m": [2, -9], "to_m": [2, 9], "loss_db": 1}],
    "flows": [{"src": 0, "dst": 1, "rate_bps": 1e6}],
}
STUDY = {
    "workers": {"count": 2},
    "algorithm": {"kind": "none", "window_s": 0.05},
    "stop": {"time_s": 0.1},
    "cases": [{"name": "bare", "network": {"standard": "802.11a"}}, {"name": "office", "network": OFFICE}],
}


def test_they_are_merged_resumed_and_repeated_like_the_others(tmp_path):
    first = gradwave.run(STUDY, tmp_path)
    assert first.flows[["case", "src", "dst"]].to_numpy().tolist() == [["office", 0, 1]]
    assert set(first.links["case"]) == {"office"}
    assert first.workers["x_m"].isna().tolist() == [True, True, False, False]

    (tmp_path / "links.parquet").unlink()
    with pytest.raises(InputError, match=r"links\.parquet: missing or damaged"):
        gradwave.load(tmp_path).table("links")
    assert gradwave.run(STUDY, tmp_path).links.equals(first.links)

    flows = pq.read_table(tmp_path / "flows.parquet")
    pq.write_table(flows.set_column(flows.column_names.index("dst"), "dst", [[2]]), tmp_path / "flows.parquet")
    found = differences_on_repeating(gradwave.load(tmp_path), 1, 0)
    assert found == ["flows: dst differs in 1 of 1 rows, first 2 against 1"]


def test_results_stored_before_them_open_with_them_empty(tmp_path):
    results = gradwave.load(shutil.copytree(ROOT / "tests/promises/format-1", tmp_path / "old"))
    assert results.links.empty and {"point", "repetition", "snr_db"} <= set(results.links)
    assert results.table("flows", ["src", "delay_s"], point=0).shape == (0, 2)
    assert results.table("workers", ["worker", "x_m"], point=1)["x_m"].isna().all()
    assert len(results.transfers) and results.transfers["transport_s"].isna().all()
