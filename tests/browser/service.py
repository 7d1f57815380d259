"""A server of ours on a free loopback port."""

import contextlib
import http.client
import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlsplit

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", "target"))
PATIENCE_SECONDS = 45


def eventually(condition: Callable[[], object], what: str) -> None:
    """For what a server tells only when it is asked."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


def topic_path(topic: str) -> str:
    return f"topics/{quote(topic, safe='')}"


def group_path(topic: str, group: str) -> str:
    return f"{topic_path(topic)}/groups/{quote(group, safe='')}"


class Service:
    def __init__(self, program: str, *arguments: str, token: str = "", backend: str = "memory://") -> None:
        self._token = token
        self._process = subprocess.Popen(
            [TARGET / "debug" / program, *arguments],
            env={"PORT": "0", "PARTIX_TOKEN": token, "PARTIX_URL": backend},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._lines: list[str] = []
        self._reader = threading.Thread(target=self._lines.extend, args=[self._process.stdout], daemon=True)
        self._reader.start()
        eventually(lambda: self.said(" on http://") or self._process.poll() is not None, f"{program} listens")
        assert self.said(" on http://"), f"{program} ended: {self._lines}"
        url = urlsplit("http://" + self.said(" on http://")[0])
        self.port = url.port or 0
        self.scope = url.path.rstrip("/")

    def close(self) -> None:
        with self._process:
            self._process.kill()
            self._reader.join()

    def said(self, words: str) -> list[str]:
        """The rest of each line so far that has `words` in it."""
        return [line.split(words, 1)[1].strip() for line in self._lines.copy() if words in line]

    def send(self, method: str, path: str, body: object = None) -> tuple[int, http.client.HTTPMessage, str]:
        """A path with no leading slash is within the scope."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)
        headers = {"content-type": "application/json", "authorization": f"Bearer {self._token}"}
        whole_path = path if path.startswith("/") else f"{self.scope}/{path}"
        connection.request(method, whole_path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, response.headers, text

    def request(self, method: str, path: str, body: object = None) -> Any:
        status, headers, text = self.send(method, path, body)
        assert status < 300, f"{method} {path}: {status} {text}"
        return json.loads(text) if headers.get_content_type() == "application/json" else text

    def create(self, topic: str, partitions: int = 1, **settings: object) -> None:
        self.request("PUT", topic_path(topic), {"partitions": partitions, **settings})

    def publish(self, topic: str, values: list[str], **fields: object) -> None:
        """Every record gets the `fields`, such as a key or a timestamp."""
        self.request("POST", f"{topic_path(topic)}/batch", {"records": [{"value": it, **fields} for it in values]})

    def commits(self, topic: str, group: str) -> list[int]:
        return [it["committed"] for it in self.request("GET", group_path(topic, group))["offsets"]]

    def until_caught_up(self, topic: str, group: str) -> None:
        eventually(lambda: self.request("GET", group_path(topic, group))["lag"] == 0, f"{group} catches up")

    def letters(self, topic: str, group: str) -> list[str]:
        page = self.request("GET", f"{group_path(topic, group)}/dead-letters?max=1000")
        return [it["value"] for it in page["dead_letters"]]


class App(Service):
    """The program in app.rs."""

    def __init__(self, backend: str) -> None:
        super().__init__("examples/browser_app", backend=backend)

    def consume(self, topic: str, group: str, faults: dict[str, str], name: str = "worker", **more: object) -> None:
        body = {"topic": topic, "group": group, "name": name, "faults": list(faults.items()), **more}
        self.request("POST", "/consumers", body)

    def keep_state(
        self, topic: str, group: str, state_topic: str, faults: dict[str, str] | None = None, **more: Any
    ) -> None:
        """Starts a stateful consumer. Its values are as `keep` in app.rs says."""
        partitions = self.request("GET", topic_path(topic))["partitions"]
        self.consume(topic, group, faults or {}, state=[state_topic, partitions], **more)

    def tell(self, name: str, order: Literal["pause", "resume", "stop"]) -> None:
        self.request("POST", "/consumers/orders", {"name": name, "order": order})

    def join_idly(self, topic: str, group: str) -> None:
        """Adds a Kafka client to the group, which never commits."""
        self.request("POST", "/members", {"topic": topic, "group": group})

    @contextlib.contextmanager
    def transaction(self, topic: str, partition: int, transactional_id: str) -> Iterator[None]:
        """Meanwhile a Kafka client has one record there in an open transaction. Afterwards it aborts that."""
        self.request("POST", "/transactions", {"topic": topic, "partition": partition, "id": transactional_id})
        try:
            yield
        finally:
            self.request("POST", "/transactions/abort", transactional_id)
