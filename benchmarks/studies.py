"""How `gradwave run` scales with jobs and with runs. Run it alone, on two or more idle cores.

python benchmarks/studies.py [jobs] [runs]
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

STUDY_S = 62
LEAST_SPEED_UP = 1.7
MOST_TIME_GROWTH = 11
MOST_MEMORY_GROWTH = 1.5
POINTS = 3
"""Of the demo."""

# The command, which also tells its own peak memory: that of its children, which hold torch, would hide it.
_COMMAND = """
import atexit, resource, sys
from gradwave.commands.cli import main
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
main()
"""


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    own_mb: float
    largest_mb: float
    tables: list[bytes]


def study(repetitions: int, *options: str) -> Cost:
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as printed:
        arguments = ["run", "demo", "--set", f"repetitions={repetitions}", "--out", out, *options]
        start_s = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-c", _COMMAND, *arguments], stdout=printed, stderr=printed)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start_s
        printed.seek(0)
        if status:
            sys.exit(printed.read())
        own_kb = int(printed.readlines()[-1])
        tables = [path.read_bytes() for path in sorted(Path(out).glob("*.parquet"))]
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, own_kb / 1024, usage.ru_maxrss / 1024, tables)


def jobs() -> bool:
    options = "--set", "network.phy=full", "--set", "stop.time_s=20"
    study(1, "--set", "stop.time_s=0.1")  # Compiles what is not cached yet.
    one, four = study(1, *options), study(4, *options)
    repetitions = math.ceil(STUDY_S / max(0.05, (four.wall_s - one.wall_s) / 3))
    alone, paired = study(repetitions, *options), study(repetitions, *options, "--jobs", "2")
    speed_up, same = alone.wall_s / paired.wall_s, alone.tables == paired.tables
    print(f"{POINTS * repetitions} runs: {alone.wall_s:.1f} s with one job, {paired.wall_s:.1f} s with two")
    print(f"  two jobs are {speed_up:.2f} times as fast (target: {LEAST_SPEED_UP} or more)")
    print(
        f"  they take {paired.cpu_s / alone.cpu_s:.2f} times the CPU time; the tables {'match' if same else 'DIFFER'}"
    )
    return same and speed_up >= LEAST_SPEED_UP


def runs() -> bool:
    """With cheap runs, so that what is measured is the study's own work."""
    options = "--set", "network.engine=fast", "--set", "task.train=false"
    study(1, *options)
    costs = {repetitions: study(repetitions, *options) for repetitions in (1, 40, 400)}
    start, small, large = costs.values()
    for count, cost in costs.items():
        memory = f"{cost.own_mb:.0f} MB in the command, {cost.largest_mb:.0f} MB in its largest process"
        print(f"{POINTS * count:4} runs: {cost.cpu_s:5.1f} CPU-s; {memory}")
    time_growth = large.cpu_s / small.cpu_s
    net_growth = (large.cpu_s - start.cpu_s) / (small.cpu_s - start.cpu_s)
    memory_growth = max(large.own_mb / small.own_mb, large.largest_mb / small.largest_mb)
    print(
        f"  time grows {time_growth:.1f} times (target: {MOST_TIME_GROWTH} or less), {net_growth:.1f} net of start-up"
    )
    print(f"  peak memory grows {memory_growth:.2f} times (target: under {MOST_MEMORY_GROWTH})")
    return time_growth <= MOST_TIME_GROWTH and memory_growth < MOST_MEMORY_GROWTH


if __name__ == "__main__":
    parts = {"jobs": jobs, "runs": runs}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"no such part: {', '.join(unknown)}; choose from {', '.join(parts)}")
    met = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(met) else "A target was missed.")
