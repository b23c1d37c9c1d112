"""Settings of the algorithms in which workers send to each other: gossip, all-reduce and hierarchies."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from gradwave.harness.settings.algorithms.aggregation import AggregationSettings
from gradwave.harness.settings.algorithms.federated import FederatedSettings
from gradwave.harness.settings.algorithms.graphs import components, graph_of
from gradwave.harness.settings.base import Count, Duration, is_number
from gradwave.harness.settings.capabilities import Need
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.support.errors import InputError, suggest
from gradwave.harness.support.naming import named_nodes

GRAPHS = ("ring", "full", "exponential", "range")
MOST_EDGES = 500_000
"""Two messages for each must stay within the runtime's limit on the backlog."""
_DENSE_CODECS = ("none", "float16", "int8")
_CAUTIOUS_STEP = 0.3


def _is_worker(value: Any) -> bool:
    return is_number(value) and value >= 1 and value == int(value)


def _lists_of_workers(value: Any) -> list[list[int]] | None:
    if isinstance(value, list) and all(isinstance(row, list) and row and all(map(_is_worker, row)) for row in value):
        return [[int(id) for id in row] for row in value]
    return None


def _graph(value: Any) -> str | list[list[int]]:
    if isinstance(value, str):
        if value not in GRAPHS:
            raise ValueError(f"{value!r} is not a graph; {suggest(value, GRAPHS)} (or a list of edges)")
        return value
    edges = _lists_of_workers(value)
    if edges is None or any(len(edge) != 2 or edge[0] == edge[1] for edge in edges):
        raise ValueError("an edge is two different workers, counted from 1, as in [[1, 2], [2, 3]]")
    return edges


def _groups(value: Any) -> int | list[list[int]]:
    if groups := int(value) if _is_worker(value) else _lists_of_workers(value):
        return groups
    raise ValueError("give the number of groups, or each group's workers, counted from 1, as in [[1, 2], [3, 4]]")


def _check_workers(key: str, rows: list[list[int]], count: int) -> None:
    if (highest := max(itertools.chain([0], *rows))) > count:
        raise InputError(f"{key}: there is no worker {highest} among {count}; see workers.count")


class ServerlessSettings(FederatedSettings):
    kind: str

    def needs(self) -> Iterable[Need]:
        key = f'algorithm.kind: "{self.kind}"'
        return [Need("peers", key), Need("whole messages", key)]

    def settle(self, run: CommonSettings) -> None:
        super().settle(run)
        if run.messages.changed("model_codec"):
            raise InputError(f'messages.model_codec: "{self.kind}" has no downlink; use messages.codec')


class GossipSettings(ServerlessSettings):
    """Workers train locally, exchange models with their neighbours, and mix them with Metropolis weights."""

    builder = "gradwave.training.algorithms.decentralized.gossip:Gossip"
    has_instant_reference = False  # Another network may give another graph.

    kind: Literal["gossip"] = "gossip"
    graph: Annotated[str | list[list[int]], PlainValidator(_graph)] = "ring"
    """`ring` (by worker number), `full`, `exponential`, `range` (whoever can be reached), or a list of edges."""
    deadline_s: Duration | None = None
    """A round ends this long after it began, and workers mix the models that are in. By default it waits for all."""
    broadcast: bool = False
    """Send one copy of a model to all neighbours at once. On Wi-Fi nothing acknowledges or repairs it."""
    consensus_step: Annotated[float, Field(gt=0, le=1)] | None = None
    """How far a worker moves towards its neighbours' models (gamma). By default 1, or 0.3 with a codec other than
    `float16` and `int8`."""

    def needs(self) -> Iterable[Need]:
        return [*super().needs(), *([Need("broadcast", "algorithm.broadcast")] if self.broadcast else [])]

    def settle(self, run: CommonSettings) -> None:
        super().settle(run)
        count = run.workers.count
        self.consensus_step = self.consensus_step or (1.0 if run.messages.codec in _DENSE_CODECS else _CAUTIOUS_STEP)
        if run.messages.changed("error_feedback"):
            raise InputError("messages.error_feedback: gossip always sends later what a codec left out; remove it")
        if self.graph in ("full", "range") and math.comb(count, 2) > MOST_EDGES:
            raise InputError(f'algorithm.graph: "{self.graph}" is too large for {count} workers; use "exponential"')
        if isinstance(self.graph, list):
            _check_workers("algorithm.graph", self.graph, count)
            if apart := components(graph_of(self.graph, count))[1:]:
                cut_off = named_nodes(sorted(itertools.chain(*apart)))
                raise InputError(f"algorithm.graph: it is not connected; add edges that join {cut_off} to the rest")


class AllReduceSettings(ServerlessSettings):
    """Workers train locally, and average their changes by ring all-reduce, in the order of their numbers."""

    builder = "gradwave.training.algorithms.decentralized.allreduce:AllReduce"

    kind: Literal["allreduce"] = "allreduce"


class HierarchicalSettings(AggregationSettings, FederatedSettings):
    """HierFAVG: each group's first worker averages that group, and the server averages the groups."""

    builder = "gradwave.training.algorithms.decentralized.hierarchical:Hierarchical"

    kind: Literal["hierarchical"] = "hierarchical"
    groups: Annotated[int | list[list[int]], PlainValidator(_groups)] | None = None
    """The number of groups, each of consecutive workers, or a list of each group's workers. By default there are as
    many groups as the square root of `workers.count`."""
    local_rounds: Annotated[Count, Field(le=10**6)] = 1
    """How many rounds a group makes for each round of the server (kappa_2)."""
    deadline_s: Duration | None = None
    """A round within a group ends this long after it began, with the updates that are in. By default it waits."""

    def needs(self) -> Iterable[Need]:
        key = 'algorithm.kind: "hierarchical"'
        return [Need("peers", key), Need("unicast downlink", key)]

    def settle(self, run: CommonSettings) -> None:
        super().settle(run)
        count = run.workers.count
        self.groups = self.groups or round(math.sqrt(count))
        if isinstance(self.groups, int):
            if self.groups > count:
                raise InputError(f"algorithm.groups: {self.groups} is more than the {count} workers")
            return
        _check_workers("algorithm.groups", self.groups, count)
        places = Counter(itertools.chain(*self.groups))
        for id in (id for id in range(1, count + 1) if places[id] != 1):
            raise InputError(f"algorithm.groups: worker {id} is listed {places[id]} times; list each worker once")

    def members(self, workers: int) -> list[list[int]]:
        """
        >>> HierarchicalSettings(groups=2).members(5)
        [[1, 2, 3], [4, 5]]
        """
        if isinstance(self.groups, list):
            return self.groups
        count = self.groups or 1
        firsts = [1 - (-number * workers // count) for number in range(count + 1)]
        return [list(range(first, following)) for first, following in itertools.pairwise(firsts)]
