"""Repetitions of the csma-mnist preset for each core-second, against the stock bindings with a plain torch loop."""

import tomllib

from baselines.timing import ours, report, stock

from gradwave.experiment.points import PRESETS

REPETITIONS = 4


def main() -> None:
    preset = tomllib.loads((PRESETS / "csma-mnist.toml").read_text()) | {"repetitions": REPETITIONS}
    stock_s = min(stock("mnist", REPETITIONS)["work_s"] / REPETITIONS for _ in range(2))
    print(f"Stock bindings and a plain loop: {1 / stock_s:.2f} repetitions a core-second")
    for engine in ("ns3", "fast"):
        experiment = preset | {"network": preset["network"] | {"engine": engine}}
        each_s = min(ours(experiment)[0] / REPETITIONS for _ in range(2))
        what = f"gradwave, engine = {engine}: {1 / each_s:.2f} repetitions a core-second"
        report(what, f"{stock_s / each_s:.1f}x as many", "1", stock_s / each_s >= 1)


if __name__ == "__main__":
    main()
