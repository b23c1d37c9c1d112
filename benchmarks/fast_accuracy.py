"""The fast engine's error against ns-3, cell by cell. The 100 drawn cells take about ten CPU-minutes.

`gradwave validate --engines` makes the same comparison, and lists only the cells that miss.
"""

import argparse
import re
import statistics

from baselines.timing import report
from fast_cells import FEATURES

from gradwave.validation import wifi_drawn
from gradwave.validation.drawn_cells import drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="?", choices=("drawn", "features"), default="drawn")
    parser.add_argument("--first-seed", type=int, default=wifi_drawn.SEEDS.start, help="of the drawn cells")
    parser.add_argument("--only", default="", help="a regular expression for the names of the cells to run")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + len(wifi_drawn.SEEDS))
    print("Workers, size and rounds; then for the mean round and upload, ns-3's time, the error and its 99% interval.")
    compared = []
    for name, cell in FEATURES.items() if options.cells == "features" else map(drawn, seeds):
        if re.search(options.only, name):
            compared.append(checks := wifi_drawn.compare(name, cell))
            figures = (f"{one.expected:8.4f} s {one.error:+6.1%} ±{one.noise:5.1%} {one.verdict}" for one in checks)
            print(f"{name:80} {cell.workers:2} {cell.size_bytes / 1000:6g} kB {cell.rounds:3}", *figures, flush=True)
    for title, checks in zip(("Rounds", "Uploads"), zip(*compared, strict=True), strict=True):
        for tolerance in sorted({check.tolerance for check in checks}):
            errors = [check.error for check in checks if check.tolerance == tolerance]
            sizes = list(map(abs, errors))
            print(
                f"{title}: {sum(size <= tolerance for size in sizes)} of {len(sizes)} within {tolerance:.0%}; mean"
                f" {statistics.mean(errors):+.1%}, median size {statistics.median(sizes):.1%}, largest {max(sizes):.1%}"
            )
    count = wifi_drawn.summary(compared)[0]
    report("Cells with both within", f"{count.measured} of {count.expected}", "95%", count.verdict == "pass")


if __name__ == "__main__":
    main()
