"""Fits this machine's prices to the times of the suite's steps. A run reads only the profile that results."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from gradwave.harness.settings.hardware import Prices
from gradwave.training.hardware import suite
from gradwave.training.hardware.counting import count_work
from gradwave.training.hardware.fitting import fit_prices, fits_without_each, relative_errors

_TURNS = 5


class Calibration(NamedTuple):
    """
    Attributes:
        median_error: Over the suite's models, of each one's time as the others predict it.
    """

    prices: Prices
    median_error: float
    times_s: list[float]


def calibrate(seconds: float, device: torch.device) -> Calibration:
    """It takes about so many seconds, on as many threads as torch has been given."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        steps = suite.steps(device)
        for step in steps:
            step()  # The first makes the optimizer's state, and chooses the kernels.
        works = [count_work(step).work for step in steps]
        times_s = step_times_s(steps, seconds, device)
    errors = relative_errors(works, times_s, fits_without_each(works, times_s))
    return Calibration(fit_prices(works, times_s), float(np.median(errors)), times_s)


def step_times_s(steps: Sequence[Callable[[], None]], seconds: float, device: torch.device) -> list[float]:
    """The steps take turns, and each one's median turn counts, so that a disturbance does not."""
    # One thread's CPU time leaves out what other programs take. That of several would count each core.
    is_alone = device.type == "cpu" and torch.get_num_threads() == 1
    clock, turn_s = time.thread_time if is_alone else time.perf_counter, seconds / _TURNS / len(steps)

    def turn(step: Callable[[], None]) -> float:
        began_s, until_s, done = clock(), time.perf_counter() + turn_s, 0
        while not done or time.perf_counter() < until_s:
            step()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            done += 1
        return (clock() - began_s) / done

    turns = [[turn(step) for step in steps] for _ in range(_TURNS)]
    return [statistics.median(times_s) for times_s in zip(*turns, strict=True)]
