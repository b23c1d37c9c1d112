"""What runs inside the namespaces. It is a script, which imports only Python's own library so as to start quickly.

    python inside.py hub PLAN     is process 1 of the run's PID namespace. When it ends, Linux kills all the others.
    python inside.py NODE PLAN    sets up the namespaces of the node with that number, and then becomes its program.

PLAN is the descriptor of a file of JSON. Each of them speaks to the run over a socket of its own, its line.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

_INTERFACE = "wlan0"
_ETHERNET_ADDRESS = "02:00:00:00:00:01"
"""Of every node. engine/relay/kernel.cc sends to it."""
_NETLINK_NETFILTER, _SOL_PACKET, _PACKET_VNET_HDR = 12, 263, 15
_NICENESS = 10
"""The programs give way to the simulation."""
_HOSTS = Path("/dev/shm/.hosts")
_GROUPS = Path("/sys/fs/cgroup")
_SETTINGS = Path("/proc/sys/net")
_LISTENING = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}
"""The state of a socket that listens, in each of /proc/net's lists."""
_POLL_S = 0.02

Plan = dict[str, Any]


def _call(plan: Plan, tool: str, *arguments: str, script: str = "") -> None:
    done = subprocess.run(
        [plan["tools"][tool], *arguments],
        input=script,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={"XTABLES_LOCKFILE": "/dev/shm/.xtables.lock"},
    )
    if done.returncode:
        raise OSError(f"`{tool} {' '.join(arguments)}` failed: {done.stdout.strip()}")


def _tell(line: socket.socket, news: object, *sockets: socket.socket) -> None:
    socket.send_fds(line, [json.dumps(news).encode()], [own.fileno() for own in sockets])


def _hub(plan: Plan, line: socket.socket) -> None:
    """Its network namespace holds the far end of each node's interface, and nothing else."""
    nodes = plan["nodes"]
    _call(plan, "mount", "--no-mtab", "--types", "tmpfs", "tmpfs", "/dev/shm")
    _HOSTS.write_text("127.0.0.1 localhost\n" + "".join(f"{node['address']} {node['name']}\n" for node in nodes))
    _call(plan, "mount", "--no-mtab", "--bind", str(_HOSTS), "/etc/hosts")
    near = f"peer name {_INTERFACE} address {_ETHERNET_ADDRESS} mtu {plan['mtu_bytes']}"
    children = {}
    for number, node in enumerate(nodes):
        again = [sys.executable, "-I", "-S", __file__, str(number), sys.argv[2]]
        child = subprocess.Popen(
            [plan["tools"]["unshare"], "--net", "--uts", "--mount", *again],
            stdout=node["stdout"],
            stderr=node["stderr"],
            pass_fds=[node["line"], int(sys.argv[2])],
            process_group=0,
        )
        children[child.pid] = number, child
        for key in ("line", "stdout", "stderr"):
            os.close(node[key])
    for pid, (number, _) in children.items():
        if not os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1]):
            raise OSError(f"`unshare --net --uts --mount` failed for {nodes[number]['name']}")
        name = nodes[number]["name"]
        _call(plan, "ip", *f"link add {name} up mtu {plan['mtu_bytes']} type veth {near} netns {pid}".split())
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as link:
            link.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
            link.bind((name, 0))
            _tell(line, None, link)
        os.kill(pid, signal.SIGCONT)
    threading.Thread(target=_conduct, args=[line, [child for _, child in children.values()]], daemon=True).start()
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid in children:
                _tell(line, [children.pop(pid)[0], os.waitstatus_to_exitcode(status)])
    signal.pause()


def _conduct(line: socket.socket, children: list["subprocess.Popen[bytes]"]) -> None:
    """Start the programs when the run says so. End with the line, which closes however the run's process ends."""
    try:
        port = int(line.recv(8))
        server, *workers = children
        os.kill(server.pid, signal.SIGUSR1)
        while port and not _listens(server.pid, port):
            if select.select([line], [], [], _POLL_S)[0]:
                return
        for worker in workers:
            os.kill(worker.pid, signal.SIGUSR1)
        line.recv(1)
    finally:
        os._exit(0)


def _listens(pid: int, port: int) -> bool:
    """Whether anything does in the network namespace of that process."""
    for name, state in _LISTENING.items():
        with contextlib.suppress(OSError):  # The process may have ended, or the kernel lack IPv6.
            rows = map(str.split, Path(f"/proc/{pid}/net/{name}").read_text().splitlines())
            if any(row[1].endswith(f":{port:04X}") and row[3] == state for row in rows):
                return True
    return False


def _firewall(queues: int) -> str:
    """All that leaves goes to a queue. TCP's packets take the queues in turn, and others go by their addresses."""
    turn = "-p tcp -m statistic --mode nth --every {} --packet 0 -j NFQUEUE --queue-num {}"
    rules = [turn.format(queue + 1, queue) for queue in reversed(range(queues)) if queues > 1]
    rules.append("-j NFQUEUE" + f" --queue-balance 0:{queues - 1}" * (queues > 1))
    return "\n".join(["*filter", *(f"-A OUTPUT -o {_INTERFACE} {rule}" for rule in rules), "COMMIT", ""])


def _mount_sys(plan: Plan) -> None:
    """A new /sys lists this node's interfaces. It would hide the control groups, which container runtimes need."""
    has_groups = _GROUPS.is_mount()
    os.chdir(_GROUPS if has_groups else "/")
    _call(plan, "mount", "--no-mtab", "--types", "sysfs", "--read-only", "sysfs", "/sys")
    if has_groups:
        _call(plan, "mount", "--no-mtab", "--no-canonicalize", "--rbind", ".", str(_GROUPS))


def _node(plan: Plan, node: Plan, line: socket.socket) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGSTOP)  # Until the hub has put the interface in this namespace.
    socket.sethostname(node["name"])
    _mount_sys(plan)
    for name, value in node["sysctls"].items():
        (_SETTINGS / name).write_text(str(value))
    try:
        (_SETTINGS / "ipv4/tcp_congestion_control").write_text("cubic")
        algorithm = ""
    except PermissionError:  # The host does not allow it as a default. A route may still ask for it.
        algorithm = "congctl cubic"
    script = f"""link set lo up
        link set {_INTERFACE} arp off multicast off addrgenmode none
        link set {_INTERFACE} up
        address add {node["address"]}/32 dev {_INTERFACE}
        route add {plan["subnet"]} dev {_INTERFACE} {algorithm}
    """
    _call(plan, "ip", "-batch", "-", script=script.strip())
    _call(plan, "iptables-restore", "--wait", script=_firewall(node["queues"]))
    queues = [socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER) for _ in range(node["queues"])]
    for queue in queues:
        queue.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, plan["buffer_bytes"])
    _tell(line, None, *queues)
    os.nice(_NICENESS)
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:  # As Python does SIGPIPE. A program would inherit that.
            signal.signal(number, signal.SIG_DFL)
    signal.sigwait([signal.SIGUSR1])
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.chdir(plan["folder"])
    try:
        os.execvpe(node["command"][0], node["command"], plan["environment"])
    except OSError as error:
        _tell(line, error.strerror)


def main() -> None:
    role, descriptor = sys.argv[1], int(sys.argv[2])
    plan = json.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    own = plan if role == "hub" else plan["nodes"][int(role)]
    line = socket.socket(fileno=own["line"])
    for private in (descriptor, own["line"]):
        os.set_inheritable(private, False)
    try:
        _hub(plan, line) if role == "hub" else _node(plan, own, line)
    except OSError as error:
        _tell(line, str(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
