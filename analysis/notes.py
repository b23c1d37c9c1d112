"""The notes of many runs, without repeating what differs only in its figures."""

import re
from collections.abc import Iterable
from typing import TypeVar

Owner = TypeVar("Owner")

_FIGURES = re.compile(r"(workers? )?\b\d[\d.,% -]*(in all)?|[()]")
_GRAVEST = (
    "The run stalled",
    "The model diverged",
    "The model was never updated",
    "No update ever arrived",
    "Never entered the model",
)
"""How the notes start that put a result in doubt. The causes follow them, and accounts of the data come last."""


def _rank(note: str) -> int:
    ranks = (rank for rank, start in enumerate(_GRAVEST) if note.startswith(start))
    return next(ranks, len(_GRAVEST) + note.startswith("Data:"))


def group_notes(texts: Iterable[tuple[Owner, object]]) -> list[tuple[str, list[Owner]]]:
    """Each kind of note with the owners of the runs that left it, the gravest first and then the commonest.

    Args:
        texts: For each run, its owner, such as its point, and its `notes`.

    >>> group_notes([(0, "Late: worker 1, by 2 s."), (1, "Late: workers 3-6, 9, by 0.5 s."), (2, None)])
    [('Late: worker 1, by 2 s. (Figures of one run.)', [0, 1])]
    """
    kinds: dict[str, list[tuple[str, Owner]]] = {}
    for owner, text in texts:
        for note in text.splitlines() if isinstance(text, str) else ():
            kinds.setdefault(_FIGURES.sub("", note), []).append((note, owner))
    groups = []
    for left in sorted(kinds.values(), key=lambda left: (_rank(left[0][0]), -len(left))):
        varies = len({note for note, _ in left}) > 1
        groups.append((left[0][0] + " (Figures of one run.)" * varies, [owner for _, owner in left]))
    return groups
