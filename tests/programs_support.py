"""What the tests of real programs share. They send only within their run's namespaces, and never depend on speed."""

import functools
import sys

import pytest

from gradwave.emulation.trial import try_namespaces
from gradwave.harness.support.platforms import UnavailableError
from gradwave.validation.kernel_tcp import Cell

PATIENT = {"max_lag_s": 1000, "max_late_share": 1}
"""A busy machine must not fail a test."""
LONGEST_S = 150


@functools.cache
def _what_is_missing():
    try:
        try_namespaces()
    except UnavailableError as error:
        return str(error)
    return None


@pytest.fixture(autouse=True)
def needs_namespaces():
    if missing := _what_is_missing():
        pytest.skip(missing)


def python(code, *arguments):
    return [sys.executable, "-I", "-S", "-c", f"import json, os, socket, sys, time\n{code}", *arguments]


def programs(server, worker, workers=1, network=None, stop=None, **algorithm):
    return {
        "algorithm": {"kind": "programs", "server": server, "worker": worker} | PATIENT | algorithm,
        "workers": {"count": workers},
        "network": {"engine": "fast"} | (network or {}),
        "stop": {"time_s": LONGEST_S} | (stop or {}),
    }


def rounds_of(workers, size_bytes, rounds, **more):
    """FedAvg's traffic over TCP, with a report for each round."""
    command = Cell(workers, size_bytes, rounds).real_experiment()["algorithm"]["server"]
    return programs(command, command, workers, stop={"rounds": rounds}, **more)
