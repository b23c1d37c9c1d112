"""The built-in boards against the measurements behind them."""

import csv

import numpy as np
import pytest
from boards.count import work_of
from boards.fit import fit_boards, measured

from gradwave.harness.settings.hardware import board
from support import shared


@pytest.fixture(scope="module")
def fits():
    return fit_boards()


def test_the_boards_have_the_prices_that_their_measurements_give(fits):
    for name, found in fits.items():
        assert board(name).prices_s.model_dump() == pytest.approx(found.prices.model_dump(), rel=0.01, abs=0)


@pytest.mark.parametrize(("name", "models"), [("raspberry-pi-4", 45), ("raspberry-pi-5", 14)])
def test_a_pi_predicts_the_models_left_out_of_its_fit(fits, name, models):
    errors = fits[name].errors
    assert len(errors) == models and np.median(errors) < 0.12 and errors.max() < 0.35


def test_the_stored_counts_are_what_the_counter_gives_today():
    for model, (work, _) in measured("jetson-nano", is_full=True).items():
        assert tuple(work_of(model, ["all"])) == pytest.approx(tuple(work), rel=0.02)


def test_the_stored_times_are_the_published_ones():
    with shared("reference/raspberry-pi-training.csv").open() as file:
        rows = list(csv.DictReader(file))
    for pi in (4, 5):
        for column, is_full in ((f"pi{pi}_train_s", True), (f"pi{pi}_head_only_s", False)):
            published = {row["timm_model"]: float(row[column]) for row in rows if row[column] not in ("", "nan")}
            assert {model: step[1] for model, step in measured(f"raspberry-pi-{pi}", is_full).items()} == published
