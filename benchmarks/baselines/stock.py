"""What a researcher would write without gradwave: ns-3's stock Python bindings, with a callback for each packet.

    python stock.py w SECONDS           workload W
    python stock.py mnist REPETITIONS   the csma-mnist preset, with a plain torch loop

Like the preset, the loop measures loss, accuracy and gradient noise in every window. Unlike it, a worker
skips a window while its last gradient is queued, since withdrawing a packet takes C++.

It prints JSON: the CPU seconds of the import, and those of the work after a first round has warmed the JIT.
"""

import ctypes
import json
import random
import sys
import time
from collections.abc import Callable
from typing import Any

_started_s = time.process_time()
from ns import ns  # noqa: E402

IMPORT_S = time.process_time() - _started_s
WORKERS, PACKET_BYTES, WINDOW_S = 10, 1250, 0.07
BACKGROUND, UPDATE = 0x88B5, 0x88B6

# The bindings cannot turn a Python function into an ns-3 callback by themselves.
ns.cppyy.include(__file__.replace("stock.py", "stock_callbacks.h"))
callbacks = ns.cppyy.gbl.stock
new_packet = ns.Create[ns.Packet, "unsigned int"]
_KEPT: list[Callable[..., Any]] = []
"""The bindings hold no reference to a callback, and hand the wrapper of one that has been freed to the next."""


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

        _KEPT.extend((receive, background))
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


def mnist_trainer() -> Callable[[int], float]:
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits as loss_of

    from gradwave.training.data.built_in import read_built_in

    def zeros_and_ones(examples: Any) -> tuple[torch.Tensor, torch.Tensor]:
        chosen = torch.from_numpy(examples.labels < 2)
        return examples.inputs[chosen].flatten(1) / 255, torch.from_numpy(examples.labels)[chosen].float()

    torch.set_num_threads(1)
    mnist = read_built_in("mnist")  # Only to read the files, which is not timed.
    (x, y), (test_x, test_y) = zeros_and_ones(mnist.train), zeros_and_ones(mnist.test)

    def train(seed: int) -> float:
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))[:12600]
        features, labels = x[order], y[order]
        shards = list(zip(features.chunk(WORKERS), labels.chunk(WORKERS), strict=True))
        weights, cell, rows = torch.zeros(784, requires_grad=True), Cell(1, 20, seed), []
        for _ in range(50):
            gradients = torch.stack([torch.autograd.grad(loss_of(a @ weights, b), weights)[0] for a, b in shards])
            arrived = [worker - 1 for worker in cell.window()]
            with torch.no_grad():
                step = gradients[arrived].mean(0) if arrived else torch.zeros(784)
                weights -= 0.1 * step
                accuracy = ((test_x @ weights > 0) == test_y).float().mean()
                rows.append([loss_of(features @ weights, labels), accuracy, (step - gradients.mean(0)).norm()])
        ns.Simulator.Destroy()
        return float(rows[-1][0])

    return train


def main(job: str, amount: str) -> None:
    train = mnist_trainer() if job == "mnist" else None
    train(0) if train else workload_w(WINDOW_S, 0)
    started_s = time.process_time()
    result = [train(seed) for seed in range(int(amount))][-1] if train else workload_w(float(amount), 1)
    print(json.dumps({"import_s": IMPORT_S, "work_s": time.process_time() - started_s, "result": result}))


if __name__ == "__main__":
    main(*sys.argv[1:])
