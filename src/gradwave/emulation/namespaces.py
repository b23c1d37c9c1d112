"""The namespaces of one run, as the run's process sees them. inside.py is their other side."""

import contextlib
import ipaddress
import json
import math
import os
import pty
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import tty
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradwave.harness.networks.protocol import SERVER
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.harness.support.platforms import UnavailableError

SUBNET = ipaddress.IPv4Network("10.0.0.0/16")
PACING_SS_RATIO = 125
"""What a namespace's TCP has in effect, where a real device has 200. The kernel takes no more than 8 times this."""

_PACKAGES = {"unshare": "util-linux", "mount": "mount", "ip": "iproute2", "iptables-restore": "iptables"}
_NAMESPACES = ("--user", "--map-root-user", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc")
_PATIENCE_S = 120
_SERVER_BURST_BYTES, _WORKER_BURST_BYTES = 1 << 22, 1 << 20
_MOST_QUEUES = 32
_WIFI_SYSCTLS = {"ipv4/tcp_pacing_ca_ratio": 8 * 120, "ipv4/tcp_pacing_ss_ratio": 8 * PACING_SS_RATIO}
"""mac80211 lets a socket queue 8 ms of data, where other drivers allow 1 ms, and no program can ask for that. CUBIC
uses its pacing rate for nothing else, so these raise that rate by 8 instead."""


def address_of(node: int) -> ipaddress.IPv4Address:
    """
    >>> str(address_of(SERVER)), str(address_of(7))
    ('10.0.0.1', '10.0.1.7')
    """
    return SUBNET[1 if node == SERVER else 256 + node]


def name_of(node: int) -> str:
    return "server" if node == SERVER else f"worker-{node}"


def buffer_bytes() -> int:
    """About how much one of netfilter's queues holds until it is read. Only root could ask for more."""
    return int(Path("/proc/sys/net/core/rmem_max").read_text())


def find_tools() -> dict[str, str]:
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    found = {tool: shutil.which(tool, path=path) or "" for tool in _PACKAGES}
    if missing := [tool for tool in found if not found[tool]]:
        packages = " ".join(_PACKAGES[tool] for tool in missing)
        raise UnavailableError(f"real programs need {', '.join(missing)}; on Debian or Ubuntu: apt install {packages}")
    return found


def unavailable(cause: str) -> UnavailableError:
    return UnavailableError(
        f"real programs cannot run here ({cause}). They need user namespaces, veth and netfilter's queue; "
        'see "What the machine needs" in docs/networks/programs.md'
    )


@dataclass
class Seat:
    """What the run holds of one node: its line, the far ends of its output, and the sockets for the relay."""

    line: socket.socket
    stdout: int
    stderr: int
    queues: list[int] = field(default_factory=list)
    link: int = -1


class Namespaces(contextlib.ExitStack):
    """A namespace for each command, in which it waits to be started. Closing this ends all that runs in them.

    Attributes:
        line: Can be read when a program has ended.
    """

    def __init__(
        self,
        commands: Sequence[list[str]],
        folder: str,
        environment: Mapping[str, str],
        mtu_bytes: int,
        wired_server: bool,
    ) -> None:
        super().__init__()
        self.seats: list[Seat] = []
        self._commands = commands
        plan = {"folder": folder, "environment": dict(environment), "mtu_bytes": mtu_bytes, "subnet": str(SUBNET)}
        try:
            self._allow_open_files()
            self._open(plan | {"tools": find_tools(), "buffer_bytes": buffer_bytes()}, wired_server)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise unavailable(str(error)) from None
            raise

    def _allow_open_files(self) -> None:
        """The usual soft limit is 1,024, and a node takes about ten."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = min(hard, max(soft, 1024 + 10 * len(self._commands)))
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

    def _open(self, plan: dict[str, Any], wired_server: bool) -> None:
        with contextlib.ExitStack() as theirs:
            passed: list[int] = []

            def shared(ours: int, other: int) -> tuple[int, int]:
                self.callback(os.close, ours)
                theirs.callback(os.close, other)
                os.set_blocking(ours, False)
                passed.append(other)
                return ours, other

            def new_line() -> tuple[socket.socket, int]:
                ours, other = socket.socketpair(type=socket.SOCK_SEQPACKET)
                ours.settimeout(_PATIENCE_S)
                passed.append(theirs.enter_context(other).fileno())
                return self.enter_context(ours), passed[-1]

            self.line, plan["line"] = new_line()
            plan["nodes"] = []
            for number, command in enumerate(self._commands):
                node = {"name": name_of(number), "address": str(address_of(number)), "command": command}
                line, far_line = new_line()
                # On a terminal, a program writes each line as it is printed. Into a pipe it would save them up.
                (stdout, far_stdout), (stderr, far_stderr) = shared(*pty.openpty()), shared(*os.pipe())
                tty.setraw(far_stdout)
                sysctls = {} if number == SERVER and wired_server else _WIFI_SYSCTLS
                far = {"line": far_line, "stdout": far_stdout, "stderr": far_stderr, "sysctls": sysctls}
                burst_bytes = _SERVER_BURST_BYTES if number == SERVER else _WORKER_BURST_BYTES
                queues = min(_MOST_QUEUES, math.ceil(burst_bytes / plan["buffer_bytes"]))
                plan["nodes"].append(node | far | {"queues": queues})
                self.seats.append(Seat(line, stdout, stderr))
            self._start_hub(plan, passed)
        for seat in self.seats:
            [seat.link] = self._receive_sockets(self.line)
        for seat in self.seats:
            seat.queues = self._receive_sockets(seat.line)

    def _start_hub(self, plan: dict[str, Any], passed: list[int]) -> None:
        self._log = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - closed with this stack
        with tempfile.TemporaryFile("w") as file:
            json.dump(plan, file)
            file.flush()
            script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("inside.py")), "hub", str(file.fileno())]
            self._hub = subprocess.Popen(
                [plan["tools"]["unshare"], *_NAMESPACES, *script],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[*passed, file.fileno()],
            )
        self.callback(self.end)

    def _receive_sockets(self, line: socket.socket) -> list[int]:
        news, descriptors, _, _ = socket.recv_fds(line, 1 << 16, _MOST_QUEUES)
        if not descriptors:
            self.end()
            self._log.seek(0)
            raise unavailable(json.loads(news) if news else self._log.read().decode(errors="replace").strip())
        for descriptor in descriptors:
            self.callback(os.close, descriptor)
            os.set_inheritable(descriptor, False)
        return descriptors

    def start(self, port: int) -> None:
        """Start the server, and the workers once it listens on the port, or at once if that is 0."""
        self.line.send(str(port).encode())

    def check_started(self, node: int) -> None:
        """Call it once the node's line can be read."""
        if news := self.seats[node].line.recv(1 << 16):
            key, program = "server" if node == SERVER else "worker", self._commands[node][0]
            hint = "; give each word of the command as an item of its own" * (" " in program)
            raise InputError(f"algorithm.{key}: cannot start {program!r}: {json.loads(news)}{hint}")

    def read_exit(self) -> tuple[int, int]:
        """A node whose program has ended, and its exit status, which is negative for a signal."""
        if not (news := self.line.recv(1 << 16)):
            raise GradwaveError("the programs' namespaces were ended from outside the run")
        node, status = json.loads(news)
        return node, status

    def end(self) -> None:
        """Returns once no process is left."""
        with contextlib.suppress(OSError):
            self.line.shutdown(socket.SHUT_RDWR)
        self._hub.wait()
