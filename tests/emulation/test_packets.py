"""Real programs' packets cross the cell, and nothing else."""

import hashlib
import json
import os
import random

import pytest
from programs_support import needs_namespaces, programs, python, rounds_of  # noqa: F401

from gradwave.emulation import namespaces
from gradwave.harness.support.errors import RunError
from study_support import controller
from support import needs_ns3, simulate

HASHING_SERVER = """
import hashlib
listener = socket.create_server(("", 7000))
for _ in range(int(sys.argv[1])):
    connection, (address, _) = listener.accept()
    algorithm = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).strip(b"\\0").decode()
    print(address, algorithm, hashlib.sha256(connection.makefile("rb").read()).hexdigest())
"""
RANDOM_SENDER = """
import random
connection = socket.create_connection(("server", 7000))
print(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).strip(b"\\0").decode())
connection.sendall(random.Random(int(sys.argv[1])).randbytes(300_000))
"""
ECHO = """
own = socket.socket(type=socket.SOCK_DGRAM)
own.bind(("", 7000))
while (got := own.recvfrom(65536))[0] != b"end":
    own.sendto(*got)
"""


def run(table):
    return simulate(defaults=True, **table)


def printed(result, node):
    return result.files.output[f"{node}/stdout.txt"].decode()


@pytest.mark.parametrize("engine", ["fast", pytest.param("ns3", marks=needs_ns3)])
def test_tcp_delivers_every_byte_by_cubic_and_no_faster_than_the_air(engine):
    network = {"engine": engine, "standard": "802.11g", "rate_bps": 6e6}
    commands = python(HASHING_SERVER, "{workers}"), python(RANDOM_SENDER, "{node}")
    result = run(programs(*commands, workers=2, network=network, wait_for_port=7000))
    hashes = {node: hashlib.sha256(random.Random(node).randbytes(300_000)).hexdigest() for node in (1, 2)}
    assert sorted(printed(result, "server").splitlines()) == [f"10.0.1.{n} cubic {own}" for n, own in hashes.items()]
    assert printed(result, "worker-2") == "cubic\n"
    assert (result.run.stop_reason, result.run.exit_status) == ("finished", 0)
    assert result.run.time_s > 2 * 300_000 * 8 / 6e6 and 0 < result.run.lag_p99_s <= result.run.lag_s

    uploads = result.flows.query("dst == 0")
    assert sorted(uploads.src) == [1, 2] and set(uploads.dst_port) == {7000} and set(uploads.protocol) == {"tcp"}
    assert (uploads.bytes_delivered >= 300_000).all() and (uploads.delay_s > 1500 * 8 / 6e6).all()
    assert result.traffic.groupby("flow").bytes_delivered.sum().tolist() == result.flows.bytes_delivered.tolist()
    assert result.traffic.groupby("time_s").bytes_delivered.sum().max() < 0.1 * 6e6 / 8
    assert uploads.sort_values("src").packets_offered.tolist() == result.workers.packets_offered.tolist()
    assert set(result.links.rate_bps) == {6e6}


def test_udp_crosses_the_backhaul_both_ways_and_in_fragments():
    client = """
own, message = socket.socket(type=socket.SOCK_DGRAM), os.urandom(4000)
own.connect(("10.0.0.1", 7000))
own.send(message)
print(own.recv(65536) == message)
own.send(b"end")
"""
    result = run(programs(python(ECHO), python(client), network={"backhaul": {"latency_s": 0.04}}, wait_for_port=7000))
    assert printed(result, "worker-1") == "True\n"
    assert result.flows.groupby("src").packets_delivered.sum().to_dict() == {0: 3, 1: 4}
    assert result.flows.delay_s.between(0.04, 0.06).all() and set(result.flows.protocol) == {"udp"}


def test_a_packet_between_workers_is_relayed_by_the_access_point():
    peer = """
if sys.argv[1] == "1":
    print(socket.create_server(("", 7001)).accept()[0].makefile().read(), flush=True)
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"end", ("server", 7000))
else:
    while (own := socket.socket()).connect_ex(("worker-1", 7001)):
        time.sleep(0.05)
    own.sendall(socket.gethostname().encode())
"""
    result = run(programs(python(ECHO), python(peer, "{node}"), workers=2, wait_for_port=7000))
    assert printed(result, "worker-1") == "worker-2\n"
    assert (2, 1) in set(zip(result.flows.src, result.flows.dst, strict=True))
    assert set(zip(result.links.src, result.links.dst, strict=True)) == {(0, 1), (1, 0), (0, 2), (2, 0)}


