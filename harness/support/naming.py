"""Nodes and lists, as messages name them."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

_MOST_LISTED = 12


def named_nodes(nodes: Iterable[int]) -> str:
    """In order, each once, and consecutive workers as a range.

    >>> named_nodes([3]), named_nodes(range(1, 11)), named_nodes([9, 0, 1, 2, 4, 5, 6])
    ('worker 3', 'workers 1-10', 'the server and workers 1, 2, 4-6, 9')
    """
    numbers = set(nodes)
    workers = sorted(numbers - {0})
    ranges = []
    for _, pairs in itertools.groupby(enumerate(workers), lambda pair: pair[1] - pair[0]):
        run = [str(worker) for _, worker in pairs]
        ranges += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    if len(ranges) > _MOST_LISTED:
        ranges = [*ranges[: _MOST_LISTED - 1], "...", f"{ranges[-1]} ({len(workers):,} in all)"]
    names = ["the server"] if 0 in numbers else []
    if workers:
        names.append(f"worker{'s' * (len(workers) > 1)} {', '.join(ranges)}")
    return " and ".join(names)


def listed(names: Sequence[str]) -> str:
    """
    >>> listed(list("abcdefghijklmnop"))
    'a, b, c, d, e, f, g, h, i, j, k, 4 more, p'
    """
    if len(names) > _MOST_LISTED + 1:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED:,} more", names[-1]]
    return ", ".join(names)


def natural_order(name: str) -> tuple[Any, ...]:
    """
    >>> sorted(["site10", "site2", "lab"], key=natural_order)
    ['lab', 'site2', 'site10']
    """
    return [(len(part), part) if i % 2 else part for i, part in enumerate(re.split("0*([0-9]+)", name))], name
