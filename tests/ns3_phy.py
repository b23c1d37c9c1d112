"""ns-3's frame durations and error rates. Run this file to sample the fast engine's error curves from ns-3 again."""

from pathlib import Path

import numpy as np

from gradwave.harness.support.engine import SOURCE
from gradwave.harness.support.native import Library, load
from gradwave.ns3_scripts.simulator.wheel import ns3_flags

HERE = Path(__file__).resolve().parent
TABLES = SOURCE / "phy/error_tables.h"


def ns3_phy():
    files = (HERE / "ns3_phy.h", HERE / "ns3_phy.cc")
    return load(Library("ns3-phy", files[0], files, ns3_flags("core", "network", "wifi"))).ns3_phy


def sample(mode, bits):
    """A row of the file: the part of the curve that lies between certain loss and none."""
    phy, width_mhz = ns3_phy(), 40 if mode == "VhtMcs9" else 20
    # ns-3's tables have points a quarter of a decibel apart or more. Its formulas need finer steps.
    step_db, hopeless = (0.25, 1) if bits > 1 else (0.1, 0.1)
    snrs_db = np.arange(-14 / step_db, 50 / step_db) * step_db
    losses = np.array([1 - phy.SuccessChance(mode, width_mhz, 1, snr_db, bits) for snr_db in snrs_db])
    first = max(0, np.argmax(losses < hopeless) - 1)
    last = np.argmax(losses < 1e-10)
    points = ", ".join(f"{loss:.5g}" for loss in [*losses[first:last], 0])
    ideal_db = phy.IdealThresholdDb(mode, width_mhz, 1)
    return f'{{"{mode}", {bits}, {ideal_db:.4f}, {snrs_db[first]:g}, {step_db}, {{{points}}}}},\n'


def tables():
    formulas = ("DsssRate1Mbps", "DsssRate2Mbps", "DsssRate5_5Mbps", "DsssRate11Mbps", "OfdmRate9Mbps")
    rows = [sample(f"VhtMcs{mcs}", 8 * size_bytes) for mcs in range(10) for size_bytes in (32, 1458)]
    rows += [sample(mode, 1) for mode in formulas]
    rows += [sample(f"HeMcs{mcs}", 8 * 1458) for mcs in range(12)]
    return "".join([*TABLES.read_text().splitlines(keepends=True)[:2], *rows])


if __name__ == "__main__":
    TABLES.write_text(tables())
