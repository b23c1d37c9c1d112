"""A real program with FedAvg's traffic: in each round the server sends to every worker, and each then sends as much.

    python rounds_program.py ADDRESS:PORT NODE WORKERS BYTES COMPUTE_S

Each worker has one connection, and the server opens them all at once, as the simulation does. That matters in a crowd:
Linux sizes its batches by the least round trip that it has seen, which is the handshake's. An upload starts with the
time at which it was sent.
"""

import json
import select
import socket
import struct
import sys
import time

STAMP = struct.Struct("d")


def _prompt(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def work(address: tuple[str, int], size_bytes: int, compute_s: float) -> None:
    listener, message = socket.create_server(("", address[1])), bytearray(size_bytes)
    socket.create_connection(address).close()  # It tells the server that this worker is ready.
    connection = _prompt(listener.accept()[0])
    while connection.recv_into(message, size_bytes, socket.MSG_WAITALL) == size_bytes:
        time.sleep(compute_s)
        STAMP.pack_into(message, 0, time.monotonic())
        connection.sendall(message)


def serve(address: tuple[str, int], workers: int, size_bytes: int) -> None:
    listener, poller = socket.create_server(address, backlog=workers), select.poll()
    hosts = [listener.accept()[1][0] for _ in range(workers)]
    time.sleep(0.05)
    connections = {own.fileno(): own for own in (_prompt(socket.socket()) for _ in hosts)}
    model = memoryview(bytes(size_bytes))
    updates = {number: memoryview(bytearray(size_bytes)) for number in connections}
    for connection, host in zip(connections.values(), hosts, strict=True):
        connection.setblocking(False)
        connection.connect_ex((host, address[1]))
    while True:
        start_s, done = time.monotonic(), dict.fromkeys(connections, 0)
        uploads_s: list[float] = []
        for number in connections:
            poller.register(number, select.POLLOUT)
        while len(uploads_s) < workers:
            for number, _ in poller.poll():
                connection, at, update = connections[number], done[number], updates[number]
                if at < size_bytes:
                    done[number] += connection.send(model[at:])
                else:
                    done[number] += connection.recv_into(update[at - size_bytes :])
                if done[number] == size_bytes:
                    poller.modify(number, select.POLLIN)
                elif done[number] == 2 * size_bytes:
                    uploads_s.append(time.monotonic() - STAMP.unpack_from(update)[0])
        times = {"round_s": time.monotonic() - start_s, "upload_s": sum(uploads_s) / workers}
        print("GRADWAVE_ROUND", json.dumps(times), flush=True)


if __name__ == "__main__":
    host, port = sys.argv[1].split(":")
    node, workers, size_bytes = map(int, sys.argv[2:5])
    if node:
        work((host, int(port)), size_bytes, float(sys.argv[5]))
    else:
        serve((host, int(port)), workers, size_bytes)
