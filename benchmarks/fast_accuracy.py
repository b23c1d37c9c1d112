"""The fast engine's error against ns-3, whose side of the 100 drawn cells takes about ten CPU-minutes.

ns-3 runs on the lean PHY, which gives the full PHY's results sooner. Its results are kept in gradwave's cache folder,
and are used again for as long as its bridge's source is the same.
"""

import argparse
import hashlib
import json
import math
import re
import statistics
from typing import NamedTuple

import pandas as pd
from baselines.timing import report
from fast_cells import FEATURES, Cell, drawn

import gradwave
from gradwave.harness.support.engine import SOURCE
from gradwave.harness.support.files import cache_folder, file_digest
from gradwave.ns3_scripts.wifi import network

METRICS = {"round_s": "round", "upload_s": "upload"}
FAST_REPETITIONS = 12


class Error(NamedTuple):
    """Relative to ns-3's mean. `noise` is half the width of its 95% interval."""

    value: float
    noise: float

    def verdict(self, tolerance: float) -> str:
        excess = abs(self.value) - tolerance
        return "within" if excess <= 0 else "unsure" if excess <= self.noise else "MISSED"


def means(results: gradwave.Results) -> pd.DataFrame:
    """A row for each repetition."""
    rounds = results.rounds.groupby("repetition")["time_s"]
    uploads = results.transfers.query("src > 0 and outcome in ('delivered', 'partial')")
    upload_s = (uploads["delivered_s"] - uploads["sent_s"]).groupby(uploads["repetition"]).mean()
    return pd.DataFrame({"round_s": rounds.max() / rounds.count(), "upload_s": upload_s})


def on_ns3(cell: Cell, any_source: bool) -> pd.DataFrame:
    experiment = cell.experiment(cell.repetitions)
    name = hashlib.sha256(json.dumps(experiment).encode()).hexdigest()[:16]
    path = cache_folder() / "references" / f"{name}.json"
    source = [
        network.library().stem,
        *map(file_digest, sorted([*network.CPP.parent.glob("*.py"), *SOURCE.glob("host/**/*.*")])),
    ]
    kept = json.loads(path.read_text()) if path.exists() else None
    if not kept or not (any_source or kept["source"] == source):
        kept = {"source": source, "means": means(gradwave.run(experiment, progress=False)).to_dict("list")}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(kept))
    return pd.DataFrame(kept["means"])


def compare(name: str, cell: Cell, any_source: bool) -> dict[str, Error]:
    """The fast engine's spread stands in for that of ns-3, which runs too few repetitions to show its own."""
    reference = on_ns3(cell, any_source)
    fast = means(gradwave.run(cell.experiment(FAST_REPETITIONS, engine="fast"), progress=False))
    noise = 2 * fast.std() / fast.mean() * math.sqrt(1 / len(reference) + 1 / len(fast))
    errors = {metric: Error(fast[metric].mean() / reference[metric].mean() - 1, noise[metric]) for metric in METRICS}
    figures = (
        f"{reference[metric].mean():8.4f} s {error.value:+6.1%} ±{error.noise:5.1%} {error.verdict(cell.tolerance):6}"
        for metric, error in errors.items()
    )
    print(f"{name:80} {cell.workers:2} {cell.size_bytes / 1000:6g} kB {cell.rounds:3}", *figures, flush=True)
    return errors


def summarise(errors: list[Error], tolerance: float) -> str:
    verdicts = [error.verdict(tolerance) for error in errors]
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("within", "unsure", "MISSED"))
    sizes = [abs(error.value) for error in errors]
    bias = statistics.mean(error.value for error in errors)
    return f"{counts}; mean {bias:+.1%}, median size {statistics.median(sizes):.1%}, largest {max(sizes):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="?", choices=("drawn", "features"), default="drawn")
    parser.add_argument("--first-seed", type=int, default=0, help="of the 100 drawn cells")
    parser.add_argument("--only", default="", help="a regular expression for the names of the cells to run")
    parser.add_argument("--any-source", action="store_true", help="use kept results of an older bridge too")
    options = parser.parse_args()
    print("Workers, size and rounds; then for the mean round and upload, ns-3's time and the error.")
    print("An error is unsure if it is beyond the tolerance, but its 95% interval reaches within it.")
    seeds = range(options.first_seed, options.first_seed + 100)
    cells = FEATURES if options.cells == "features" else dict(map(drawn, seeds))
    cells = {name: cell for name, cell in cells.items() if re.search(options.only, name)}
    errors = {name: compare(name, cell, options.any_source) for name, cell in cells.items()}
    for tolerance in sorted({cell.tolerance for cell in cells.values()}):
        for metric, title in METRICS.items():
            alike = [errors[name][metric] for name, cell in cells.items() if cell.tolerance == tolerance]
            print(f"{title}, {tolerance:.0%}: {summarise(alike, tolerance)}")
    within = sum(
        all(abs(error.value) <= cells[name].tolerance for error in own.values()) for name, own in errors.items()
    )
    report(
        "Cells whose rounds and uploads are both within",
        f"{within} of {len(cells)}",
        "95%",
        within >= 0.95 * len(cells),
    )


if __name__ == "__main__":
    main()
