"""Sharing, resuming and extending, as the command does them."""

import pytest

import gradwave
from study_support import Counted, assert_same_tables, training, write
from support import command


def test_a_killed_study_goes_on_from_its_last_round_and_then_for_longer(tmp_path):
    counted, out = Counted(tmp_path), tmp_path / "out"
    counted.kill_command_at(3 * 8 + 2)
    killed = command("run", write(tmp_path / "study.toml", counted.experiment), "--out", out, "--no-plot")
    assert (killed.returncode, counted.take_steps()) == (-9, 26)

    longer = counted.experiment | {"stop": {"rounds": 12}}
    resumed = gradwave.run(longer, out, jobs=2)
    assert counted.take_steps() == 3 * 4
    alone = gradwave.run(longer | {"sweep": {"network.rate_bps": [1e7]}})
    assert counted.take_steps() == 3 * 12
    assert resumed.table("rounds", point=2)["loss"].tolist() == alone.rounds["loss"].tolist()
    assert all(values.equal(resumed.weights(2)[name]) for name, values in alone.weights().items())


def test_limits_may_rise_but_not_fall_and_what_cannot_go_on_says_so(tmp_path, capsys):
    short, long = (training(stop={"time_s": time_s}, network={"kind": "links", "rate_bps": 1e4}) for time_s in (1, 2))
    first = gradwave.run(short, tmp_path).rounds
    assert "afresh" not in capsys.readouterr().err
    assert_same_tables(gradwave.run(long, tmp_path), gradwave.run(long))
    assert '"windowed_gd" stores no rounds here, so its runs start afresh' in capsys.readouterr().err
    with pytest.raises(gradwave.InputError, match=r"stop\.time_s was 2\.0, is now 1\.5"):
        gradwave.run(short | {"stop": {"time_s": 1.5}}, tmp_path)
    assert gradwave.run(short, tmp_path).rounds.equals(first)
