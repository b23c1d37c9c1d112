"""What a researcher would write without gradwave: ns-3's stock Python bindings, with a callback for each packet.

    python stock.py w SECONDS           workload W

It prints JSON: the CPU seconds of the import, and those of the work after a first round has warmed the JIT.
"""

import ctypes
import json
import random
import sys
import time
from typing import Any

from gradwave.harness.support.native import show_cppyy_its_headers

show_cppyy_its_headers()
_started_s = time.process_time()
from ns import ns  # noqa: E402

IMPORT_S = time.process_time() - _started_s
WORKERS, PACKET_BYTES, WINDOW_S = 10, 1250, 0.07
BACKGROUND, UPDATE = 0x88B5, 0x88B6

# The bindings cannot turn a Python function into an ns-3 callback by themselves.
ns.cppyy.include(__file__.replace("stock.py", "stock_callbacks.h"))
callbacks = ns.cppyy.gbl.stock
new_packet = ns.Create[ns.Packet, "unsigned int"]


class Cell:
    def __init__(self, mbps: int, packets_per_s: float, seed: int) -> None:
        ns.RngSeedManager.SetRun(seed + 1)
        ns.Config.SetDefault("ns3::WifiMacQueue::MaxSize", ns.StringValue("10000000p"))
        ns.Config.SetDefault("ns3::WifiMacQueue::MaxDelay", ns.StringValue("1000000s"))
        ns.Config.SetDefault("ns3::WifiMac::FrameRetryLimit", ns.UintegerValue(65535))
        nodes = ns.NodeContainer()
        nodes.Create(WORKERS + 1)
        ns.MobilityHelper().Install(nodes)
        phy, mac, wifi = ns.YansWifiPhyHelper(), ns.WifiMacHelper(), ns.WifiHelper()
        phy.SetChannel(ns.YansWifiChannelHelper.Default().Create())
        mac.SetType("ns3::AdhocWifiMac")
        wifi.SetStandard(ns.WIFI_STANDARD_80211b)
        wifi.SetRemoteStationManager("ns3::ConstantRateWifiManager", "DataMode", ns.StringValue(f"DsssRate{mbps}Mbps"))
        devices = wifi.Install(phy, mac, nodes)
        self.devices = [devices.Get(node) for node in range(WORKERS + 1)]
        self.server = self.devices[0].GetAddress()
        self.waiting: set[int] = set()
        self.delivered = 0
        draws, address = random.Random(seed), (ctypes.c_uint8 * 20)()

        def receive(device: Any, packet: Any, kind: int, sender: Any) -> bool:
            self.delivered += 1
            if kind == UPDATE:
                sender.CopyTo(address)
                self.waiting.discard(address[5] - 1)
            return True

        def background(worker: int) -> None:
            self.devices[worker].Send(new_packet(PACKET_BYTES), self.server, BACKGROUND)
            callbacks.Later(draws.expovariate(packets_per_s / WORKERS), background, worker)

        self._alive = receive, background
        callbacks.OnReceive(self.devices[0], receive)
        for worker in range(1, WORKERS + 1):
            callbacks.Later(draws.expovariate(packets_per_s / WORKERS), background, worker)

    def window(self) -> set[int]:
        """Each worker whose last update has arrived sends another. Returns those from whom one arrives."""
        for worker in set(range(1, WORKERS + 1)) - self.waiting:
            self.devices[worker].Send(new_packet(PACKET_BYTES), self.server, UPDATE)
        self.waiting = set(range(1, WORKERS + 1))
        ns.Simulator.Stop(ns.Seconds(WINDOW_S))
        ns.Simulator.Run()
        return set(range(1, WORKERS + 1)) - self.waiting


def workload_w(time_s: float, seed: int) -> int:
    cell = Cell(11, 430, seed)
    for _ in range(round(time_s / WINDOW_S)):
        cell.window()
    ns.Simulator.Destroy()
    return cell.delivered


def main(job: str, amount: str) -> None:
    workload_w(WINDOW_S, 0)
    started_s = time.process_time()
    result = workload_w(float(amount), 1)
    print(json.dumps({"import_s": IMPORT_S, "work_s": time.process_time() - started_s, "result": result}))


if __name__ == "__main__":
    main(*sys.argv[1:])
