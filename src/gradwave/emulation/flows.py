"""The programs' flows, as rows of the `flows` and `traffic` tables."""

from typing import Any

import numpy as np

from gradwave.harness.networks.protocol import Columns
from gradwave.harness.support.nanoseconds import NS_PER_S

_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp"}
_UNITS, _FATES = ("packets", "bytes"), ("offered", "delivered", "dropped")


def flow_tables(relay: Any, others: Columns) -> dict[str, Columns]:
    """`others` holds the flows of the cell's own traffic, which keep their numbers."""
    first, flows, samples = len(others.get("flow", ())), relay.flows(), relay.samples()
    count, numbers = len(flows["src"]), samples["flow"]
    counts = {f"{unit}_{fate}": samples[f"{unit}_{fate}"] for unit in _UNITS for fate in _FATES}

    def totals(values: list[int]) -> Any:
        return np.bincount(np.array(numbers, int), values, count).astype(int)

    own = {name: totals(values) for name, values in counts.items()}
    for unit in _UNITS:
        own[f"{unit}_queued"] = own[f"{unit}_offered"] - own[f"{unit}_delivered"] - own[f"{unit}_dropped"]
    rows = {name: values.tolist() for name, values in own.items()} | flows
    rows |= {
        "flow": list(range(first, first + count)),
        "kind": ["program"] * count,
        "protocol": [_PROTOCOLS.get(number, str(number)) for number in flows["protocol"]],
        "delay_s": _mean_delays_s(totals(samples["delay_ns"]).tolist(), rows["packets_delivered"]),
    }
    traffic = {
        "flow": [first + number for number in numbers],
        **{end: [flows[end][number] for number in numbers] for end in ("src", "dst")},
        "time_s": [time_ns / NS_PER_S for time_ns in samples["time_ns"]],
        **counts,
        "delay_s": _mean_delays_s(samples["delay_ns"], samples["packets_delivered"]),
    }
    joined = {name: others.get(name, [None] * first) + rows.get(name, [None] * count) for name in others | rows}
    return {"flows": joined, "traffic": traffic}


def _mean_delays_s(sums_ns: list[int], packets: list[int]) -> list[float | None]:
    return [sum_ns / count / NS_PER_S if count else None for sum_ns, count in zip(sums_ns, packets, strict=True)]
