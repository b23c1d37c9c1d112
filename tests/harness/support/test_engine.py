"""The compiled engine is that of these sources, and its records cross by name."""

import shutil
from typing import get_args

import pytest

from gradwave.harness.networks import protocol
from gradwave.harness.settings.networks.wifi_parts import Category, Pattern
from gradwave.harness.support import engine as loading
from gradwave.harness.support.errors import GradwaveError
from wifi_support import cell


def test_an_engine_built_from_other_sources_is_refused(tmp_path, monkeypatch):
    copy = shutil.copytree(loading.SOURCE, tmp_path / "engine")
    monkeypatch.setattr(loading, "SOURCE", copy)
    (copy / "tests/test_more.cc").write_text("// Tests are no part of it.")
    assert loading.engine.__wrapped__() is loading.engine()
    (copy / "cell.h").write_text((copy / "cell.h").read_text() + "\n")
    with pytest.raises(GradwaveError, match="make engine"):
        loading.engine.__wrapped__()


def test_the_enums_have_the_names_of_the_settings_and_the_tables():
    wanted = {"Category": Category, "Pattern": Pattern, "Purpose": protocol.Purpose, "Status": protocol.Status}
    for name, words in {**{name: get_args(kind) for name, kind in wanted.items()}, "Fate": protocol.FATES}.items():
        assert {member.name for member in getattr(loading.engine(), name)} == set(words)


@pytest.mark.parametrize("fields", [{"min_windows": 3}, {"min_window": 2.5}, {"min_window": 2**40}])
def test_a_record_refuses_a_misspelt_field_and_a_value_that_does_not_fit(fields):
    assert loading.engine().Access(min_window=3).min_window == 3
    with pytest.raises(TypeError, match="min_window"):
        loading.engine().Access(**fields)


def test_every_counter_of_the_engine_is_a_column_of_the_workers():
    with cell(engine="fast") as network:
        assert set(loading.engine().Counters.fields) <= network.accounts()[1].keys()
