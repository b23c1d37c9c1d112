"""What sharing, resuming, batching and spreading the training gain, and the memory that error feedback takes.

    python benchmarks/execution.py [small] [share] [resume] [memory] [cores] [pfl] [--device cuda]

Whatever uses two cores, a device or `pfl` is compared by wall-clock time, and needs an idle machine. The rest is
compared by CPU time. `pfl` needs `pip install pfl`. Checkpoints are stored throughout, as in any study.
"""

import argparse
import contextlib
import copy
import functools
import importlib.util
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w
import torch
from bare_fedavg import BATCH, RATE, bare_rounds
from baselines import pfl_rounds
from baselines.timing import HERE, children, cpu_s, ours, report
from torch import nn

import gradwave
from gradwave.experiment.points import read_experiment
from gradwave.runs.allowance import Allowance
from gradwave.runs.simulation import simulate
from gradwave.training.data import load_data

CNN_EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "wifi6_cnn.toml"
WIFI_6 = {"engine": "fast", "standard": "802.11ax", "layout": "disc", "radius_m": 10}
MLP = {
    "task": {"dataset": "mnist", "samples": 6000, "model": "mlp"},
    "workers": {"count": 20},
    "algorithm": {"kind": "fedavg"},
    "network": WIFI_6,
    "stop": {"rounds": 10},
    "measure": {"samples": 1000},
}


class _Cut(BaseException):
    pass


def make(experiment: dict[str, Any], on_progress: Callable[[float], None], folder: str = "", cores: int = 1) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(_Cut):
        allowance = Allowance(cores, Path(folder or scratch, "checkpoints"))
        simulate(read_experiment(experiment).points[0].settings, 0, on_progress, allowance)


def gaps(run: Callable[[Callable[..., None]], None], clock: Callable[[], float]) -> list[float]:
    """The times between the calls that it makes after each round."""
    marks: list[float] = []
    run(lambda *_: marks.append(clock()))
    return [end - start for start, end in itertools.pairwise(marks)]


def small(device: str) -> None:
    jobs = {
        "64-32-10, 14 digits each": ("digits", 1400, lambda: [nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)]),
        "logistic, 60 MNIST images each": ("mnist", 6000, lambda: [nn.Linear(784, 10)]),
    }
    clock = time.process_time if device == "cpu" else time.perf_counter
    for name, (dataset, samples, layers) in jobs.items():
        model = nn.Sequential(nn.Flatten(), *layers())
        inputs, targets = (part.to(device) for part in load_data(dataset).train.batch(slice(samples)))
        experiment = {
            "task": {"dataset": dataset, "samples": samples, "model": model, "device": device},
            "workers": {"count": 100},
            "algorithm": {"kind": "fedavg", "batch_size": BATCH, "learning_rate": RATE},
            "network": {"kind": "links"},
            "measure": {"every": 0},
            "stop": {"rounds": 12},
        }
        own, bare = [], []
        for _ in range(3):
            own += gaps(functools.partial(make, experiment), clock)
            loop = functools.partial(
                bare_rounds, inputs, targets, 6, model=copy.deepcopy(model).to(device), sampled=100
            )
            bare += gaps(loop, clock)
        own_s, bare_s = statistics.median(own), statistics.median(bare)
        what = f"100 clients, {name}: {own_s * 1e3:.0f} ms against {bare_s * 1e3:.0f}"
        report(what, f"{bare_s / own_s:.1f} times as fast", "4", bare_s / own_s >= 4)


def share(device: str) -> None:
    one = MLP | {"task": MLP["task"] | {"device": device}}
    six = one | {"sweep": {"network.radius_m": [5, 10, 20], "network.channel_width_hz": [20e6, 80e6]}}

    def command_s(experiment: dict[str, Any], clock: Callable[[], float], *options: str) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "study.toml").write_text(tomli_w.dumps(experiment))
            command, before_s = [sys.executable, "-m", "gradwave", "run", "study.toml", "--no-plot", *options], clock()
            subprocess.run(command, cwd=scratch, check=True, capture_output=True)
            return clock() - before_s

    def compare(how: str, cost_s: Callable[[dict[str, Any]], float]) -> None:
        one_s, six_s = cost_s(one), cost_s(six)
        what = f"Six lossless points against one, {how}: {six_s:.1f} s and {one_s:.1f}"
        report(what, f"{six_s / one_s:.2f} times", "1.3", six_s / one_s <= 1.3)

    compare("without the start-up", lambda experiment: ours(experiment)[0])
    compare("whole commands", lambda experiment: command_s(experiment, cpu_s))
    compare("with --jobs 2", lambda experiment: command_s(experiment, time.perf_counter, "--jobs", "2"))
    if importlib.util.find_spec("distributed"):
        from distributed import LocalCluster

        with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
            options = "--cluster", cluster.scheduler_address
            command_s(one | {"stop": {"time_s": 1e-3}}, time.perf_counter, *options)  # The workers import gradwave.
            compare("on two Dask workers", lambda experiment: command_s(experiment, time.perf_counter, *options))


