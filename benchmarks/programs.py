"""Real programs: how much traffic two cores carry, and the simulated TCP against the kernel's CUBIC.

    python benchmarks/programs.py rate
    python benchmarks/programs.py tcp [--record] [--repetitions N] [PART OF A CELL'S NAME ...]

It needs a quiet machine. --record keeps the kernel's figures for the tests and for `gradwave validate`.
"""

import argparse
import csv

from gradwave.commands.validate import report
from gradwave.validation import kernel_tcp


def rate() -> None:
    for name, cell in kernel_tcp.FAST_CELLS.items():
        rate_bps, lag_s = kernel_tcp.carried(cell)
        print(f"{cell.workers} workers, {name}: {rate_bps / 1e6:.0f} Mb/s, 99% of the lag under {lag_s * 1e3:.2f} ms")


def tcp(parts: list[str], repetitions: int, record: bool) -> None:
    cells = {name: cell for name, cell in kernel_tcp.CELLS.items() if any(part in name for part in parts or [""])}
    kernel = {name: cell.real(repetitions) for name, cell in cells.items()}
    if record:
        rows = kernel_tcp.recorded() | kernel
        with kernel_tcp.RECORDED.open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["cell", *kernel_tcp.Times._fields])
            writer.writerows([name, *(f"{time_s:.4g}" for time_s in times)] for name, times in rows.items())
    simulated = {name: cell.simulated() for name, cell in cells.items()}
    report(kernel_tcp.compare("Simulated TCP against this machine's CUBIC", simulated, kernel), as_json=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["rate", "tcp"])
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--repetitions", type=int, default=1)
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_intermixed_args()
    rate() if arguments.what == "rate" else tcp(arguments.parts, arguments.repetitions, arguments.record)
