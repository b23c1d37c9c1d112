"""Workload R on gradwave's ns-3 engine, against the plain ns-3 program. About a minute."""

import statistics

from baselines.rounds import Rounds
from baselines.timing import report

TURNS = 3
TARGET = 2.5


def main() -> None:
    """A shared machine's speed drifts, so ratios are taken within a turn, and their median counts."""
    cell = Rounds(rounds=1)
    turns = [
        (cell.plain(seed), cell.ours(seed, phy="lean"), cell.ours(seed, phy="full")) for seed in range(1, TURNS + 1)
    ]
    plain_s = statistics.median(plain.cpu_s for plain, _, _ in turns) / cell.rounds
    print(f"Workload R with {cell.message_bytes:,}-byte messages: plain ns-3 takes {plain_s:.1f} CPU s for a round")
    print(f"  full PHY: {statistics.median(plain.cpu_s / full.cpu_s for plain, _, full in turns):.2f}x as fast")
    ratios = [plain.cpu_s / lean.cpu_s for plain, lean, _ in turns]
    ratio = statistics.median(ratios)
    report(
        f"  lean PHY ({min(ratios):.2f} to {max(ratios):.2f})", f"{ratio:.2f}x as fast", f"{TARGET}", ratio >= TARGET
    )
    error = max(
        abs(ours / reference - 1)
        for _, lean, full in turns
        for ours, reference in zip(lean.round_s + lean.upload_s, full.round_s + full.upload_s, strict=True)
    )
    report("  its largest error against the full PHY, in any round or upload", f"{error:.2%}", "1%", error <= 0.01)


if __name__ == "__main__":
    main()
