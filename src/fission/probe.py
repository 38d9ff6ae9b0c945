"""Runs in the pods of `doctor --probe`. With no argument it listens; given two listeners, it says what it can reach."""

import json
import os
import socket
import sys
import time

PORT = 8080
TIMEOUT_SECONDS = 2
# A network plugin may take a moment to apply policies to a new pod.
SETTLE_SECONDS = 15


def connects(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), TIMEOUT_SECONDS).close()
    except OSError:
        return False
    return True


def resolves(name: str) -> bool:
    try:
        socket.getaddrinfo(name, None)
    except OSError:
        return False
    return True


def listen() -> None:
    is_ipv6 = ":" in os.environ["KUBERNETES_SERVICE_HOST"]
    with socket.create_server(("", PORT), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET) as server:
        while True:
            server.accept()[0].close()


def probe(neighbour: str, private: str) -> None:
    deadline = time.monotonic() + SETTLE_SECONDS
    while connects(private, PORT) and time.monotonic() < deadline:
        time.sleep(0.2)
    reached = {
        "neighbour": connects(neighbour, PORT),
        "private": connects(private, PORT),
        "dns": resolves("kubernetes.default.svc"),
        "apiServer": connects(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])),
    }
    print(json.dumps(reached))


if sys.argv[1:]:
    probe(*sys.argv[1:])
else:
    listen()
