"""Headless Chromium, driven over its DevTools pipe, so the tests need no Python packages."""

import base64
import fcntl
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 60

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--lang=en-US",
]

# Resolves at the first change to the page after which the condition holds.
UNTIL = """new Promise((resolve, reject) => {
  const $ = (selector) => document.querySelector(selector);
  const text = (selector) => $(selector)?.checkVisibility() ? $(selector).innerText : "";
  const check = () => (%s) && (observer.disconnect(), resolve(true));
  const observer = new MutationObserver(check);
  observer.observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
  setTimeout(() => reject(new Error("the page still says: " + document.body.innerText)), 40000);
  check();
})"""


class Chromium:
    def __init__(self) -> None:
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        their_input, self._commands = os.pipe()
        self._replies, their_output = os.pipe()

        def place_pipes() -> None:
            # Chromium expects them at 3 and 4, where either may be already.
            moved = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (their_input, their_output)]
            os.dup2(moved[0], 3)
            os.dup2(moved[1], 4)

        # As root, Chromium does not start with its sandbox.
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        self._process = subprocess.Popen(
            ["chromium", *FLAGS, *sandbox, f"--user-data-dir={self._profile.name}", "about:blank"],
            stderr=subprocess.DEVNULL,
            close_fds=False,
            preexec_fn=place_pipes,
        )
        os.close(their_input)
        os.close(their_output)
        self._buffer = b""
        self._last_id = 0
        self._tab: dict[str, str] = {}
        self.events: list[dict[str, Any]] = []
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1200, 900)

    def close(self) -> None:
        # It exits when its pipe closes.
        os.close(self._commands)
        try:
            self._process.wait(PATIENCE_SECONDS)
        finally:
            self._process.kill()
            os.close(self._replies)
            self._profile.cleanup()

    def _receive(self) -> dict[str, Any]:
        while b"\0" not in self._buffer:
            is_ready = select.select([self._replies], [], [], PATIENCE_SECONDS)[0]
            chunk = os.read(self._replies, 1 << 20) if is_ready else b""
            if not chunk:
                raise RuntimeError("Chromium has ended, or does not answer")
            self._buffer += chunk
        text, self._buffer = self._buffer.split(b"\0", 1)
        message: dict[str, Any] = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method: str, **params: object) -> Any:
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params, **self._tab}
        os.write(self._commands, json.dumps(command).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._last_id:
            pass
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]

    def seen(self, method: str) -> list[Any]:
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, url: str) -> None:
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, script: str) -> Any:
        reply = self.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        if "exceptionDetails" in reply:
            raise AssertionError(f"{script}\n{reply['result'].get('description')}")
        return reply["result"].get("value")

    def until(self, condition: str) -> None:
        """Waits for a JavaScript condition, in which `$(selector)` and `text(selector)` work."""
        self.evaluate(UNTIL % condition)

    def until_text(self, selector: str, words: str) -> None:
        self.until(f"text({json.dumps(selector)}).includes({json.dumps(words)})")

    def click(self, selector: str) -> None:
        """Clicks with the mouse, so that a hidden or covered element fails as it would for a user."""
        self.until(f"$({json.dumps(selector)})?.checkVisibility()")
        x, y = self.evaluate(
            f"""{{ const node = document.querySelector({json.dumps(selector)});
                node.scrollIntoView({{ block: "center", behavior: "instant" }});
                const box = node.getBoundingClientRect();
                [box.x + box.width / 2, box.y + box.height / 2] }}"""
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def resize(self, width: int, height: int) -> None:
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )

    def photograph(self, stem: Path) -> None:
        """Saves the window in light and in dark."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        for scheme in ("dark", "light"):
            self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
            picture = base64.b64decode(self.call("Page.captureScreenshot")["data"])
            Path(f"{stem}-{scheme}.png").write_bytes(picture)
