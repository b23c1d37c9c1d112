"""gradwave on ns-3 against a plain ns-3 program on the real IP stack, by mean round time. About eight minutes."""

import itertools
import math
import statistics

from baselines.rounds import Rounds
from baselines.timing import report

from gradwave.analysis.statistics import unpaired_difference
from gradwave.validation.cells import PLAIN_TCP

TOLERANCE = 0.05
RADIOS = {"802.11n": 40, "802.11ac": 80, "802.11ax": 80}
"""Each standard's channel width in MHz."""
SIZES = {1: (500_000, 3), 5: (200_000, 6), 20: (100_000, 3)}
"""By the number of workers: the bytes of a message, and the rounds of a run."""
PRECISION = 0.04
FEWEST_SEEDS, MOST_SEEDS = 3, 10
CONSTANT_MCS = 4


def cells() -> list[Rounds]:
    return [
        Rounds(
            standard, RADIOS[standard], mcs=mcs, transport=transport, workers=workers, message_bytes=size, rounds=rounds
        )
        for (workers, (size, rounds)), standard, transport, mcs in itertools.product(
            SIZES.items(), RADIOS, ("tcp", "udp"), (CONSTANT_MCS, None)
        )
    ]


def compare(cell: Rounds) -> tuple[float, float, float]:
    """The plain program's mean round time, our error, and half the width of the error's 95% interval.

    The two programs draw different random numbers, so seeds are added until that interval is narrow.
    """
    plain, ours = [], []
    same_tcp = {"attributes": PLAIN_TCP} if cell.transport == "tcp" else {}
    for seed in range(1, MOST_SEEDS + 1):
        plain.append(statistics.mean(cell.plain(seed).round_s))
        ours.append(statistics.mean(cell.ours(seed, **same_tcp).round_s))
        if seed >= FEWEST_SEEDS:
            gap, plain_s = unpaired_difference(ours, plain), statistics.mean(plain)
            if (noise := (gap.high - gap.value) / plain_s) <= PRECISION:
                break
    return plain_s, gap.value / plain_s, noise


def main() -> None:
    errors = []
    for cell in cells():
        plain_s, error, noise = compare(cell)
        errors.append(error)
        rate = "ideal" if cell.mcs is None else f"MCS {cell.mcs}"
        what = f"{cell.standard}, {cell.transport}, {rate}, {cell.workers} workers: {1e3 * plain_s:.1f} ms"
        report(what, f"{error:+.1%} +- {noise:.1%}", f"{TOLERANCE:.0%}", abs(error) <= TOLERANCE)
    print(f"Mean error {statistics.mean(errors):+.1%}; root mean square {math.hypot(*errors) / len(errors) ** 0.5:.1%}")


if __name__ == "__main__":
    main()
