"""The result tables of a finished run."""

from gradwave.harness.kernel.notes import notes_of
from gradwave.harness.kernel.recorder import Row, without_scores
from gradwave.harness.kernel.runtime import Runtime
from gradwave.harness.networks.protocol import SERVER, Columns

_ROUND_COLUMNS = ("round", "updated", "time_s", "loss", "accuracy", "received", "queue_packets")


def tables_of(runtime: Runtime) -> dict[str, Columns]:
    accounts = runtime.network.accounts()
    workers = [_worker_row(runtime, worker) | accounts[worker] for worker in runtime.workers]
    for row in workers:
        if "radio_energy_j" in row:
            row["energy_j"] = row["radio_energy_j"] + row["compute_energy_j"]
    return {
        "runs": _columns(_run_rows(runtime, workers, accounts[SERVER])),
        "rounds": _columns(runtime.recorder.rounds) or {name: [] for name in _ROUND_COLUMNS},
        "transfers": runtime.exchange.ledger.columns(with_task=None not in runtime.recorder.tracks),
        "workers": _columns(workers),
        **{name: columns for name, columns in runtime.network.tables().items() if columns},
    }


def _columns(rows: list[Row]) -> Columns:
    names = {name: None for row in rows for name in row}
    return {name: [row.get(name) for row in rows] for name in names}


def _worker_row(runtime: Runtime, worker: int) -> Row:
    compute_s = runtime.nodes[worker]._compute_time_s()
    row = {
        "worker": worker,
        "samples": sum(track.learner.samples(worker) for track in runtime.recorder.tracks.values()),
        "updates_used": runtime.exchange.updates_used[worker],
        "compute_s": compute_s,
        "compute_energy_j": compute_s * runtime.settings.workers.compute_powers_w[worker - 1],
    }
    if runtime.settings.measure.workers:
        row |= runtime.recorder.measure_worker(worker)
    if runtime.controllers:
        row["persistence"] = runtime.controllers.persistence[worker]
    return row


def _run_rows(runtime: Runtime, workers: list[Row], server: Row) -> list[Row]:
    time_s = runtime.clock.now_s

    def rate_bps(column: str) -> float:
        return 8 * sum(row[column] for row in workers) / time_s if time_s else 0.0

    common = {
        "background_bps": rate_bps("background_bytes_delivered"),
        "background_offered_bps": rate_bps("background_bytes_offered"),
        "notes": "\n".join(notes_of(runtime, workers)),
        **{f"server_{name}": value for name, value in server.items() if name.startswith("packets_")},
    }
    if "energy_j" in workers[0]:
        common["energy_j"] = sum(row["energy_j"] for row in workers)
    rows = []
    for task, track in runtime.recorder.tracks.items():
        own = {
            "stop_reason": "diverged" if track.has_diverged() else track.stop_reason or runtime.course.stop_reason,
            "rounds": track.rounds,
            "updates": track.updates,
            "time_s": track.time_s if track.stop_reason else time_s,
            **track.measure(),
        }
        row = ({} if task is None else {"task": task}) | own | common | track.summary
        rows.append(without_scores(row) if own["stop_reason"] == "diverged" else row)
    return rows
