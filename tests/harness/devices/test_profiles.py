"""Device profiles: states under any algorithm, competing downloads, profile files, and `gradwave profile`."""

import math
import re
import time
import tomllib

import numpy as np
import pytest
import torch

from gradwave.commands.profile import profile
from gradwave.harness.devices.states import ChangingDevice
from gradwave.harness.devices.work import Work
from gradwave.harness.settings.hardware import Prices
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.training.hardware import calibration
from gradwave.training.hardware.counting import count_work
from gradwave.training.hardware.profiling import measure_profile
from support import settings_of, simulate

INSTANT = {"kind": "links"}


def jetsons(count, **workers):
    run = settings_of(workers={"count": count, "sample_time_s": "jetson-nano", **workers}, task={"model": "mlp"})
    return [ChangingDevice(run, Seeds(1, 0), worker) for worker in range(1, count + 1)]


@pytest.mark.parametrize("heat", [0.5, 2])
def test_states_are_drawn_from_a_heated_softmax_around_a_uniform_favourite(heat):
    devices = jetsons(600, state_heat=heat)
    favourites = np.array([np.argmax(device.probabilities) for device in devices])
    drawn = np.array([[device.state_index(round) for round in range(20)] for device in devices])
    assert np.bincount(favourites) / 600 == pytest.approx([1 / 3] * 3, abs=0.06)
    chance = math.exp(1 / heat) / (math.exp(1 / heat) + 2)
    shares = np.bincount(((drawn - favourites[:, None]) % 3).ravel()) / drawn.size
    assert shares == pytest.approx([chance, (1 - chance) / 2, (1 - chance) / 2], abs=0.015)


@pytest.mark.parametrize(
    "algorithm", [{"kind": "fedavg"}, {"kind": "windowed_gd", "window_s": 5}, {"kind": "fedasync"}], ids=str
)
def test_any_algorithm_computes_at_the_speed_of_the_state_of_the_round(algorithm):
    result = simulate(
        task={"train": False, "samples": 1000},
        workers={"count": 2, "sample_time_s": "jetson-nano", "state_heat": 5},
        algorithm=algorithm,
        network=INSTANT,
        stop={"rounds": 12},
    )
    devices, seen = jetsons(2, state_heat=5), set()
    for update in result.transfers.query("purpose == 'update'").itertuples():
        models = result.transfers.query("purpose == 'model' and dst == @update.src and round == @update.round")
        state = devices[update.src - 1].state(update.round).name
        assert update.sent_s - models.delivered_s.iloc[-1] == pytest.approx(2 if state == "training" else 1 / 5.6)
        seen.add(state)
    assert len(seen) == 3
    assert "not measured on logistic" in result.run.notes


@pytest.mark.parametrize("network", [{}, {"engine": "fast"}, {"downlink": "instant"}], ids=str)
def test_a_download_is_real_traffic_on_wifi(network):
    def run(download_bytes):
        return simulate(
            task={"train": False},
            workers={"count": 1, "sample_time_s": {"states": [{"name": "s", "sample_time_s": 0, **download_bytes}]}},
            algorithm={"kind": "fedavg"},
            messages={"size_bytes": 50_000},
            network={"rate_bps": 11e6, **network},
            stop={"rounds": 1},
        )

    quiet, busy = run({}), run({"download_bytes": 50_000})
    assert busy.transfers.purpose.tolist() == ["competing", "model", "competing", "update"]
    assert busy.run.server_packets_offered - quiet.run.server_packets_offered == 2 * 40
    # The server sends as much again, on a channel that the two share evenly.
    assert busy.run.time_s / quiet.run.time_s == pytest.approx(2, abs=0.3)


def test_downloads_end_with_their_round():
    state = {"name": "s", "sample_time_s": 0, "download_bytes": 10**9}
    result = simulate(
        task={"train": False},
        workers={"count": 1, "sample_time_s": {"states": [state]}},
        network={"kind": "links", "rate_bps": 1e6, "downlink": "instant"},
        stop={"rounds": 20},
    )
    assert result.run.server_packets_queued == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "there is no profile"),
        ("[[states]\n", "as TOML"),
        ("states = []", "give one or more"),
        ("[[states]]\nname = 'a'", "states[0].sample_time_s: is missing"),
        ("[[states]]\nname = 'a'\nsample_time_s = -1", "below the least allowed"),
        ("[[states]]\nname = 'a'\nsample_time = 1", "did you mean 'sample_time_s'"),
    ],
)
def test_a_bad_profile_is_refused_by_name(tmp_path, text, words):
    if text is not None:
        (tmp_path / "p.toml").write_text(text)
    with pytest.raises(InputError, match=f"workers.sample_time_s: .*{re.escape(words)}"):
        settings_of(workers={"sample_time_s": str(tmp_path / "p.toml")})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_saved_on_windows_is_read(tmp_path, encoding):
    (tmp_path / "p.toml").write_bytes("[[states]]\r\nname = 'é'\r\nsample_time_s = 2\r\n".encode(encoding))
    [state] = settings_of(workers={"sample_time_s": str(tmp_path / "p.toml")}).workers.profile.states
    assert (state.name, state.sample_time_s) == ("é", 2)


