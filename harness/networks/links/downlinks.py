"""Max-min fair shares of the workers' downlinks, where several senders can reach one worker at once."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar


class _Limited(Protocol):
    offered_bps: float


Flow = TypeVar("Flow", bound=_Limited)


class Downlinks(Generic[Flow]):
    """Which flows use which downlinks. A broadcast uses several, at one rate."""

    def __init__(self, rates_bps: Sequence[float]) -> None:
        self._rates_bps = rates_bps
        self._users: dict[int, dict[Flow, None]] = defaultdict(dict)
        self._uses: dict[Flow, list[int]] = {}
        self._changed: set[int] = set()

    def place(self, flow: Flow, receivers: Sequence[int]) -> None:
        """From now on the flow uses the downlinks of these receivers, and no others."""
        for node in self._uses.pop(flow, ()):
            del self._users[node][flow]
            self._changed.add(node)
        if limited := [node for node in receivers if self._rates_bps[node] < math.inf]:
            self._uses[flow] = limited
            for node in limited:
                self._users[node][flow] = None
                self._changed.add(node)

    def share(self) -> dict[Flow, float]:
        """The rates of the flows that the changes since the last call can have affected."""
        rates_bps: dict[Flow, float] = {}
        while self._changed:
            nodes = [self._changed.pop()]
            seen = set(nodes)
            for node in nodes:  # It grows by the downlinks that a broadcast ties to these.
                tied = {other for flow in self._users[node] for other in self._uses[flow]} - seen
                seen |= tied
                nodes += sorted(tied)
            self._changed -= seen
            rates_bps |= self._fill(nodes)
        return rates_bps

    def _fill(self, nodes: list[int]) -> dict[Flow, float]:
        """Progressive filling."""
        spare_bps = {node: self._rates_bps[node] for node in nodes}
        rising = {node: dict(self._users[node]) for node in nodes if self._users[node]}
        rates_bps: dict[Flow, float] = {}
        while rising:
            level_bps, fullest = min((spare_bps[node] / len(flows), node) for node, flows in rising.items())
            slower = {flow: None for flows in rising.values() for flow in flows if flow.offered_bps <= level_bps}
            for flow in slower or list(rising[fullest]):
                rates_bps[flow] = min(flow.offered_bps, level_bps)
                for node in self._uses[flow]:
                    spare_bps[node] -= rates_bps[flow]
                    del rising[node][flow]
                    if not rising[node]:
                        del rising[node]
        return rates_bps
