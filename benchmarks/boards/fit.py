"""Fits the prices of the built-in boards to steps.csv, and gives their errors on models left out of the fit."""

import csv
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradwave.harness.devices.work import Work
from gradwave.harness.settings.hardware import Prices
from gradwave.training.hardware.fitting import fit_prices, fits_without_each, relative_errors

FLOPS = ("matmul_flops", "convolution_flops", "grouped_flops")
NANO_FLOPS_PER_S, NANO_BYTES_PER_S = 236e9, 25.6e9
"""Its peak rates in float32: 128 cores at 921 MHz, and its memory's. Three small models show only what a call costs."""
OPERATIONS_IN_AN_LSTM_STEP = 9
"""No LSTM was measured, so one is priced as if torch did not fuse it."""


class Fit(NamedTuple):
    """With the errors on each model when it is left out: for full training, and for its last layers alone."""

    prices: Prices
    errors: np.ndarray
    last_layers_errors: np.ndarray


def measured(board: str, is_full: bool) -> dict[str, tuple[Work, float]]:
    with Path(__file__).with_name("steps.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row[f"{board}_s"] and (row["trained"] == "all") == is_full]
    return {row["model"]: (Work(*(int(row[kind]) for kind in Work._fields)), float(row[f"{board}_s"])) for row in rows}


def fit(board: str, kinds: list[str], known: dict[str, float]) -> Fit:
    """Only full training is fitted, so the last layers are a check in both senses."""
    full, last = measured(board, True), measured(board, False)
    works, times_s = zip(*full.values(), strict=True)
    prices, without = fit_prices(works, times_s, kinds, known), fits_without_each(works, times_s, kinds, known)
    by_model = dict(zip(full, without, strict=True))
    fits = [by_model.get(model, prices) for model in last]
    last_errors = relative_errors(*zip(*last.values(), strict=True), fits) if last else np.array([])
    prices.lstm_steps = float(f"{OPERATIONS_IN_AN_LSTM_STEP * prices.operations:.3g}")
    return Fit(prices, relative_errors(works, times_s, without), last_errors)


def fit_boards() -> dict[str, Fit]:
    # An operation reads about two bytes for each that it writes.
    memory = {"written_bytes": 3 / NANO_BYTES_PER_S, "convolution_bytes": 1 / NANO_BYTES_PER_S}
    nano = fit("jetson-nano", ["operations"], memory | dict.fromkeys(FLOPS, 1 / NANO_FLOPS_PER_S))
    # The Pis ran only large models, which cannot show what a call costs. The Pi 4 is given the Nano's cost, since
    # their cores are near relatives at much the same clock, and the Pi 5 that cost over its lead on the same models.
    four, five = measured("raspberry-pi-4", True), measured("raspberry-pi-5", True)
    lead = statistics.median(four[model][1] / time_s for model, (_, time_s) in five.items())
    kinds = [*FLOPS, "convolution_bytes", "written_bytes"]
    return {
        "raspberry-pi-4": fit("raspberry-pi-4", kinds, {"operations": nano.prices.operations}),
        "raspberry-pi-5": fit("raspberry-pi-5", kinds, {"operations": nano.prices.operations / lead}),
        "jetson-nano": nano,
    }


if __name__ == "__main__":
    for name, found in fit_boards().items():
        print(f"{name}: {found.prices.model_dump(exclude_defaults=True)}")
        for title, errors in (("full training", found.errors), ("last layers", found.last_layers_errors)):
            if len(errors):
                print(f"  {title}, {len(errors)} models: median {np.median(errors):.1%}, worst {errors.max():.1%}")
