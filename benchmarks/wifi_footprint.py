"""Start-up against the stock bindings' import, and memory over many runs and over a long one."""

import subprocess
import sys
import tempfile
import time
from typing import Any

from baselines.timing import children, report, stock

import gradwave
from gradwave.validation.cells import plain_cell

BUILD_A_NETWORK = """
import time
from gradwave.harness.support.seeds import Seeds
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
settings = parse(RunSettings, {"workers": {"count": 10}, "network": {"phy": "full"}})
started_s = time.process_time()
from gradwave.harness.kernel.building import build_network
build_network(settings, Seeds(1, 0)).advance(1)
print(time.process_time() - started_s)
"""
TRAFFIC: dict[str, Any] = {
    "algorithm": {"kind": "none", "window_s": 10.0},
    "network": plain_cell(background_load=0.5, phy="full"),
}


def wall_s(*arguments: str) -> float:
    started_s = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gradwave", *arguments], check=True, capture_output=True)
    return time.perf_counter() - started_s


def child_mb(experiment: dict[str, Any]) -> float:
    """What the child holds after this study."""
    gradwave.run(experiment, progress=False)
    [child] = children()
    return int((child / "statm").read_text().split()[1]) * 4096 / 1e6


def main() -> None:
    def load_s() -> float:
        return float(subprocess.check_output([sys.executable, "-c", BUILD_A_NETWORK], text=True).splitlines()[-1])

    ours_s, stock_s = min(load_s() for _ in range(4)), min(stock("w", 0.07)["import_s"] for _ in range(2))
    what = f"ns-3 loaded and a network built: {ours_s:.2f} s; stock import: {stock_s:.1f} s"
    report(what, f"{ours_s / stock_s:.3f} of it", "0.1", ours_s / stock_s <= 0.1)
    print(f"gradwave --help: {wall_s('--help'):.2f} s")
    one_round = ("run", "demo", "--no-plot", "--set", "repetitions=1", "--set", "stop.rounds=1")
    with tempfile.TemporaryDirectory() as folder:
        print(f"The whole command, for one round of training: {wall_s(*one_round, '--out', folder):.1f} s")

    few, many = (child_mb(TRAFFIC | {"repetitions": count, "stop": {"time_s": 1}}) for count in (20, 200))
    report(
        f"Memory after 20 runs: {few:.1f} MB; after 200 more: {many:.1f} MB",
        f"{many / few - 1:+.1%}",
        "flat",
        many < 1.02 * few,
    )
    for engine, time_s in (({"phy": "lean"}, 200), ({"engine": "fast"}, 2000)):
        network = plain_cell(background_load=0.5, **engine)
        short, long = (child_mb(TRAFFIC | {"network": network, "stop": {"time_s": s}}) for s in (time_s, 10 * time_s))
        what = f"Memory, {next(iter(engine.values()))}, {time_s} s: {short:.1f} MB; {10 * time_s} s: {long:.1f} MB"
        report(what, f"{long / short - 1:+.1%}", "flat", long < 1.02 * short)


if __name__ == "__main__":
    main()
