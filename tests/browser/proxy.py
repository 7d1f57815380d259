"""Proxies on loopback that can slow, cut and freeze what passes through them."""

import contextlib
import re
import socket
import struct
import threading
from collections.abc import Iterator

PATIENCE_SECONDS = 45


class Relay:
    """Accepts connections, and gives each a thread and a connection to the port `target`."""

    def __init__(self, target: int, port: int = 0) -> None:
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port: int = self._listener.getsockname()[1]
        self._sockets = {self._listener}
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        hang_up(*self._sockets.copy())
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=self._listener.accept()[:1], daemon=True).start()

    def _connect(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            self._sockets.update((client, server))
            try:
                self.serve(client, server)
            finally:
                hang_up(client, server)
                self._sockets.difference_update((client, server))

    def serve(self, client: socket.socket, server: socket.socket) -> None:
        raise NotImplementedError


def hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class HttpProxy(Relay):
    """Passes every request on at once. Patterns match its first line, and say what befalls its reply."""

    def __init__(self, target: int) -> None:
        self._changed = threading.Condition()
        self._held: list[str] = []
        self._cut: list[str] = []
        # The first line of each request that the server has begun to answer, and of each reply passed on whole.
        self.answered: list[str] = []
        self.delivered: list[str] = []
        super().__init__(target)

    @contextlib.contextmanager
    def _during(self, rules: list[str], pattern: str) -> Iterator[None]:
        rules.append(pattern)
        try:
            yield
        finally:
            with self._changed:
                rules.remove(pattern)
                self._changed.notify_all()

    def holding(self, pattern: str) -> contextlib.AbstractContextManager[None]:
        """Meanwhile these replies stand still, even those under way. Afterwards they go on."""
        return self._during(self._held, pattern)

    def cutting(self, pattern: str) -> contextlib.AbstractContextManager[None]:
        """Meanwhile the connection is closed in place of these replies, or of the rest of them."""
        return self._during(self._cut, pattern)

    def until(self, lines: list[str], pattern: str, number: int = 1) -> None:
        """Waits until `number` of `answered` or `delivered` match."""
        with self._changed:
            is_met = self._changed.wait_for(lambda: len(matching(lines, pattern)) >= number, PATIENCE_SECONDS)
        assert is_met, f"fewer than {number} requests matched {pattern!r}"

    def until_more(self, pattern: str, number: int) -> None:
        self.until(self.delivered, pattern, len(matching(self.delivered, pattern)) + number)

    def _note(self, lines: list[str], line: str) -> None:
        with self._changed:
            lines.append(line)
            self._changed.notify_all()

    def serve(self, client: socket.socket, server: socket.socket) -> None:
        with client.makefile("rb") as request:
            head = b"".join(iter(lambda: request.readline() or b"\r\n", b"\r\n"))
            if not head:
                return
            length = re.search(rb"(?im)^content-length: (\d+)", head)
            body = request.read(int(length[1])) if length else b""
        # With one request on each connection, a reply is all that comes back on it.
        server.sendall(re.sub(rb"(?im)^connection: .*\n", b"", head) + b"connection: close\r\n\r\n" + body)
        line = head.decode().split(" HTTP/")[0]
        chunk = server.recv(1 << 16)
        self._note(self.answered, line)
        while chunk:
            with self._changed:
                self._changed.wait_for(lambda: not any(re.search(it, line) for it in self._held))
            if any(re.search(it, line) for it in self._cut):
                return
            client.sendall(chunk)
            chunk = server.recv(1 << 16)
        self._note(self.delivered, line)


def matching(lines: list[str], pattern: str) -> list[str]:
    return [line for line in lines if re.search(pattern, line)]


class KafkaProxy(Relay):
    """Closes the connection at any request whose API key is in `refused`."""

    LIST_GROUPS = 16

    def __init__(self, target: int, port: int) -> None:
        self.refused: set[int] = set()
        super().__init__(target, port)

    def serve(self, client: socket.socket, server: socket.socket) -> None:
        def pass_replies() -> None:
            with contextlib.suppress(OSError):
                while chunk := server.recv(1 << 16):
                    client.sendall(chunk)
            hang_up(client)

        threading.Thread(target=pass_replies, daemon=True).start()
        with client.makefile("rb") as requests:
            while len(start := requests.read(6)) == 6:
                size, api_key = struct.unpack(">ih", start)
                if api_key in self.refused:
                    return
                server.sendall(start + requests.read(size - 2))
