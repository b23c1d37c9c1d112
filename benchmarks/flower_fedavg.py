"""The job of training.py in Flower's simulation, which that script runs as `flower_fedavg.py FOLDER ROUNDS`.

It reads FOLDER/data.pt and writes FOLDER/result.json. CPU time counts all of Ray's processes.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path


def stay_local(folder: Path) -> None:
    """No telemetry, and loopback only. Call this before importing Flower or Ray."""
    os.environ.update(
        FLWR_TELEMETRY_ENABLED="0",
        FLWR_DISABLE_UPDATE_CHECK="1",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_ADDRESS="local",
        RAY_worker_niceness="0",
        RAY_TMPDIR=str(folder),
        HOME=str(folder),
        OMP_NUM_THREADS="1",
    )
    # Without this file Ray asks the clouds' metadata services where it runs, even with its statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")


def main(folder: Path, rounds: int) -> None:
    stay_local(folder)
    import flwr
    import ray  # noqa: F401 - it brings psutil
    import torch
    from bare_fedavg import SAMPLED, WORKERS, network, train_epoch
    from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid, ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    us = sys.modules["psutil"].Process()
    client, server = ClientApp(), ServerApp()
    marks: list[tuple[float, float]] = []

    @client.train()
    def train(message: Message, context: Context) -> Message:
        data = torch.load(folder / "data.pt", mmap=True)
        inputs, targets = (part.chunk(WORKERS)[int(context.node_config["partition-id"])] for part in data)
        model = network()
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        train_epoch(model, inputs, targets)
        reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(targets)})}
        return Message(RecordDict(reply), reply_to=message)

    class Timed(FedAvg):
        def aggregate_train(self, server_round, replies):
            replies = list(replies)
            assert len(replies) == SAMPLED and not any(reply.has_error() for reply in replies)
            averaged = super().aggregate_train(server_round, replies)
            cpu_s = sum(sum(process.cpu_times()[:2]) for process in (us, *us.children(recursive=True)))
            marks.append((cpu_s, time.monotonic()))
            return averaged

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        strategy = Timed(fraction_train=SAMPLED / WORKERS, fraction_evaluate=0, min_available_nodes=WORKERS)
        strategy.start(grid, ArrayRecord(network().state_dict()), num_rounds=rounds + 1)

    backend = {"init_args": {"num_cpus": 1, "num_gpus": 0}, "client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server, client, WORKERS, backend_config=backend)
    cpu_s, wall_s = map(statistics.median, torch.tensor(marks, dtype=torch.float64).diff(dim=0).T.tolist())
    (folder / "result.json").write_text(json.dumps({"version": flwr.__version__, "cpu_s": cpu_s, "wall_s": wall_s}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