def test_a_worker_out_of_range_reaches_nobody():
    sender = 'socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("server", 7000))'
    server = 'own = socket.socket(type=socket.SOCK_DGRAM)\nown.bind(("", 7000))\nprint(own.recvfrom(9)[1][0])'
    network = {"positions_m": [[0, 0], [5, 0], [5000, 0]]}
    result = run(programs(python(server), python(sender), workers=2, network=network, wait_for_port=7000))
    assert printed(result, "server") == "10.0.1.1\n"
    assert result.flows.query("src == 2").packets_delivered.sum() == 0


def test_bursts_keep_their_order_where_linux_allows_only_small_buffers(monkeypatch):
    """Most distributions allow this much, and the server's burst is six times as large."""
    monkeypatch.setattr(namespaces, "buffer_bytes", lambda: 212_992)
    counting = """
def count():
    names, values = (line.split() for line in open("/proc/net/netstat") if line.startswith("TcpExt"))
    return int(values[names.index("TCPOFOQueue")])
if sys.argv[1] == "0":
    listener = socket.create_server(("", 7000))
    connections = [listener.accept()[0] for _ in range(8)]
    for _ in range(3):
        for connection in connections:
            connection.sendall(bytes(160_000))
        late = [connection.recv(1)[0] for connection in connections]
    print(sum(late))
else:
    connection = socket.create_connection(("server", 7000))
    while connection.recv(160_000, socket.MSG_WAITALL):
        connection.send(bytes([min(255, count())]))
"""
    command = python(counting, "{node}")
    result = run(programs(command, command, workers=8, network={"channel_width_hz": 80e6}, wait_for_port=7000))
    assert result.flows.query("src == 0").bytes_delivered.sum() >= 3 * 8 * 160_000
    # Only a loss in the cell may make a segment arrive early.
    assert printed(result, "server") == "0\n" or result.flows.packets_dropped.sum() > 0


def test_a_program_has_one_interface_and_no_route_out_of_the_cell(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://localhost:1")
    looking = """
routes = [line.split()[:3] for line in open("/proc/net/route")][1:]
addresses6 = open("/proc/net/if_inet6") if os.path.exists("/proc/net/if_inet6") else []
print(os.path.ismount("/sys/fs/cgroup"), "wlan0" in os.listdir("/sys/class/net"), file=sys.stderr)
print(json.dumps([[line for line in addresses6 if "wlan0" in line], routes, os.environ.get("HTTPS_PROXY")]))
"""
    result = run(programs(python(looking), ["true"]))
    assert json.loads(printed(result, "server")) == [[], [["wlan0", "0000000A", "00000000"]], None]
    assert result.files.output["server/stderr.txt"].decode() == f"{os.path.ismount('/sys/fs/cgroup')} True\n"


def test_packets_for_an_address_that_no_node_has_are_noted():
    stray = 'socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("10.0.9.9", 7000))'
    result = run(programs(python(f'{stray}\nsocket.socket().connect_ex(("worker-1", 7000))'), ["true"]))
    assert "10.0.9.9" in result.run.notes and set(result.flows.protocol) == {"tcp"}


@pytest.mark.parametrize("workers", [19, 20])
def test_tcp_in_a_crowd_is_noted(workers):
    result = run(rounds_of(workers, 1000, 2, max_lag_s=5, max_late_share=1))
    assert ("TCP in a crowd" in (result.run.notes or "")) == (workers == 20)


@pytest.mark.parametrize(("pause_s", "key", "limit"), [(0.3, "max_lag_s", 0.1), (0.05, "max_late_share", 0.05)])
def test_a_run_that_falls_behind_the_clock_fails_with_the_lag(tmp_path, pause_s, key, limit):
    slow = controller(tmp_path, f"__import__('time').sleep({pause_s})\nreturn 0.5")
    table = rounds_of(1, 50_000, 4, network={"standard": "802.11g"}, **{key: limit})
    with pytest.raises(RunError, match=rf"behind the clock.* s\b.*algorithm.{key} = {limit}.*Reduce the traffic"):
        run(table | {"controller": slow})
