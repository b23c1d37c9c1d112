"""Driving a Wi-Fi network directly, with no training above it."""

import contextlib

import pytest

from gradwave.harness.kernel.building import build_network
from gradwave.harness.networks.protocol import Transfer
from gradwave.harness.support.seeds import Seeds
from support import settings_of

US, MS, S = 10**3, 10**6, 10**9

both_engines = pytest.mark.parametrize("engine", ["ns3", "fast"])


def cell(workers=1, repetition=0, controller=None, defaults=False, **network):
    run = settings_of(defaults, network=network, workers={"count": workers}, controller=controller or {})
    return contextlib.closing(build_network(run, Seeds(1, repetition)))


def until(network, until_ns, enough=None):
    outcomes = []
    while (enough is None or len(outcomes) < enough) and (batch := network.advance(until_ns)):
        assert {outcome.time_ns for outcome in batch} == {network.now_ns}
        outcomes += batch
    return outcomes


def upload(network, workers, size_bytes, within_s=600):
    """Each of these workers sends one message. The outcomes are in the same order."""
    for worker in workers:
        network.send(Transfer(worker, worker, (0,), size_bytes))
    outcomes = until(network, network.now_ns + within_s * S, enough=len(workers))
    return sorted(outcomes, key=lambda outcome: outcome.transfer_id)


def total(network, column):
    return sum(account[column] for account in network.accounts())
