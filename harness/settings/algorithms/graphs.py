"""Undirected graphs over the workers, which count from 1."""

import itertools
from collections.abc import Iterable, Sequence

Graph = dict[int, list[int]]
"""Each worker's neighbours, in order."""


def graph_of(shape: str | Iterable[Sequence[int]], workers: int) -> Graph:
    """A ring, a full or an exponential graph, or one with the given edges.

    >>> graph_of("ring", 4)[1], graph_of("exponential", 8)[1], graph_of([[3, 1]], 3)
    ([2, 4], [2, 3, 5, 7, 8], {1: [3], 2: [], 3: [1]})
    """
    ids = range(1, workers + 1)
    if isinstance(shape, str):
        powers = [2**power for power in range((workers - 1).bit_length())]
        steps: Iterable[int] = {"ring": powers[:1], "full": range(1, workers), "exponential": powers}[shape]
        shape = ((id, (id - 1 + step) % workers + 1) for id, step in itertools.product(ids, steps))
    neighbours: dict[int, set[int]] = {id: set() for id in ids}
    for one, other in shape:
        neighbours[one].add(other)
        neighbours[other].add(one)
    return {id: sorted(others) for id, others in neighbours.items()}


def components(graph: Graph) -> list[set[int]]:
    """The connected parts, the largest first."""
    parts, unseen = [], set(graph)
    while unseen:
        frontier = {min(unseen)}
        part = set(frontier)
        while frontier := {other for id in frontier for other in graph[id]} - part:
            part |= frontier
        parts.append(part)
        unseen -= part
    return sorted(parts, key=len, reverse=True)
