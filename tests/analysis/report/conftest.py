import pytest

import gradwave
from gradwave.validation.cells import plain_cell
from support import command

SCRIPT = "</script><script>document.title='hacked'</script> $x^$"


def broken_model():
    raise ValueError("<img src=x onerror=alert(1)>")


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """A study of every kind of algorithm and network, and of runs that go wrong."""
    folder = tmp_path_factory.mktemp("report") / "mixed"
    cell = {"rate_bps": 11e6, "radio_power_w": {}, "background_load": 0.2, "downlink": "broadcast"}
    links = {"kind": "links", "rate_bps": 1e5}
    tasks = [{"name": "a", "shards": 8, "deadline_s": 9}, {"name": "b", "shards": 4, "deadline_s": 9}]
    cases = {
        SCRIPT: {"network": plain_cell(**cell), "algorithm.window_s": 0.05},
        "=1+1": {"network": links, "algorithm": {"kind": "fedavg", "deadline_s": 0.1}},
        "async": {"network": plain_cell(engine="fast"), "algorithm.kind": "fedasync"},
        "fading": {"network": {"kind": "fading", "engine": "fast"}, "algorithm.kind": "cocoa"},
        "tasks": {"network": links, "algorithm.kind": "multitask", "tasks": tasks},
        "traffic": {"network": plain_cell(**cell), "algorithm.kind": "none"},
        "diverged": {"network": links, "task": {"model": "linear", "regression": True}, "algorithm.learning_rate": 1e9},
        "no round": {"network": links, "stop.time_s": 0.01},
        "crashed": {"network": links, "task.model": broken_model},
    }
    experiment = {
        "repetitions": 2,
        "task": {"dataset": "digits"},
        "workers": {"count": 4, "sample_time_s": {"from": 1e-5, "to": 2e-4}},
        "stop.rounds": 6,
        "cases": [{"name": name, **case} for name, case in cases.items()],
    }
    for case in experiment["cases"]:
        if case["name"] != "diverged":
            case["task.classes"] = [3, 8]
    with pytest.raises(gradwave.GradwaveError, match="2 of 18 runs failed"):
        gradwave.run(experiment, folder, progress=False, plot=True)
    return folder


@pytest.fixture(scope="session")
def report(mixed):
    done = command("report", mixed, "--target-loss", 0.5)
    assert done.returncode == 0
    assert [line for line in done.stderr.splitlines() if " sections, about " not in line] == []
    assert done.stdout == f"Report: {mixed / 'report' / 'report.html'}\n"
    return mixed / "report"
