"""gradwave's three Wi-Fi engines against a standalone C++ ns-3 program, on the same workloads. About six minutes."""

import argparse
import contextlib
import io
import itertools
import statistics
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from baselines.timing import ours, report, standalone, stock

from gradwave.harness.kernel.building import build_network
from gradwave.harness.networks.protocol import Transfer
from gradwave.harness.settings.networks.wifi import RETRY_LIMIT
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.nanoseconds import to_ns
from gradwave.harness.support.seeds import Seeds
from gradwave.validation.cells import plain_cell

ENGINES = {"full": {"phy": "full"}, "lean": {"phy": "lean"}, "fast": {"engine": "fast"}}
NETWORK_ALONE = "lean, the network alone"
PACKET_BYTES = 1250


class Cost(NamedTuple):
    """For each simulated second."""

    cpu_s: float
    packets: float
    attempts: float = 0


@dataclass(frozen=True)
class Workload:
    """The fields are the standalone program's options."""

    time_s: float
    workers: int = 10
    mbps: int = 11
    packets_per_s: float = 0
    saturated: bool = False
    window_s: float = 0
    round_packets: int = 0

    def experiment(self, engine: str, time_s: float) -> dict[str, Any]:
        algorithm: dict[str, Any] = {"kind": "none", "window_s": 1.0}
        if self.window_s:
            algorithm = {"kind": "windowed_gd", "window_s": self.window_s, "stale": "skip", "close_early": False}
        elif self.round_packets:
            algorithm = {"kind": "fedavg"}
        network = {
            "rate_bps": self.mbps * 1e6,
            "downlink": "instant",
            "background_bps": self.packets_per_s * 8 * PACKET_BYTES,
            "background_pattern": "saturated" if self.saturated else "poisson",
            "attributes": {RETRY_LIMIT: 65535},
        }
        return {
            "task": {"dataset": "digits", "train": False},
            "workers": {"count": self.workers, "sample_time_s": 0.0},
            "algorithm": algorithm,
            "messages": {"size_bytes": PACKET_BYTES * (self.round_packets or 1)},
            "network": plain_cell(**network, **ENGINES[engine]),
            "stop": {"time_s": time_s},
        }

    def cost(self, engine: str) -> Cost:
        if engine == "C++":
            cpu_s, packets = standalone(**vars(self))
            return Cost(cpu_s / self.time_s, packets / self.time_s)
        if engine == NETWORK_ALONE:
            return self._network_cost()
        # The fast engine would be done before the clock could tell, and making a results folder is start-up.
        time_s = self.time_s * (1 if engine != "fast" or self.workers > 10 else 10 if self.window_s else 100)
        cpu_s, results = ours(self.experiment(engine, time_s))
        return Cost(cpu_s / time_s, *results.workers[["packets_delivered", "attempts"]].sum() / time_s)

    def _network_cost(self) -> Cost:
        """Driven as the C++ program drives it: no model goes to the workers, and no table is made."""
        settings = parse(RunSettings, self.experiment("lean", self.time_s))
        with (
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.closing(build_network(settings, Seeds(1, 0))) as network,
        ):
            started_s, senders, ids = time.process_time(), {}, itertools.count()
            idle = list(range(1, self.workers + 1))
            for window in range(1, round(self.time_s / self.window_s) + 1):
                for worker in idle:
                    senders[id := next(ids)] = worker
                    network.send(Transfer(id, worker, (0,), PACKET_BYTES))
                idle = []
                while outcomes := network.advance(to_ns(window * self.window_s)):
                    idle += [senders.pop(outcome.transfer_id) for outcome in outcomes]
            cpu_s = time.process_time() - started_s
            packets = sum(account["packets_delivered"] for account in network.accounts())
        return Cost(cpu_s / self.time_s, packets / self.time_s)


def scaling(workers: int) -> Workload:
    return Workload(30, workers, mbps=1, packets_per_s=70, window_s=0.07)


W = Workload(60, packets_per_s=430, window_s=0.07)
TARGETS: dict[str, tuple[Workload, int, dict[str, float | None]]] = {
    "workload W": (W, 5, {"full": 1 / 1.1, "lean": 3, "fast": 30}),
    "10 saturated workers": (Workload(20, saturated=True), 3, {"lean": 3, "fast": 500}),
    "traffic alone": (Workload(30, packets_per_s=430), 3, {"fast": 500}),
    "1 MB messages": (Workload(30, round_packets=800), 3, {"fast": 500}),
    "500 workers": (scaling(500), 1, {NETWORK_ALONE: 20, "lean": None}),
}
"""Each workload, how often all take their turn at it, and how many times as fast as C++ each should be."""


def compare(name: str, workload: Workload, turns: int, targets: dict[str, float | None]) -> None:
    """A shared machine's speed drifts, so ratios are taken within a turn, and their median counts."""
    costs = [{engine: workload.cost(engine) for engine in ("C++", *targets)} for _ in range(turns)]
    baseline_s = statistics.median(turn["C++"].cpu_s for turn in costs) * workload.time_s
    print(f"{name}: C++ takes {baseline_s:.2f} s, at {costs[0]['C++'].packets:.0f} packets/s")
    for engine, target in targets.items():
        ratios = [turn["C++"].cpu_s / turn[engine].cpu_s for turn in costs]
        ratio = statistics.median(ratios)
        what = f"  {engine}, at {costs[0][engine].packets:.0f} packets/s ({min(ratios):.4g} to {max(ratios):.4g})"
        if target is None:
            print(f"{what}: {ratio:.4g}x as fast")
        else:
            report(what, f"{ratio:.4g}x as fast", f"{target:.3g}", ratio >= target)
    if workload is W:
        print(f"  stock bindings: {baseline_s / stock('w', W.time_s)['work_s']:.2f}x as fast")


def growth(engine: str) -> None:
    counts = (10, 100) if engine == "full" else (10, 100, 1000)
    costs = {count: scaling(count).cost(engine) for count in counts}
    each_us = {count: 1e6 * cost.cpu_s / cost.attempts for count, cost in costs.items()}
    most = max(each_us[count] / each_us[count // 10] for count in counts[1:])
    listed = ", ".join(f"{count}: {us:.0f}" for count, us in each_us.items())
    report(f"  {engine}: {listed}", f"{most:.1f}x at 10x the workers", "10", most <= 10)
    if engine == "lean":
        report("  lean, 1,000 workers", f"{1 / costs[1000].cpu_s:.1f}x real time", "1", costs[1000].cpu_s < 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*TARGETS, "growth"], default=[*TARGETS, "growth"])
    for name in parser.parse_args().only:
        if name in TARGETS:
            compare(name, *TARGETS[name])
            continue
        print("CPU microseconds for each data frame on the air, by workers")
        for engine in ENGINES:
            growth(engine)


if __name__ == "__main__":
    main()
