"""A run of real programs, from their start to its tables."""

import contextlib
import gc
import ipaddress
import os
import re
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gradwave.emulation.flows import flow_tables
from gradwave.emulation.namespaces import Namespaces, address_of
from gradwave.emulation.output import Output, parse_report
from gradwave.emulation.pacing import Pacer, open_relay
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.kernel.recorder import Learner, Untrained
from gradwave.harness.kernel.runtime import Runtime
from gradwave.harness.kernel.tables import tables_of
from gradwave.harness.networks.protocol import SERVER, Columns
from gradwave.harness.settings.algorithms.programs import ProgramsSettings
from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError, RunError
from gradwave.harness.support.naming import named_nodes
from gradwave.harness.support.nanoseconds import to_ns
from gradwave.harness.support.seeds import Seeds

_HEADER_BYTES = 52
"""Of IP and TCP with timestamps, so that a full segment carries `network.packet_bytes`."""
_FAREWELL_S = 2.0
"""How long the cell goes on after the server's program, for the workers to end by themselves."""
_CROWD = 20
"""From about so many workers on, it shows that a namespace's TCP queues less in slow start than a real device's."""
_STREAMS = ("stdout", "stderr")


class Reported(Untrained):
    """Its model is the last report that had a loss or an accuracy."""

    def measure(self, model: Any) -> Any:
        return (model.get("loss"), model.get("accuracy")) if model else (None, None)


