"""How long `gradwave report` takes, in CPU seconds of the whole command.

python benchmarks/report.py
"""

import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from baselines.timing import report

MANY_POINTS = f"""
task.train = false
algorithm.kind = "fedavg"
network.engine = "fast"
stop.rounds = 5

[sweep]
"messages.size_bytes" = {list(range(1001, 1031))}
"workers.count" = {list(range(2, 12))}
"""
TURNS = 3


def cpu_s(*arguments: str | Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "gradwave", *arguments], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(what: str, pairs_s: list[tuple[float, float]], most: float) -> None:
    ours_s, other_s = (statistics.median(own) for own in zip(*pairs_s, strict=True))
    figure = f"{ours_s:.1f} s / {other_s:.1f} s = {ours_s / other_s:.2f}"
    report(what, figure, f"{most:.2f} or less", ours_s <= most * other_s)


def main(folder: Path) -> None:
    few, many = folder / "few", folder / "many.toml"
    cpu_s("run", "demo", "--no-plot", "--out", few)
    cpu_s("report", few)  # Fills the caches of fonts.
    print(f"The demo's 3 points: {statistics.median(cpu_s('report', few) for _ in range(TURNS)):.1f} s")

    many.write_text(MANY_POINTS)
    cpu_s("run", many, "--no-plot", "--set", "workers.count=2", "--out", folder / "compiled")
    pairs_s = []
    for turn in range(TURNS):
        study_s = cpu_s("run", many, "--no-plot", "--out", folder / str(turn))
        pairs_s.append((cpu_s("report", folder / str(turn)), study_s))
    compare("300 points: the report, against the study", pairs_s, 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
