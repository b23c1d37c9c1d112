"""The cellular network's part of a run that trains the `mlp` on MNIST, with 100 workers selected for each round."""

import gc
import time
from collections import Counter
from typing import Any

from baselines.timing import report

from gradwave.experiment.points import read_experiment
from gradwave.harness.kernel.building import build_network, build_program
from gradwave.harness.kernel.runtime import Runtime
from gradwave.harness.kernel.tables import tables_of
from gradwave.harness.support.seeds import Seeds

ROUNDS = 10


class Timed:
    """Stands for the network, and counts the CPU time of every call to it."""

    def __init__(self, network: Any, spent_s: Counter[str]) -> None:
        self._network, self._spent_s = network, spent_s

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._network, name)

        def timed(*arguments: Any) -> Any:
            began_s = time.process_time()
            result = member(*arguments)
            self._spent_s["once" if name in ("accounts", "tables") else "rounds"] += time.process_time() - began_s
            return result

        return timed if callable(member) else member


def costs_s(workers: int, train: bool, **network: Any) -> Counter[str]:
    """Of the network in the rounds, of the network at the start and the end, and of the run once its data is loaded."""
    experiment = {
        "task": {"dataset": "mnist", "model": "mlp", "train": train},
        "workers": {"count": workers},
        "algorithm": {"kind": "fedavg", "workers_per_round": 100},
        "network": {"kind": "cellular", **network},
        "measure": {"every": 0},  # Measuring every round would flatter the network.
        "stop": {"rounds": ROUNDS},
    }
    gc.collect()
    settings, seeds, spent_s = read_experiment(experiment).points[0].settings, Seeds(1, 0), Counter[str]()
    program, began_s = build_program(settings, seeds), time.process_time()
    timed: Any = Timed(build_network(settings, seeds), spent_s)
    spent_s["once"] += time.process_time() - began_s
    runtime = Runtime(settings, seeds, timed, program)
    runtime.run()
    tables_of(runtime)
    spent_s["run"] += time.process_time() - began_s
    return spent_s


if __name__ == "__main__":
    gc.disable()  # A full collection takes 0.2 s, and would be charged to whichever part it fell in.
    costs_s(100, train=False, access="over_the_air")  # Loads the libraries.
    for network in ({"allocation": "equal"}, {"allocation": "finish_together"}, {"access": "over_the_air"}):
        spent_s = costs_s(10_000, train=True, **network)
        share = (spent_s["once"] + spent_s["rounds"]) / spent_s["run"]
        what = f"10,000 workers, {', '.join(network.values())}: the network's share"
        report(what, f"{share:.1%} of {spent_s['run']:.1f} s", "under 10%", share < 0.1)
    few, many = (min((costs_s(n, train=False) for _ in range(3)), key=lambda s: s["rounds"]) for n in (100, 10_000))
    ratio = many["rounds"] / few["rounds"]
    figure = f"{ratio:.2f} ({1000 * many['rounds'] / ROUNDS:.1f} ms)"
    report("The network's cost of a round, with 9,900 idle workers over none", figure, "under 1.2", ratio < 1.2)
    print(f"Placing 10,000 workers and making their rows takes {1000 * many['once']:.0f} ms, once in a run.")