def resume(device: str) -> None:
    def cut(share: float) -> None:
        if share >= 0.8:
            raise _Cut

    def cost_s(*arguments: Any) -> float:
        before_s = time.process_time()
        make(*arguments)
        return time.process_time() - before_s

    for engine, rounds in (("fast", 20), ("ns3", 5)):
        changes = {"network": WIFI_6 | {"engine": engine}, "stop": {"rounds": rounds}, "workers": {"count": 5}}
        experiment = MLP | changes | {"task": MLP["task"] | {"device": device}}
        make(experiment | {"stop": {"time_s": 1e-3}}, lambda share: None)  # Loads the data and the engine.
        whole_s = cost_s(experiment, lambda share: None)
        with tempfile.TemporaryDirectory() as folder:
            make(experiment, cut, folder)
            rest_s = cost_s(experiment, lambda share: None, folder)
        what, figure = (
            f"The last fifth of a run on {engine}: {rest_s:.1f} s of {whole_s:.1f}",
            f"{rest_s / whole_s:.0%}",
        )
        report(what, figure, "35%", rest_s / whole_s <= 0.35) if engine == "fast" else print(f"{what:66} {figure:>24}")


def memory(device: str) -> None:
    experiment = {
        "task": {"dataset": "mnist", "model": "mlp", "device": device},
        "workers": {"count": 10_000},
        "algorithm": {"kind": "fedavg", "workers_per_round": 200},
        "messages": {"codec": "topk"},
        "network": {"kind": "links"},
        "measure": {"every": 0},
        "stop": {"rounds": 25},
    }
    gradwave.run(experiment, progress=False)
    peak_gb = max(int(re.findall(r"VmHWM:\s*(\d+)", (c / "status").read_text())[0]) for c in children()) * 1024 / 1e9
    report("Top-k, 10,000 workers, a 0.8 MB model, 25 rounds of 200", f"{peak_gb:.2f} GB", "1.5 GB", peak_gb < 1.5)


def cores(device: str) -> None:
    experiment = tomllib.loads(CNN_EXAMPLE.read_text())
    del experiment["cases"]
    experiment["stop"]["rounds"] = 4  # Of its ten, which are alike.
    make(experiment | {"stop": {"time_s": 1e-3}, "measure": {"samples": 10}}, lambda share: None)  # Loads the data.
    times_s = []
    for count in (1, 2):
        began_s = time.perf_counter()
        make(experiment, lambda share: None, cores=count)
        times_s.append(time.perf_counter() - began_s)
    one_s, two_s = times_s
    what = f"Four rounds of the CNN example on two cores: {two_s:.1f} s against {one_s:.1f}"
    report(what, f"{one_s / two_s:.2f} times as fast", "1.6", one_s / two_s >= 1.6)


def pfl(device: str) -> None:
    if not importlib.util.find_spec("pfl"):
        return print("pfl: skipped, since it is not installed.")
    experiment = {
        "task": {"dataset": pfl_rounds.images, "model": pfl_rounds.network, "test_fraction": 0.0},
        "workers": {"count": pfl_rounds.USERS},
        "algorithm": {"kind": "fedavg", "workers_per_round": pfl_rounds.COHORT, "batch_size": pfl_rounds.BATCH},
        "network": WIFI_6,
        "measure": {"every": 0, "samples": 10},
        "stop": {"rounds": 4},
    }

    def until_the_third(mark: Callable[[], None], share: float) -> None:
        mark()
        if share >= 0.75:
            raise _Cut

    for count in (1, 2):
        command = [sys.executable, HERE / "pfl_rounds.py", str(count), "3"]
        theirs_s = min(json.loads(subprocess.check_output(command, text=True).splitlines()[-1]))
        own_s = min(
            gaps(
                lambda mark, n=count: make(experiment, functools.partial(until_the_third, mark), cores=n),
                time.perf_counter,
            )
        )
        what = f"A round against pfl on {count} of the cores: {own_s:.1f} s against {theirs_s:.1f}"
        report(what, f"{theirs_s / own_s:.2f} times as fast", "over 1", own_s < theirs_s)


def main() -> None:
    parts = {part.__name__: part for part in (small, share, resume, memory, cores, pfl)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.parts:
        parts[name](arguments.device)


if __name__ == "__main__":
    main()
