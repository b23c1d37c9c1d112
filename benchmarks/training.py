"""FedAvg on an instant network beside a bare PyTorch loop and Flower's simulation, and its memory over 100 rounds.

    python benchmarks/training.py [--flower PYTHON]

The job is McMahan et al.'s: the 784-200-200-10 network on MNIST, 100 workers, 10 a round, one epoch, batch 10.
gradwave is given the bare loop's own module, so it takes the path of any user's model.
Times are CPU seconds per round, on one thread, without start-up or evaluation. PYTHON is an interpreter that has
torch and flwr[simulation]. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from bare_fedavg import BATCH, RATE, SAMPLED, WORKERS, bare_rounds, network

from gradwave.experiment.points import read_experiment
from gradwave.runs.simulation import simulate
from gradwave.training.data import load_data

ROUNDS, TURNS = 5, 4
MEMORY_ROUNDS = 100
FLOWER_LIMIT_S = 240
MODEL_MB = 199_210 * 4 / 1e6


def gradwave_rounds(rounds: int, after_round: Callable[[], None], samples: int | None = None) -> None:
    algorithm = {"kind": "fedavg", "workers_per_round": SAMPLED, "batch_size": BATCH, "learning_rate": RATE}
    experiment = {
        "task": {"dataset": "mnist", "model": network, "samples": samples},
        "workers": {"count": WORKERS},
        "algorithm": algorithm,
        "network": {"kind": "links"},
        "measure": {"every": 0},
        "stop": {"rounds": rounds + 1},  # The last round reports no progress.
    }
    simulate(read_experiment(experiment).points[0].settings, 0, lambda share: after_round())


def round_times_s(run: Callable[[int, Callable[[], None]], None]) -> list[float]:
    marks: list[float] = []
    run(ROUNDS + 1, lambda: marks.append(time.process_time()))
    return torch.tensor(marks, dtype=torch.float64).diff().tolist()


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def flower_round_s(python: str, inputs: torch.Tensor, targets: torch.Tensor) -> dict[str, float] | None:
    if subprocess.run([python, "-c", "import flwr, ray, torch"], capture_output=True).returncode:
        print(f"Flower: skipped, since {python} lacks flwr[simulation] or torch. Name another with --flower.")
        return None
    with tempfile.TemporaryDirectory() as folder:
        torch.save((inputs, targets), Path(folder, "data.pt"))
        script = Path(__file__).with_name("flower_fedavg.py")
        result, log = Path(folder, "result.json"), Path(folder, "log")
        with log.open("w") as output:
            # In a group of its own: where Ray fails to start, Flower waits for ever.
            command = [python, str(script), folder, str(ROUNDS)]
            flower = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                flower.wait(FLOWER_LIMIT_S)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(flower.pid, signal.SIGKILL)
            flower.wait()
        if not result.exists():
            sys.exit(f"Flower failed, or took over {FLOWER_LIMIT_S} s:\n{log.read_text()[-2000:]}")
        return dict(json.loads(result.read_text()))


def verdict(what: str, value: float, limit: float) -> bool:
    print(f"{what}: {value:.2f} (at most {limit:g}: {'met' if value <= limit else 'MISSED'})")
    return value <= limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flower", metavar="PYTHON", default=sys.executable)
    python = parser.parse_args().flower
    torch.set_num_threads(1)

    # First, while the heap has no freed room in which growth could hide. Fewer samples keep it short.
    memory: list[float] = []
    gradwave_rounds(MEMORY_ROUNDS, lambda: memory.append(resident_mb()), samples=6000)
    print(f"Resident MB after rounds 1, 10, 50 and 100: {', '.join(f'{memory[k]:.0f}' for k in (0, 9, 49, 99))}")
    met = [verdict("Growth from round 1, in models", (max(memory) - memory[0]) / MODEL_MB, SAMPLED)]

    inputs, targets = load_data("mnist").train.batch(slice(None))
    ours, bare = [], []
    for _ in range(TURNS):
        ours += round_times_s(gradwave_rounds)
        bare += round_times_s(lambda rounds, after_round: bare_rounds(inputs, targets, rounds, after_round))
    ours_s, bare_s = statistics.median(ours), statistics.median(bare)
    print(f"A round: gradwave {ours_s:.3f} s, bare loop {bare_s:.3f} s")
    met.append(verdict("Against the bare loop", ours_s / bare_s, 1.15))

    if flower := flower_round_s(python, inputs, targets):
        print(
            f"A round of Flower {flower['version']}: {flower['cpu_s']:.3f} s, or {flower['wall_s']:.3f} s of wall time"
        )
        met.append(verdict("Against Flower", ours_s / flower["cpu_s"], 1))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
