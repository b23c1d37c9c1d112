"""What OFDMA does to the time of a round of FedAvg, with and without MU-EDCA. About a minute."""

import gradwave
from gradwave.validation.drawn_cells import KB, Cell
from gradwave.validation.wifi_access import NO_MU_EDCA

REPETITIONS = 3
ROOM = {"layout": "disc", "radius_m": 10}
CELLS = (Cell(8, 2600, 10, ROOM), Cell(24, 2600, 4, ROOM), Cell(8, 100 * KB, 3, ROOM))
WAYS = {"EDCA": {}, "OFDMA": {"ofdma": True}, "OFDMA without MU-EDCA": {"ofdma": True, "attributes": NO_MU_EDCA}}


def main() -> None:
    print("A round's mean time, and the least and the most of the repetitions. The first round is left out.")
    for cell in CELLS:
        cases = [{"name": name, "network": network} for name, network in WAYS.items()]
        rounds = gradwave.run(cell.experiment(REPETITIONS) | {"cases": cases}, progress=False).rounds
        ends_s = rounds.groupby(["case", "repetition"], sort=False)["time_s"]
        round_ms = 1e3 * (ends_s.max() - ends_s.min()) / (cell.rounds - 1)
        print(f"{cell.workers} workers, {cell.size_bytes / KB:g} kB")
        for name, own in round_ms.groupby("case", sort=False):
            print(f"  {name:22} {own.mean():6.1f} ms ({own.min():.1f} to {own.max():.1f})", flush=True)


if __name__ == "__main__":
    main()
