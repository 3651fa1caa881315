"""A TCP proxy on loopback, which stands for a host name or a load balancer in front of a real server."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit

from benchmarks.servers import free_port


class Relay:
    """Set `target` to lead new connections elsewhere, or to None to drop them. Open ones stay where they are."""

    def __init__(self, url: str) -> None:
        self.target: int | None = urlsplit(url).port
        self.listener = socket.create_server(("127.0.0.1", port := free_port()))
        self.url = url.replace(f":{self.target}", f":{port}")
        self.sockets: list[socket.socket] = []
        self.muted: set[socket.socket] = set()
        self.silent = False

    def silence(self) -> None:
        """Take what is sent and pass nothing on. Connections that are open now, or open meanwhile, never recover."""
        self.silent = True
        self.muted.update(self.sockets)

    def cut(self) -> None:
        for each in list(self.sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", self.target or 0))
                except OSError:
                    near.close()
                    continue
                self.sockets += [near, far]
                self.muted.update([near, far] * self.silent)
                for ends in ((near, far), (far, near)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source not in self.muted:
                    sink.sendall(data)
            if source not in self.muted:
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> "Relay":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for each in (self.listener, *self.sockets):
            each.close()
