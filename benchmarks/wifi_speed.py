"""gradwave's three Wi-Fi engines against a standalone C++ ns-3 program, on the same workloads. About five minutes."""

from dataclasses import dataclass
from typing import Any

from baselines.timing import ours, report, standalone, stock

from gradwave.harness.settings.wifi import RETRY_LIMIT

ENGINES = {"full": {"phy": "full"}, "lean": {"phy": "lean"}, "fast": {"engine": "fast"}}
PACKET_BYTES = 1250
TRIES = 2
"""The least of these counts, since noise only adds time."""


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
            "network": network | ENGINES[engine],
            "stop": {"time_s": time_s},
        }

    def cost(self, engine: str) -> tuple[float, float]:
        """CPU seconds and packets delivered, for each simulated second."""
        if engine == "C++":
            cpu_s, packets = standalone(**vars(self))
            return cpu_s / self.time_s, packets / self.time_s
        # The fast engine would be done before the clock could tell, and storing a study is part of start-up.
        time_s = self.time_s * (50 if engine == "fast" and self.workers == 10 else 1)
        cpu_s, results = ours(self.experiment(engine, time_s))
        return cpu_s / time_s, results.workers["packets_delivered"].sum() / time_s


def scaling(workers: int) -> Workload:
    return Workload(30, workers, mbps=1, packets_per_s=70, window_s=0.07)


W = Workload(60, packets_per_s=430, window_s=0.07)
TARGETS = {
    "workload W": (W, {"full": 1 / 1.1, "lean": 3, "fast": 30}),
    "10 saturated workers": (Workload(20, saturated=True), {"lean": 3, "fast": 500}),
    "traffic alone": (Workload(30, packets_per_s=430), {"fast": 500}),
    "1 MB messages": (Workload(30, round_packets=800), {"fast": 500}),
    "500 workers": (scaling(500), {"lean": 20}),
}


def main() -> None:
    for name, (workload, targets) in TARGETS.items():
        tries = [{engine: workload.cost(engine) for engine in ("C++", *targets)} for _ in range(TRIES)]
        best = {engine: min(costs[engine] for costs in tries) for engine in tries[0]}
        print(f"{name}: C++ takes {best['C++'][0] * workload.time_s:.2f} s, at {best['C++'][1]:.0f} packets/s")
        for engine, target in targets.items():
            ratio = best["C++"][0] / best[engine][0]
            report(
                f"  {engine}, at {best[engine][1]:.0f} packets/s",
                f"{ratio:.3g}x as fast",
                f"{target:.3g}",
                ratio >= target,
            )
        if workload is W:
            print(f"  stock bindings: {best['C++'][0] * W.time_s / stock('w', W.time_s)['work_s']:.2f}x as fast")

    print("CPU microseconds for each packet delivered, by workers")
    for engine in ENGINES:
        counts = (10, 100) if engine == "full" else (10, 100, 1000)
        costs = {count: scaling(count).cost(engine) for count in counts}
        each_us = {count: 1e6 * cpu_s / packets for count, (cpu_s, packets) in costs.items()}
        growth = max(each_us[count] / each_us[count // 10] for count in counts[1:])
        listed = ", ".join(f"{count}: {us:.0f}" for count, us in each_us.items())
        report(f"  {engine}: {listed}", f"{growth:.1f}x at 10x the workers", "10", growth <= 10)
        if engine == "lean":
            report("  lean, 1,000 workers", f"{1 / costs[1000][0]:.1f}x real time", "1", costs[1000][0] < 1)


if __name__ == "__main__":
    main()
