"""The four result tables of a finished run."""

from collections.abc import Iterable
from typing import Any

from gradwave.harness.clock import NS_PER_S
from gradwave.harness.network import SERVER
from gradwave.harness.recorder import Row
from gradwave.harness.runtime import Runtime
from gradwave.harness.states import unprofiled_models

Columns = dict[str, list[Any]]

_NO_COLUMNS: Row = {}


def tables_of(runtime: Runtime) -> dict[str, Columns]:
    accounts = runtime.network.accounts()
    workers = [_worker_row(runtime, worker) | accounts[worker] for worker in runtime.workers]
    for row in workers:
        if "radio_energy_j" in row:
            row["energy_j"] = row["radio_energy_j"] + row["compute_energy_j"]
    return {
        "runs": _columns(_run_rows(runtime, workers, accounts[SERVER])),
        "rounds": _columns(runtime.recorder.rounds),
        "transfers": _transfers(runtime),
        "workers": _columns(workers),
    }


def _columns(rows: list[Row]) -> Columns:
    names = {name: None for row in rows for name in row}
    return {name: [row.get(name) for row in rows] for name in names}


def _worker_row(runtime: Runtime, worker: int) -> Row:
    compute_s = runtime.nodes[worker]._compute_time_s()
    row = {
        "worker": worker,
        "samples": sum(track.learner.samples(worker) for track in runtime.recorder.tracks.values()),
        "updates_used": runtime.updates_used[worker],
        "compute_s": compute_s,
        "compute_energy_j": compute_s * runtime.settings.workers.compute_powers_w[worker - 1],
    }
    if runtime.controllers:
        row["persistence"] = runtime.controllers.persistence[worker]
    return row


def _run_rows(runtime: Runtime, workers: list[Row], server: Row) -> list[Row]:
    time_s = runtime.clock.now_ns / NS_PER_S

    def rate_bps(column: str) -> float:
        return 8 * sum(row[column] for row in workers) / time_s if time_s else 0.0

    common = {
        "background_bps": rate_bps("background_bytes_delivered"),
        "background_offered_bps": rate_bps("background_bytes_offered"),
        "notes": "\n".join([*runtime.notes, *_warnings(runtime)]),
        **{f"server_{name}": value for name, value in server.items() if name.startswith("packets_")},
    }
    if "energy_j" in workers[0]:
        common["energy_j"] = sum(row["energy_j"] for row in workers)
    rows = []
    for task, track in runtime.recorder.tracks.items():
        loss, accuracy = track.measure()
        own = {
            "stop_reason": track.stop_reason or runtime.stop_reason,
            "rounds": track.rounds,
            "updates": track.updates,
            "time_s": time_s,
            "loss": loss,
            "accuracy": accuracy,
        }
        rows.append(({} if task is None else {"task": task}) | own | common | track.summary)
    return rows


def _warnings(runtime: Runtime) -> Iterable[str]:
    cut_off = [w for w in runtime.workers if runtime.messages_lost[w] and not runtime.messages_arrived[w]]
    if cut_off:
        names = ", ".join(f"worker {worker}" for worker in cut_off[:10])
        more = f" and {len(cut_off) - 10} more" if len(cut_off) > 10 else ""
        yield f"Out of reach: {names}{more}. Messages were lost on the way, and no update ever arrived."
    if runtime.settings.algorithm.kind != "none" and (models := unprofiled_models(runtime.settings)):
        yield f"The profile was not measured on {', '.join(models)}, and gives its general speed. See gradwave profile."
    if runtime.stop_reason == "stalled":
        yield "The run stalled: it waits for a message that was lost or cannot get through, or its clock stands still."
    if runtime.stop_reason == "diverged":
        yield "The model diverged (NaN or infinity). Try a smaller algorithm.learning_rate."
    elif runtime.settings.algorithm.kind != "none" and not any(t.updates for t in runtime.recorder.tracks.values()):
        yield "The model was never updated. Allow more time for each round, or make the messages smaller."


def _transfers(runtime: Runtime) -> Columns:
    deliveries = runtime.deliveries
    outcomes = [delivery.outcome for delivery in deliveries]
    ended_s = [outcome.time_ns / NS_PER_S if outcome else None for outcome in outcomes]
    statuses = [outcome.status if outcome else "pending" for outcome in outcomes]
    columns: Columns = {
        "round": [delivery.round for delivery in deliveries],
        "src": [delivery.transfer.src for delivery in deliveries],
        "dst": [delivery.dst for delivery in deliveries],
        "purpose": ["competing" if delivery.competing else delivery.transfer.purpose for delivery in deliveries],
        "size_bytes": [delivery.transfer.size_bytes for delivery in deliveries],
        "sent_s": [delivery.sent_ns / NS_PER_S for delivery in deliveries],
        "delivered_s": [
            time_s if status in ("delivered", "partial") else None
            for time_s, status in zip(ended_s, statuses, strict=True)
        ],
        "outcome": statuses,
        "ended_s": ended_s,
        "used_s": [None if delivery.used_ns is None else delivery.used_ns / NS_PER_S for delivery in deliveries],
        "attempts": [outcome.attempts if outcome else None for outcome in outcomes],
        "queue_s": [outcome.queue_ns / NS_PER_S if outcome else None for outcome in outcomes],
        "contention_s": [outcome.contention_ns / NS_PER_S if outcome else None for outcome in outcomes],
        "air_s": [outcome.air_ns / NS_PER_S if outcome else None for outcome in outcomes],
        "lost_bytes": [
            sum(end - start for start, end in outcome.lost_ranges) if outcome and outcome.lost_ranges else 0
            for outcome in outcomes
        ],
    }
    if None not in runtime.recorder.tracks:
        columns["task"] = [delivery.task for delivery in deliveries]
    return columns | _columns([delivery.columns or _NO_COLUMNS for delivery in deliveries])
