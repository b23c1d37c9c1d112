"""The fast engine on workload R against plain ns-3, what a megabyte costs, and how that grows. About three minutes."""

import argparse
import dataclasses
import re
import statistics

from baselines.rounds import Rounds
from baselines.timing import children, ours, report
from fast_cells import disc, ring

from gradwave.validation.drawn_cells import KB, MB, Cell

RESNET = Rounds(message_bytes=45 * MB, rounds=20)
FAST = {"engine": "fast", "queue": "airtime"}
"""The radios keep plain ns-3's aggregates, so that the work is the same."""
ENGINES = {"full": {"phy": "full"}, "lean": {"phy": "lean"}, "fast": {"engine": "fast"}}
ROOM = {"channel_width_hz": 80e6, **disc(20, 15)}
KINDS = {
    "802.11ax at 80 MHz in a room": (20, ROOM),
    "The same over UDP": (20, ROOM | {"transport": "udp"}),
    "The same over TCP, with Rayleigh fading": (20, ROOM | {"nakagami_m": 1}),
    "802.11ax at 20 MHz, with hidden terminals": (10, ring(60)),
    "802.11g in a room": (10, {"standard": "802.11g", **disc(10, 15)}),
}
"""Workers, and what differs from the default network."""


def megabytes(cell: Rounds) -> float:
    return 2 * cell.workers * cell.rounds * cell.message_bytes / MB


def fast_cost_s(cell: Rounds) -> float:
    """For each megabyte."""
    return cell.ours(**FAST).cpu_s / megabytes(cell)


def against_ns3(turns: int) -> None:
    """A shared machine's speed drifts, so ratios are taken within a turn, and their median counts."""
    small = Rounds(rounds=1)
    costs_s = [
        (small.plain(1 + turn).cpu_s / megabytes(small), fast_cost_s(RESNET), fast_cost_s(Rounds(rounds=100)))
        for turn in range(turns)
    ]
    plain_s, large_s, small_s = map(statistics.median, zip(*costs_s, strict=True))
    print(f"A round of 2 MB: {plain_s * megabytes(small):.1f} s in plain ns-3, {small_s * megabytes(small):.4f} s fast")
    print(f"  {statistics.median(plain / fast for plain, _, fast in costs_s):.0f}x as fast")
    ratio = statistics.median(plain / fast for plain, fast, _ in costs_s)
    what = f"A round of 45 MB: {large_s * megabytes(RESNET) / RESNET.rounds:.3f} s fast"
    report(what, f"{ratio:.0f}x as fast, per byte", "4000", ratio >= 4000)


def costs(turns: int) -> None:
    print(f"CPU seconds for each megabyte of messages: workers, then {', '.join(ENGINES)}")
    for name, (workers, network) in KINDS.items():
        figures = []
        for engine, choice in ENGINES.items():
            cell = Cell(workers, *((20 * MB, 5) if engine == "fast" else (5 * MB // workers, 1)), network)
            cpu_s = statistics.median(ours(cell.experiment(1, **choice))[0] for _ in range(turns))
            figures.append(cpu_s / (2 * workers * cell.rounds * cell.size_bytes / MB))
        print(f"  {name:44} {workers:3}", *(f"{figure:9.2g}" for figure in figures), flush=True)


def growth(turns: int) -> None:
    def compare(what: str, cells: dict[int, Rounds], limit: float) -> None:
        each_s = [[fast_cost_s(cell) for cell in cells.values()] for _ in range(turns)]
        ratio = statistics.median(turn[-1] / turn[0] for turn in each_s)
        medians_s = map(statistics.median, zip(*each_s, strict=True))
        listed = ", ".join(f"{key}: {1e6 * cost_s:.0f}" for key, cost_s in zip(cells, medians_s, strict=True))
        report(f"Microseconds a MB, by {what}: {listed}", f"{ratio:.2f}x the first", f"{limit:g}", ratio <= limit)

    rounds = {4500 * KB: 100, 45 * MB: 10, 450 * MB: 1}
    compare("kB", {size // KB: Rounds(message_bytes=size, rounds=count) for size, count in rounds.items()}, 1.1)
    rounds = {10: 100, 100: 10, 1000: 1}
    for transport in ("tcp", "udp"):
        cell = Rounds(transport=transport, message_bytes=5 * MB)
        cells = {n: dataclasses.replace(cell, workers=n, rounds=count) for n, count in rounds.items()}
        compare(f"workers, {transport}", cells, 7)


def memory(_: int) -> None:
    cpu_s, (round_s,), _ = dataclasses.replace(RESNET, workers=1000, rounds=1).ours(**FAST)
    peaks_kb = (re.findall(r"VmHWM:\s*(\d+)", (child / "status").read_text())[0] for child in children())
    peak_mb = max(map(int, peaks_kb)) * 1024 / MB
    what = f"1,000 workers, 45 MB: a round of {round_s:.0f} s in {cpu_s:.0f} CPU s"
    report(what, f"{peak_mb:.0f} MB at most", "1000", peak_mb < 1000)


def main() -> None:
    parts = {part.__name__: part for part in (memory, against_ns3, costs, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--turns", type=int, default=3, help="how often to repeat each of the shorter measurements")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.turns)


if __name__ == "__main__":
    main()
