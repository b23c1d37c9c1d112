"""The `ip` network against a plain ns-3 program on LTE, and against the built-in Wi-Fi cell."""

from pathlib import Path
from statistics import fmean, median
from typing import Any

from baselines.rounds import Rounds
from baselines.timing import cpu_s, ours, report

from gradwave.experiment.points import read_experiment
from gradwave.harness.kernel.tables import tables_of
from gradwave.runs.simulation import prepared
from gradwave.validation.cells import plain_cell

ROOT = Path(__file__).resolve().parent.parent
SEEDS = (1, 2, 3)


def in_this_process(experiment: dict[str, Any]) -> tuple[float, float]:
    """The CPU time of a run, and its simulated time."""
    settings = read_experiment(experiment).points[0].settings
    before_s = cpu_s()
    with prepared(settings, 0) as runtime:
        runtime.run()
        (time_s,) = tables_of(runtime)["runs"]["time_s"]
    return cpu_s() - before_s, time_s


def lte() -> None:
    plain = Rounds(workers=5, radius_m=300, message_bytes=500_000, packet_bytes=1250, rounds=3)
    ring = ",".join(["0,0", *["300,0"] * plain.workers])  # Only the distance from the base station matters.
    network = {"kind": "ip", "scenario": f"{ROOT}/examples/lte.py:build"}
    errors, costs = [], []
    for seed in SEEDS:
        expected = plain.plain(seed, lte=True, positions_m=ring)
        experiment = plain.experiment(seed) | {"network": network}
        # A study would load the bindings anew for each run of a scenario. The plain program leaves out its start, too.
        start_up_s = min(in_this_process(experiment | {"stop": {"time_s": 1e-3}})[0] for _ in range(2))
        whole_s, time_s = in_this_process(experiment)
        errors.append(time_s / sum(expected.round_s) - 1)
        costs.append((whole_s - start_up_s) / expected.cpu_s)
    report("LTE: round time against plain ns-3", f"{fmean(errors):+.1%}", "5%", abs(fmean(errors)) <= 0.05)
    report("LTE: CPU time against plain ns-3", f"{median(costs):.2f}x", "1.15x", median(costs) <= 1.15)


def wifi() -> None:
    cell = plain_cell(standard="802.11ac", access_point=True, rate_control="ideal", layout="ring", transport="tcp")
    own = {"kind": "ip", "scenario": f"{ROOT}/tests/ns3_scripts/ip/scenarios.py:wifi_cell"}
    experiment = Rounds(workers=5, message_bytes=500_000, rounds=4).experiment() | {"repetitions": len(SEEDS)}

    def mean_s(network: dict[str, Any]) -> float:
        return fmean(ours(experiment | {"network": network})[1].runs["time_s"])

    error = mean_s(own) / mean_s(cell) - 1
    report("802.11ac as a scenario: round time against the built-in cell", f"{error:+.1%}", "5%", abs(error) <= 0.05)


if __name__ == "__main__":
    lte()
    wifi()