class Programs:
    def __init__(self, own: ProgramsSettings, settings: RunSettings, seeds: Seeds) -> None:
        assert isinstance(settings.network, WifiSettings)
        if not Path(own.folder).is_dir():
            raise InputError(f"algorithm.folder: there is no folder {own.folder}")
        self._own, self._settings, self._wifi = own, settings, settings.network
        self._nodes = range(settings.workers.count + 1)
        # No proxy can be reached from the cell.
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self._environment = inherited | {
            "PATH": os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)]),
            "PWD": own.folder,
            "TERM": "dumb",
            "NO_COLOR": "1",
            "PYTHONUNBUFFERED": "1",
            "GRADWAVE_SEED": str(seeds.integer("programs") % 2**31),
        }
        self._has_news = False
        self._started: set[int] = set()
        self._statuses: dict[int, int] = {}
        self.learners: dict[str | None, Learner] = {None: Reported([0] * settings.workers.count)}

    def conduct(self, runtime: Runtime) -> dict[str, Columns]:
        """Make the run, and return its tables."""
        mtu_bytes, network, server = self._wifi.packet_bytes + _HEADER_BYTES, runtime.network, runtime.nodes[SERVER]
        self._course = runtime.course
        commands, wired = [self._command(node) for node in self._nodes], self._wifi.backhaul is not None
        with (
            Namespaces(commands, self._own.folder, self._environment, mtu_bytes, wired) as self._namespaces,
            select.epoll() as self._watched,
            _without_long_pauses(),
        ):
            self._watch()
            self._relay = open_relay(self._namespaces, self._watched.fileno(), mtu_bytes, self._own.max_lag_s)
            try:
                network.advance(0)  # Stations associate before the clock starts.
                network.pace(pacer := Pacer(self._relay, self._own, self._wifi, lambda: self._wake(server)))
                runtime.run()
                self._relay.sample()
                server.summarize(None, **pacer.columns())
                for note in self._notes():
                    server.note(note)
                tables = tables_of(runtime)
                tables |= flow_tables(self._relay, tables.get("flows", {}))
                delivered_bits = 8 * sum(tables["traffic"]["bytes_delivered"])
                tables["runs"]["traffic_bps"] = [delivered_bits / server.now_s if server.now_s else 0.0]
                if SERVER in self._statuses:
                    self._let_workers_end(runtime)
            finally:
                del self._relay
                network.pace(None)
                self._namespaces.end()
                for output in self._outputs.values():
                    output.rest()
            for (node, stream), output in self._outputs.items():
                server.keep_file(f"{stream}.txt", output.content(), node)
        return self._with_statuses(tables)

    def server(self, node: Node) -> Process:
        self._namespaces.start(self._own.wait_for_port or 0)
        interval_s, intervals, active_s = self._own.interval_s, 1, 0.0
        while True:
            yield node.recv(deadline_s=intervals * interval_s)
            self._course.idle_steps = 0  # Real time has passed, however much the programs print.
            if to_ns(node.now_s) >= to_ns(intervals * interval_s):
                intervals += 1
                active_s = node.now_s if self._relay.sample() else active_s
            # At a deadline the cell may be behind the clock, and what the programs did since would be dated too early.
            has_news, self._has_news = self._has_news, False
            for sender, report in self._read_news() if has_news else ():
                columns = parse_report(report, _key(sender))
                scored = columns.keys() & {"loss", "accuracy"}
                further = {name: value for name, value in columns.items() if name not in scored}
                node.summarize(**{name: value for name, value in further.items() if name != "received"})
                node.record(columns, updated=bool(scored), node=sender, **further)
            for ended, status in self._statuses.items():
                if status:
                    raise RunError(self._failure(ended))
            if SERVER in self._statuses:
                return
            if len(self._statuses) < len(node.workers):
                active_s = node.now_s
            elif node.now_s - active_s > self._settings.stop.stall_s and not self._settings.stop.time_s:
                node.finish("stalled", cause="the workers had ended, and the server sent nothing for stop.stall_s")

    def worker(self, node: Node) -> Process:
        yield from ()

    def _wake(self, server: Node) -> None:
        self._has_news = True
        server.wake()

    def _command(self, node: int) -> list[str]:
        values = {"server": address_of(SERVER), "node": node, "workers": len(self._nodes) - 1}
        words = self._own.server if node == SERVER else self._own.worker
        return [re.sub(r"\{(server|node|workers)\}", lambda name: str(values[name[1]]), word) for word in words]

    def _watch(self) -> None:
        seats = self._namespaces.seats
        self._outputs = {(node, name): Output(getattr(seats[node], name)) for node in self._nodes for name in _STREAMS}
        self._streams = {output.descriptor: (node, output) for (node, _), output in self._outputs.items()}
        self._lines = {seat.line.fileno(): node for node, seat in enumerate(seats)}
        for descriptor in (*self._streams, *self._lines, self._namespaces.line.fileno()):
            self._watched.register(descriptor, select.EPOLLIN)

    def _read_news(self) -> Iterator[tuple[int, bytes]]:
        """Notes which programs have started or ended, and yields the reports with their senders."""
        for descriptor, events in sorted(self._watched.poll(0), key=lambda ready: ready[0] not in self._lines):
            if descriptor in self._lines:
                self._watched.unregister(descriptor)
                self._namespaces.check_started(self._lines[descriptor])
                self._started.add(self._lines[descriptor])
            elif descriptor in self._streams:
                node, output = self._streams[descriptor]
                if (reports := output.read()) is None and events & select.EPOLLHUP:
                    self._watched.unregister(descriptor)
                yield from ((node, report) for report in reports or ())
            else:
                node, self._statuses[node] = self._namespaces.read_exit()
                for output in (self._outputs[node, stream] for stream in _STREAMS):
                    yield from ((node, report) for report in output.rest())

    def _let_workers_end(self, runtime: Runtime) -> None:
        """The tables are made by now, so none of this time is in them."""
        network = runtime.network
        until_s = time.monotonic() + _FAREWELL_S
        network.pace(self._carry_however_late)
        with contextlib.suppress(RuntimeError):
            while time.monotonic() < until_s and self._started - self._statuses.keys():
                network.advance(network.now_ns + to_ns(0.01))
                list(self._read_news())

    def _carry_however_late(self, cell: Any, until_ns: int) -> int:
        cell.carry(self._relay, until_ns)
        return int(self._relay.now_ns)

    def _notes(self) -> Iterator[str]:
        if self._own.wait_for_port and self._started == {SERVER}:
            yield (
                f"The workers never started, since the server did not listen on port {self._own.wait_for_port}. "
                "Set algorithm.wait_for_port to another, or to false."
            )
        if len(self._nodes) > _CROWD and socket.IPPROTO_TCP in self._relay.flows()["protocol"]:
            yield (
                f"With {_CROWD} workers or more, real programs' TCP can be slower than on real devices. "
                'See "TCP in a crowd" in docs/networks/programs.md.'
            )
        if strays := self._relay.strays:
            addresses = ", ".join(str(ipaddress.IPv4Address(address)) for address in list(strays)[:3])
            yield f"Packets for addresses that no node has, such as {addresses}, were discarded."

    def _with_statuses(self, tables: dict[str, Columns]) -> dict[str, Columns]:
        tables["runs"]["exit_status"] = [self._statuses.get(SERVER)]
        tables["workers"]["exit_status"] = [self._statuses.get(worker) for worker in self._nodes[1:]]
        if failed := [node for node, status in self._statuses.items() if status]:
            note = f"After the server had ended, the program of {named_nodes(failed)} failed; see its stderr.txt."
            tables["runs"]["notes"] = ["\n".join(filter(None, [*tables["runs"]["notes"], note]))]
        return tables

    def _failure(self, node: int) -> str:
        status = self._statuses[node]
        how = f"exited with status {status}" if status > 0 else f"was ended by a signal ({signal.strsignal(-status)})"
        lines = [f"{_key(node)}: the program of {named_nodes([node])} {how}."]
        for stream in _STREAMS:
            if tail := self._outputs[node, stream].tail():
                lines += [f"Its {stream} ends with:", *(f"    {line}" for line in tail)]
        if node != SERVER and not self._own.wait_for_port and "refused" in "".join(lines).lower():
            lines.append("If it connected before the server listened, set algorithm.wait_for_port.")
        return "\n".join(lines)


def _key(node: int) -> str:
    return "algorithm.server" if node == SERVER else "algorithm.worker"


@contextlib.contextmanager
def _without_long_pauses() -> Iterator[None]:
    """Collecting garbage among the objects of all that is imported would take tens of milliseconds."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
