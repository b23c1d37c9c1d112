"""The cellular network, with a user's ns-3 loss models in place of the built-in ones."""

import numpy as np

from gradwave.harness.networks.cellular.draws import Ints
from gradwave.harness.networks.cellular.geometry import positions_of
from gradwave.harness.networks.cellular.network import Cellular
from gradwave.harness.networks.places import Floats
from gradwave.harness.settings.networks.cellular import CellularSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.native import load
from gradwave.harness.support.seeds import Seeds
from gradwave.ns3_scripts.fading.network import library
from gradwave.ns3_scripts.fading.scenario import run_scenario
from gradwave.ns3_scripts.simulator.state import RUNS, reset
from gradwave.ns3_scripts.simulator.wheel import blame


class Ns3Losses:
    """Asks the models once for each link in use and each block, with ns-3's clock at the start of that block."""

    changes = True

    def __init__(self, cellular: CellularSettings, workers: int, seeds: Seeds) -> None:
        cpp = load(library())
        ns = reset(cpp, seeds.integer("fading") % RUNS, bindings=True)
        self._scenario = nodes, first = run_scenario(ns, cpp.fading, cellular, workers)
        addresses = ns.cppyy.addressof(nodes), ns.cppyy.addressof(first.__deref__())
        self._native = cpp.fading.Losses(*addresses, positions_of(cellular, workers, seeds).ravel())
        self._time_ns = 0
        self._gains_db: dict[tuple[int, int], float] = {}
        with blame("network.scenario: its loss models"):  # Some abort on a distance or a height that they do not cover.
            self.gains(np.arange(1, workers + 1), 0, uplink=True)

    def gains(self, workers: Ints, time_ns: int, uplink: bool) -> Floats:
        if time_ns != self._time_ns:
            self._time_ns, self._gains_db = time_ns, {}
            self._native.Advance(time_ns)
        links = [(worker, 0) if uplink else (0, worker) for worker in workers.tolist()]
        for link in links:
            if link not in self._gains_db:
                gain_db = self._gains_db[link] = self._native.GainDb(*link)
                if not gain_db < 1000:
                    raise InputError(
                        f"network.scenario: its loss models give worker {max(link)} a gain of {gain_db} dB; "
                        "check the nodes' positions and heights"
                    )
        return np.asarray(10 ** (np.array([self._gains_db[link] for link in links]) / 10))

    def close(self) -> None:
        if self._native is not None:
            self._native.__destruct__()
            self._native = None


class _OnNs3(Cellular):
    def __init__(self, cellular: CellularSettings, settings: RunSettings, seeds: Seeds) -> None:
        self._losses = Ns3Losses(cellular, settings.workers.count, seeds)
        super().__init__(cellular, settings, self._losses, seeds)

    def close(self) -> None:
        self._losses.close()


build = _OnNs3
