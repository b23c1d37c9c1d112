"""Real programs: how much traffic this machine carries, and the simulated TCP against the kernel's CUBIC.

    python benchmarks/programs.py [rate]
    python benchmarks/programs.py tcp [--record] [PART OF A CELL'S NAME ...]
    python benchmarks/programs.py crowd

It needs a quiet machine. --record keeps the kernel's figures for the tests and for `gradwave validate`.
"""

import argparse
import csv

from gradwave.commands.validate import report
from gradwave.validation import kernel_tcp


def rate() -> None:
    for name, cell in kernel_tcp.FAST_CELLS.items():
        rate_bps, lag_s = cell.carried()
        print(f"{cell.workers} workers, {name}: {rate_bps / 1e6:.0f} Mb/s, 99% of the lag under {lag_s * 1e3:.2f} ms")


def crowd() -> None:
    print("How much longer the simulated TCP takes when it is set as a namespace's is: a round, and the mean upload")
    for workers in (5, 10, 20, 50, 100):
        cell = kernel_tcp.Cell(workers, 500_000, 6, {"channel_width_hz": 80e6})
        pairs = zip(cell.simulated(), cell.simulated(ratio=200), strict=True)
        print(f"  {workers:3} workers, 500 kB, 80 MHz", *(f"{theirs / usual - 1:+7.0%}" for theirs, usual in pairs))


def record(name: str, runs: list[kernel_tcp.Times]) -> None:
    recorded = kernel_tcp.recorded_runs() | {name: runs}
    with kernel_tcp.RECORDED.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["cell", *kernel_tcp.Times._fields])
        for cell in kernel_tcp.CELLS:
            writer.writerows([cell, *(f"{time_s:.4g}" for time_s in times)] for times in recorded.get(cell, ()))


def tcp(parts: list[str], keep: bool) -> None:
    cells = {name: cell for name, cell in kernel_tcp.CELLS.items() if any(part in name for part in parts or [""])}
    kernel = {}
    for name, cell in cells.items():
        kernel[name] = cell.real()
        if keep:
            record(name, kernel[name])
    simulated = {name: cell.simulated() for name, cell in cells.items()}
    report(kernel_tcp.compare("Simulated TCP against this machine's CUBIC", simulated, kernel), as_json=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["rate", "tcp", "crowd"], nargs="?", default="rate")
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_intermixed_args()
    {"rate": rate, "crowd": crowd, "tcp": lambda: tcp(arguments.parts, arguments.record)}[arguments.what]()
