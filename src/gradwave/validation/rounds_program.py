"""A real program with FedAvg's traffic: in each round the server sends to every worker, and each then sends as much.

    python rounds_program.py ADDRESS:PORT NODE WORKERS BYTES

As in the simulation, each direction has a connection of its own. An upload starts with the time at which it was sent.
"""

import json
import selectors
import socket
import struct
import sys
import time

STAMP = struct.Struct("d")


def _prompt(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def work(address: tuple[str, int], size_bytes: int) -> None:
    down, up = (_prompt(socket.create_connection(address)) for _ in range(2))
    down.sendall(b"d")
    up.sendall(b"u")
    message = bytearray(size_bytes)
    while down.recv_into(message, size_bytes, socket.MSG_WAITALL) == size_bytes:
        STAMP.pack_into(message, 0, time.monotonic())
        up.sendall(message)


def serve(address: tuple[str, int], workers: int, size_bytes: int) -> None:
    listener = socket.create_server(address, backlog=2 * workers)
    roles = {connection: connection.recv(1) for connection in [listener.accept()[0] for _ in range(2 * workers)]}
    model, updates = memoryview(bytes(size_bytes)), {}
    for connection, role in roles.items():
        _prompt(connection).setblocking(False)
        updates[connection] = memoryview(bytearray(size_bytes if role == b"u" else 0))
    selector = selectors.DefaultSelector()
    while True:
        start_s, uploads_s, done = time.monotonic(), [], dict.fromkeys(roles, 0)
        for connection, role in roles.items():
            selector.register(connection, selectors.EVENT_READ if role == b"u" else selectors.EVENT_WRITE, connection)
        while selector.get_map():
            for key, _ in selector.select():
                connection, at, update = key.data, done[key.data], updates[key.data]
                done[connection] += connection.recv_into(update[at:]) if update else connection.send(model[at:])
                if done[connection] == size_bytes:
                    selector.unregister(connection)
                    uploads_s += [time.monotonic() - STAMP.unpack_from(update)[0]] if update else []
        times = {"round_s": time.monotonic() - start_s, "upload_s": sum(uploads_s) / workers}
        print("GRADWAVE_ROUND", json.dumps(times), flush=True)


if __name__ == "__main__":
    host, port = sys.argv[1].split(":")
    node, workers, size_bytes = map(int, sys.argv[2:])
    work((host, int(port)), size_bytes) if node else serve((host, int(port)), workers, size_bytes)
