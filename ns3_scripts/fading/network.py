"""The fading channel in ns-3's spectrum module."""

import functools
from array import array
from collections.abc import Sequence
from pathlib import Path

from gradwave.harness.networks.fading.channel import MULTICAST, Band, FadingNetwork, Report, bands_of, patience
from gradwave.harness.settings.networks.fading import FadingSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.native import Library, load
from gradwave.harness.support.seeds import Seeds
from gradwave.ns3_scripts.fading.scenario import run_scenario
from gradwave.ns3_scripts.simulator.state import bridge_library, reset

CPP = Path(__file__).resolve().parent / "cpp"
_RUNS = 2**50  # ns-3's generator has 2^51 runs in each stream; a larger number would land in another stream.


@functools.cache
def library() -> Library:
    modules = ("mobility", "propagation", "antenna", "spectrum")
    return bridge_library("fading", CPP / "fading.h", sorted(CPP.glob("*")), modules)


class Ns3Radio:
    def __init__(self, settings: FadingSettings, bands: list[Band], seeds: Seeds) -> None:
        cpp = load(library())
        native = cpp.fading
        workers = len(bands[MULTICAST].receivers)
        options = native.Options()
        options.nodes = workers + 1
        options.nakagamiM = settings.nakagami_m
        options.dopplerHz = settings.doppler_hz or 0.0
        options.patience = patience(settings)
        options.orderByMean = settings.noma_order == "mean"
        options.cancelUndecoded = settings.noma_cancellation == "perfect"
        options.idleSendersSilent = settings.noma_silence
        ns = reset(cpp, seeds.integer("fading") % _RUNS, bindings=settings.scenario is not None)
        if ns is not None:
            self._scenario = nodes, first = run_scenario(ns, native, settings, workers)
            options.ownNodes, options.ownLoss = ns.cppyy.addressof(nodes), ns.cppyy.addressof(first.__deref__())

        self._native = native.Radio(options)
        for band in bands:
            self._native.AddBand(band.width_hz, band.rate_bps, band.is_divided)
            for node, factor in band.senders.items():
                self._native.AddSender(node, factor)
            for node, factor in band.receivers.items():
                self._native.AddReceiver(node, factor)
        self._addressed = tuple(bands[MULTICAST].receivers)
        self._out = array("q", [0] * (1 + 3 * sum(len(band.senders) for band in bands)))

    def start(self, link: int, blocks: int, block_ns: int, receivers: tuple[int, ...]) -> None:
        if link == MULTICAST and receivers != self._addressed:
            self._addressed = receivers
            self._native.Address(link, array("i", receivers), len(receivers))
        self._native.Start(link, blocks, block_ns)

    def admit(self, workers: Sequence[int]) -> None:
        self._native.Admit(array("i", workers), len(workers))

    def halt(self, link: int) -> None:
        self._native.Halt(link)

    def progress(self, link: int) -> int:
        return int(self._native.Progress(link))

    def advance(self, until_ns: int) -> tuple[int, Sequence[Report]]:
        out = self._out
        end = 1 + 3 * self._native.Advance(until_ns, out)
        return out[0], list(zip(out[1:end:3], out[2:end:3], out[3:end:3], strict=True))

    def close(self) -> None:
        if self._native is not None:
            self._native.__destruct__()
            self._native = None


def build(fading: FadingSettings, settings: RunSettings, seeds: Seeds) -> FadingNetwork:
    bands = bands_of(fading, settings.workers.count)
    return FadingNetwork(fading, bands, Ns3Radio(fading, bands, seeds))
