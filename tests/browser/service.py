"""A server of ours on a free loopback port."""

import http.client
import json
import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", "target"))


class Service:
    def __init__(self, program: str, *arguments: str, token: str = "") -> None:
        self._token = token
        self._process = subprocess.Popen(
            [TARGET / "debug" / program, *arguments],
            env={"PORT": "0", "PARTIX_TOKEN": token},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.url = "http://" + self.says(" on http://")

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def says(self, words: str) -> str:
        """Skips to `words` in its output, and returns the rest of that line."""
        for line in self._process.stdout or []:
            if words in line:
                return line.split(words, 1)[1].strip()
        raise AssertionError(f"it ended without saying {words!r}")

    def request(self, method: str, path: str, body: object = None) -> str:
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        headers = {"content-type": "application/json", "authorization": f"Bearer {self._token}"}
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        assert response.status < 300, f"{method} {path}: {response.status} {text}"
        return text
