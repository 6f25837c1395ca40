"""A stand-in for CoreDNS at the hub's address. It knows a cluster's Services, and no other name."""

import contextlib
import socket
import socketserver
import struct
import threading
from collections.abc import Callable, Iterator

from lab.machines import hub
from lab.support import kube, objects

_HEADER = struct.Struct("!2s5H")
_ANSWERED, _NO_SUCH_NAME = 0x8580, 0x8583
_A = b"\0\1\0\1"
# The question's name, its type and class, five seconds to live, and four bytes of data.
_RECORD = b"\xc0\x0c" + _A + struct.pack("!IH", 5, 4)


@contextlib.contextmanager
def serve(cluster: kube.Kube) -> Iterator[None]:
    services = cluster.watch("/api/v1/services")

    def address_of(labels: list[str]) -> str | None:
        found = services.get(*labels[:2]) if labels[2:] == ["svc", "cluster", "local"] else None
        return objects.dig(found, "spec.clusterIP") or None

    class Handler(socketserver.DatagramRequestHandler):
        def handle(self) -> None:
            self.wfile.write(_answer(self.rfile.read(), address_of))

    with socketserver.UDPServer((hub.ADDRESS, 53), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            services.stop()


def _answer(query: bytes, address_of: Callable[[list[str]], str | None]) -> bytes:
    labels, at = [], _HEADER.size
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode().lower())
        at += 1 + length
    question, address = query[_HEADER.size : at + 1 + len(_A)], address_of(labels)
    record = _RECORD + socket.inet_aton(address) if address and question.endswith(_A) else b""
    flags = _ANSWERED if address else _NO_SUCH_NAME
    return _HEADER.pack(query[:2], flags, 1, bool(record), 0, 0) + question + record
