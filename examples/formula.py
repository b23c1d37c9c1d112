"""When does a round take 2 x workers x bytes / rate? Holds that formula against the fast engine, and draws the result.

python examples/formula.py formula.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gradwave

WORKERS, SIZE_BYTES, ROUNDS, REPETITIONS = 10, 2_000_000, 3, 3
ROOM = {"layout": "ring", "radius_m": 5}
CELLS = {
    "802.11g": ROOM | {"standard": "802.11g"},
    "802.11ax, 20 MHz": ROOM,
    "802.11ax, 80 MHz": ROOM | {"channel_width_hz": 80e6},
}


def simulate(network, workers=WORKERS, size_bytes=SIZE_BYTES, repetitions=REPETITIONS, **algorithm):
    """Rounds of FedAvg in which computing takes no time."""
    experiment = {
        "repetitions": repetitions,
        "task": {"train": False},
        "workers": {"count": workers, "sample_time_s": 0},
        "algorithm": {"kind": "fedavg", **algorithm},
        "messages": {"size_bytes": size_bytes},
        "network": {"engine": "fast", **network},
        "stop": {"rounds": ROUNDS},
    }
    return gradwave.run(experiment, progress=False)


def goodput_bps(network):
    """What iperf3 would measure: the throughput of a long TCP transfer, with one worker alone in the cell."""
    transfers = simulate(network, workers=1, size_bytes=50_000_000, repetitions=1).transfers
    return 8 * transfers.size_bytes.sum() / (transfers.delivered_s - transfers.sent_s).sum()


def formula_s(rate_bps, workers=WORKERS, size_bytes=SIZE_BYTES):
    return 2 * workers * 8 * size_bytes / rate_bps


def round_s(network, **options):
    runs = simulate(network, **options).runs
    return (runs.time_s / runs.rounds).mean()


def alone_at(distance_m):
    return {"positions_m": [[0, 0], [distance_m, 0]]}


def sizes(rates_bps, values=(0.01, 0.03, 0.1, 0.3, 1, 3, 10)):
    def ratio(name, size_bytes):
        return round_s(CELLS[name], size_bytes=size_bytes) / formula_s(rates_bps[name], size_bytes=size_bytes)

    return pd.DataFrame({name: {mb: ratio(name, round(mb * 1e6)) for mb in values} for name in CELLS})


def crowds(rate_bps, values=(1, 2, 5, 10, 20, 50, 100)):
    def ratio(network, workers):
        return round_s(network, workers=workers, repetitions=1) / formula_s(rate_bps, workers)

    cells = {"by default": ROOM, "with RTS/CTS": ROOM | {"rts_cts": True}}
    return pd.DataFrame({name: {count: ratio(cell, count) for count in values} for name, cell in cells.items()})


def mixed_rates(values=(0, 1, 2, 3, 5)):
    near_bps, far_bps = goodput_bps(alone_at(5)), goodput_bps(alone_at(90))
    print(f"Goodput at 5 m: {near_bps / 1e6:.1f} Mb/s; at 90 m: {far_bps / 1e6:.1f} Mb/s")
    rows = {}
    for far in values:
        rates_bps = np.array([far_bps] * far + [near_bps] * (WORKERS - far))
        positions_m = [[0, 0], *([90 if worker < far else 5, worker / 10] for worker in range(WORKERS))]
        simulated_s = round_s({"positions_m": positions_m})
        rows[far] = {
            "with the mean rate": simulated_s / formula_s(rates_bps.mean()),
            "with each worker's own rate": simulated_s / formula_s(rates_bps, workers=1).sum(),
        }
    return pd.DataFrame(rows).T


def other_traffic(rate_bps, values=(5, 10, 20, 40, 60, 80)):
    rows = {}
    for mbps in values:
        neighbour = {"position_m": [12, 0], "stations": 4, "radius_m": 3, "rate_bps": mbps * 1e6}
        simulated_s = round_s(ROOM | {"neighbours": [neighbour]})
        rows[mbps] = {
            "with the quiet rate": simulated_s / formula_s(rate_bps),
            "with the rate that is left": simulated_s / formula_s(rate_bps - mbps * 1e6),
        }
    return pd.DataFrame(rows).T


def hidden_terminals(values=(10, 30, 40, 50, 60, 70, 80)):
    """Two groups of workers on opposite sides of the access point. The formula gets the rate at their distance."""
    rows = {}
    for distance_m in values:
        cell = {"positions_m": [[0, 0], *([distance_m * (-1) ** worker, worker / 10] for worker in range(WORKERS))]}
        expected_s = formula_s(goodput_bps(alone_at(distance_m)))
        rows[distance_m] = {
            "by default": round_s(cell) / expected_s,
            "with RTS/CTS": round_s(cell | {"rts_cts": True}) / expected_s,
            "over UDP": round_s(cell | {"transport": "udp"}) / expected_s,
        }
    return pd.DataFrame(rows).T


def deadlines(rate_bps, values=(0.6, 0.7, 0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.2, 1.3)):
    received = {
        share: simulate(ROOM, deadline_s=share * formula_s(rate_bps)).rounds.received.mean() for share in values
    }
    return pd.DataFrame({"simulated": received})


def draw(tables):
    figure, panels = plt.subplots(2, 3, figsize=(10, 6), layout="constrained")
    for axes, ((title, across), table) in zip(panels.flat, tables.items(), strict=True):
        table.plot(ax=axes, marker="o", markersize=4, title=title, xlabel=across)
        if title == "Deadlines":
            axes.step([table.index[0], 1, table.index[-1]], [0, WORKERS, WORKERS], "k--", where="post", label="formula")
            axes.set(ylabel="Updates in time")
        else:
            axes.axhspan(0.9, 1.1, color="0.85")
            axes.set(ylabel="Simulated time / formula", ylim=(0, max(2, 1.1 * table.max().max())))
        if table.index[-1] >= 100 * table.index[0] > 0:
            axes.set(xscale="log")
            axes.xaxis.set_major_formatter("{x:g}")
        axes.legend(frameon=False, fontsize=9)
    return figure


if __name__ == "__main__":
    rates_bps = {name: goodput_bps(cell) for name, cell in CELLS.items()}
    print((pd.Series(rates_bps, name="Goodput (Mb/s)") / 1e6).round(1).to_frame())
    default_bps = rates_bps["802.11ax, 20 MHz"]
    tables = {
        ("A quiet room", "Size of the model (MB)"): sizes(rates_bps),
        ("Many workers", "Workers"): crowds(default_bps),
        ("Mixed rates", "Workers at 90 m, of ten"): mixed_rates(),
        ("Other traffic", "The neighbour's traffic (Mb/s)"): other_traffic(default_bps),
        ("Hidden terminals", "Distance to the access point (m)"): hidden_terminals(),
        ("Deadlines", "Deadline / formula"): deadlines(default_bps),
    }
    for (title, across), table in tables.items():
        print(f"\n{title}\n{table.rename_axis(across).round(2)}")
    draw(tables).savefig(sys.argv[1])