class Ticking(torch.nn.Linear):
    """It moves a stand-in for the wall clock by a millisecond for each sample."""

    def __init__(self):
        super().__init__(64, 10)

    def forward(self, images):
        time.ticks_s += len(images) / 1000
        return super().forward(images.flatten(1))


@pytest.mark.parametrize("kind", ["fedavg", "windowed_gd", "multitask"])
def test_a_measured_speed_is_the_time_over_the_samples_trained(monkeypatch, kind):
    monkeypatch.setattr(time, "ticks_s", 0.0, raising=False)
    monkeypatch.setattr(time, "perf_counter", lambda: time.ticks_s)
    run = settings_of(task={"model": Ticking, "train": False}, algorithm={"kind": kind})
    [idle] = measure_profile([run], samples=5000, busy=False).states
    assert idle.by_model == {"Ticking": 1e-3}


def test_the_command_writes_the_profile_that_the_experiment_names(tmp_path, capsys):
    experiment, out = tmp_path / "e.toml", tmp_path / "mine.toml"
    experiment.write_text('[task]\nsamples = 500\n[workers]\nsample_time_s = "mine.toml"\n[algorithm]\nkind = "fedavg"')
    profile(str(experiment), out=out, seconds=0.1, samples=90, busy=True)
    assert "logistic, idle" in capsys.readouterr().out
    states = tomllib.loads(out.read_text())["states"]
    assert [(one["name"], one.get("download_bytes")) for one in states] == [
        ("idle", None),
        ("training", None),
        ("downloading", 900 * 900 * 4),
    ]
    result = simulate(
        task={"samples": 500, "train": False},
        workers={"count": 1, "sample_time_s": str(out)},
        algorithm={"kind": "fedavg"},
        network=INSTANT,
        stop={"rounds": 1},
    )
    assert any(result.run.time_s == pytest.approx(500 * one["sample_time_s"], abs=1e-8) for one in states)
    assert not result.run.notes
    prices = tomllib.loads(out.read_text())["prices_s"]
    assert settings_of(workers={"hardware": str(out)}).workers.boards[0].prices_s.model_dump() == prices


def test_a_fit_recovers_the_prices_of_a_device_that_follows_them(monkeypatch):
    truth = Prices(**{kind: 1e-5 if place < 3 else 1e-10 * place for place, kind in enumerate(Work._fields)})
    monkeypatch.setattr(
        calibration, "step_times_s", lambda steps, *_: [count_work(step).work.time_s(truth) for step in steps]
    )
    found = calibration.calibrate(1, torch.device("cpu"))
    assert found.prices.model_dump() == pytest.approx(truth.model_dump(), rel=1e-2, abs=0)


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("sample_time_s", "[[states]]\nname = 'idle'\nsample_time_s = 0.5"),
        ("hardware", "[prices_s]\nmatmul_flops = 1e-9\nconvolution_flops = 0\ngrouped_flops = 0"),
    ],
)
def test_a_profile_loads_under_a_name_in_capitals_and_is_stored_by_its_content(tmp_path, key, text):
    (tmp_path / "DEVICE.TOML").write_text(text)
    checked = settings_of(workers={key: str(tmp_path / "DEVICE.TOML")})
    (tmp_path / "DEVICE.TOML").unlink()
    assert settings_of(**checked.stored()).workers == checked.workers != settings_of().workers


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"out": "taken.toml"}, "exists"),
        ({"out": "p.json"}, "must end in .toml"),
        ({"out": "absent/p.toml"}, "cannot write in"),
        ({"samples": 0}, "--samples"),
        ({"seconds": float("nan")}, "--seconds"),
        ({"overrides": ["algorithm.kind=none"]}, "trains no torch model"),
    ],
)
def test_the_command_refuses_and_writes_nothing(tmp_path, options, words):
    (tmp_path / "taken.toml").write_text("mine")
    with pytest.raises(InputError, match=words):
        profile("demo", **options | {"out": tmp_path / options.get("out", "p.toml")})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"taken.toml": "mine"}
