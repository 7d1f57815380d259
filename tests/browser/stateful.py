"""What the tests of stateful groups start from."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from urllib.parse import urlencode

from case import BACKEND, IS_IN_MEMORY, AppTest
from proxy import Relay, hang_up
from service import App, eventually, group_path

FAULTS = {"review": "reject", "stuck": "fail_always"}

# Whatever reaches beyond the screen's right edge.
TOO_WIDE = """[...document.querySelectorAll("body *")]
  .filter((it) => it.checkVisibility() && it.getBoundingClientRect().right > screen.width + 0.5)
  .map((it) => it.outerHTML.slice(0, 100))"""


class Unfinished(Relay):
    """Passes a reply with progress on, but for its last line. So it is under way for as long as a test needs."""

    def serve(self, client: socket.socket, server: socket.socket) -> None:
        def pass_request() -> None:
            with contextlib.suppress(OSError):
                while chunk := client.recv(1 << 16):
                    server.sendall(chunk)
            hang_up(server)

        request = threading.Thread(target=pass_request, daemon=True)
        request.start()
        with server.makefile("rb") as reply:
            for line in reply:
                if line.startswith(b'{"done"'):
                    return request.join()
                client.sendall(line)


class StatefulTest(AppTest):
    """The group reads orders and payments, which have two partitions each."""

    def setUp(self) -> None:
        super().setUp()
        self.payments, self.state = f"{self.prefix}-payments", f"{self.prefix}-open-orders"
        self.path = group_path(self.topic, self.group)
        for topic in (self.topic, self.payments):
            self.app.create(topic, 2)

    def start(self, app: App | None = None) -> None:
        self.runner = app or self.app
        self.runner.keep_state(self.topic, self.group, self.state, FAULTS, also=[self.payments], name="saga-1")

    def start_elsewhere(self) -> None:
        """In memory there is no other process, so `leave` stops the consumer."""
        if IS_IN_MEMORY:
            return self.start()
        other = App(BACKEND)
        self.addCleanup(other.close)
        self.start(other)

    def leave(self) -> None:
        if self.runner is self.app:
            self.stop()

    def stop(self) -> None:
        self.runner.tell("saga-1", "stop")
        eventually(lambda: not self.app.request("GET", self.path)["members"], "the consumer has left")

    def handle(self, key: str, *values: str, topic: str | None = None, partition: int = 1) -> None:
        """Publishes, and waits for the commit."""
        topic = topic or self.topic
        self.app.publish(topic, list(values), key=key, partition=partition)
        self.app.until_caught_up(topic, self.group)

    def key_place(self, **key: str) -> str:
        return f"{self.group_place}/key?{urlencode(key)}"

    @contextlib.contextmanager
    def unfinished_replies(self) -> Iterator[None]:
        relay = Unfinished(self.app.port)
        self.addCleanup(relay.close)
        self.proxy.target = relay.port
        try:
            yield
        finally:
            self.proxy.target = self.app.port

    def until_hung_up(self, words: str) -> None:
        """Waits until the browser has given up a request with `words` in its address, and the server reads nothing."""

        def has_hung_up() -> bool:
            # Events are taken in with a reply.
            self.page.evaluate("0")
            sent, failed = self.page.seen("Network.requestWillBeSent"), self.page.seen("Network.loadingFailed")
            asked = {it["requestId"] for it in sent if words in it["request"]["url"]}
            return any(it["requestId"] in asked and it.get("canceled") for it in failed)

        eventually(has_hung_up, "the request is cancelled")
        eventually(lambda: "\npartix_state_readings 0\n" in self.app.request("GET", "metrics"), "the reading has ended")

    def check_on_a_phone(self) -> None:
        self.page.resize(375, 740)
        self.assertEqual(self.page.evaluate(TOO_WIDE), [])

    def photograph_whole(self, name: str) -> None:
        self.check_on_a_phone()
        for width, stem in ((375, f"phone-{name}"), (1200, name)):
            self.page.resize(width, 740)
            self.page.resize(width, self.page.evaluate("document.documentElement.scrollHeight"))
            self.photograph(stem)
        self.page.resize(1200, 900)
