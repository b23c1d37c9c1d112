"""The traffic of real programs over time, from the `traffic` table."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gradwave.analysis.curves import MOST_STEPS
from gradwave.analysis.drawing import fit_to_lines
from gradwave.analysis.series import Series


def traffic_over_time(point: Series, repetition: int) -> pd.DataFrame:
    """Of all the flows of one run together. A row is for the time up to its `time_s`; a silent one has no delay."""
    rows = point.arrays("traffic", ["time_s", "bytes_delivered", "packets_delivered", "delay_s"], repetition=repetition)
    end_s, interval_s = point.measure("time_s")[repetition], point.settings["algorithm"]["interval_s"]
    step_s = interval_s * max(1, math.ceil(end_s / interval_s / MOST_STEPS))
    count = max(1, round(end_s / step_s))  # A short rest joins the last step, since its rate would be noise.
    steps = np.clip(np.ceil(rows["time_s"].astype(float) / step_s - 1e-6).astype(int) - 1, 0, count - 1)
    ends_s = np.append(step_s * np.arange(1, count), end_s)
    waited_s = np.nan_to_num(rows["delay_s"].astype(float)) * rows["packets_delivered"]
    delivered_bytes, packets, delays_s = (
        np.bincount(steps, values.astype(float), count)
        for values in (rows["bytes_delivered"], rows["packets_delivered"], waited_s)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        rates_bps = 8 * delivered_bytes / np.diff(ends_s, prepend=0)
        return pd.DataFrame({"time_s": ends_s, "delivered_bps": rates_bps, "delay_s": delays_s / packets})


def plot_traffic(every: Sequence[Axes], traffic: pd.DataFrame, colour: str) -> None:
    """The rate on the first axes, and the delay on the second."""
    rate, delay = every
    rate.plot(traffic["time_s"], traffic["delivered_bps"] / 1e6, color=colour)
    delay.plot(traffic["time_s"], traffic["delay_s"] * 1e3, ".", color=colour, markersize=4)
    delay.set_xlim(rate.get_xlim())
    for axes, label in ((rate, "delivered (Mb/s)"), (delay, "mean delay of a packet (ms)")):
        axes.set(xlabel="time (s)", ylabel=label)
        fit_to_lines(axes, from_zero=True)
