"""`gradwave plan` over 1 to 1,000 workers, beside a program that only imports its libraries.

    python benchmarks/plan.py

Times are CPU seconds of the whole process, the least of three tries.
"""

import os
import resource
import subprocess
import sys
import tempfile

LIBRARIES = "import numpy, pydantic.main, scipy.special, typer"
WIDE = ["task.samples=5e7", "network.bandwidth_hz=1e9", "workers.count=1000"]
SYSTEMS = {
    "the paper's": [],
    "1 GHz, 5e7 examples": WIDE,
    "the same, by packet": [*WIDE, "network.delivery=packet"],
}


def cpu_s(*arguments: str) -> float:
    def once() -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, env=environment)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return min(once() for _ in range(3))


def main() -> None:
    print(f"{'system':<22}{'output':<8}{'plan (s)':>10}{'imports (s)':>13}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        outputs = {"JSON": (["--json"], LIBRARIES), "plot": (["--out", folder], f"{LIBRARIES}, matplotlib.figure")}
        for output, (options, imports) in outputs.items():
            imports_s = cpu_s("-c", imports)
            for system, changes in SYSTEMS.items():
                settings = [part for change in changes for part in ("--set", change)]
                plan_s = cpu_s("-m", "gradwave", "plan", "cocoa", "--max-workers", "1000", *settings, *options)
                print(f"{system:<22}{output:<8}{plan_s:>10.2f}{imports_s:>13.2f}{plan_s / imports_s:>7.1f}")


if __name__ == "__main__":
    main()
