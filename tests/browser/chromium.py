"""Headless Chromium, driven over its DevTools pipe, so the tests need no Python packages."""

import base64
import fcntl
import json
import os
import select
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 90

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

HELPERS = (Path(__file__).parent / "helpers.js").read_text()

# Each key's code, and the text that it types.
KEYS = {"Tab": (9, ""), "Enter": (13, "\r"), "Escape": (27, ""), " ": (32, " "), "/": (191, "/")}


class Chromium:
    def __init__(self) -> None:
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        their_input, self._commands = os.pipe()
        self._replies, their_output = os.pipe()

        def place_pipes() -> None:
            # Chromium expects them at 3 and 4, where either may be already.
            ends = (their_input, their_output)
            moved = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in ends]
            os.dup2(moved[0], 3)
            os.dup2(moved[1], 4)

        # As root, Chromium does not start with its sandbox.
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        self._process = subprocess.Popen(
            ["chromium", *FLAGS, *sandbox, f"--user-data-dir={self._profile.name}", "about:blank"],
            stderr=subprocess.DEVNULL,
            close_fds=False,
            preexec_fn=place_pipes,  # noqa: PLW1509 - it is started before any thread is
        )
        os.close(their_input)
        os.close(their_output)
        self._buffer = b""
        self._last_id = 0
        self.events: list[dict[str, Any]] = []

    def close(self) -> None:
        # It exits when its pipe closes.
        os.close(self._commands)
        try:
            self._process.wait(PATIENCE_SECONDS)
        finally:
            self._process.kill()
            os.close(self._replies)
            self._profile.cleanup()

    def receive(self) -> dict[str, Any]:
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

    def call(self, method: str, params: object, session: str | None = None) -> Any:
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params}
        if session:
            command["sessionId"] = session
        os.write(self._commands, json.dumps(command).encode() + b"\0")
        while (reply := self.receive()).get("id") != self._last_id:
            pass
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]


class Tab:
    """One tab, used through the mouse and the keyboard. Scripts may call what helpers.js defines."""

    def __init__(self, browser: Chromium) -> None:
        self._browser = browser
        self._target = browser.call("Target.createTarget", {"url": "about:blank"})
        attached = browser.call("Target.attachToTarget", {"flatten": True, **self._target})
        self._session = attached["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.run_in_every_page(HELPERS)
        self.resize(1200, 900)

    def close(self) -> None:
        self._browser.call("Target.closeTarget", self._target)
        self._browser.events.clear()

    def call(self, method: str, **params: object) -> Any:
        return self._browser.call(method, params, self._session)

    def seen(self, method: str) -> list[Any]:
        ours = (it for it in self._browser.events if it.get("sessionId") == self._session)
        return [event["params"] for event in ours if event["method"] == method]

    def run_in_every_page(self, script: str) -> None:
        self.call("Page.addScriptToEvaluateOnNewDocument", source=script)

    def until_loaded(self, cause: Callable[[], object]) -> None:
        loads = len(self.seen("Page.loadEventFired"))
        cause()
        while len(self.seen("Page.loadEventFired")) == loads:
            self._browser.receive()

    def open(self, url: str) -> None:
        self.until_loaded(lambda: self.call("Page.navigate", url=url))

    def reload(self) -> None:
        self.until_loaded(lambda: self.call("Page.reload"))

    def evaluate(self, script: str) -> Any:
        reply = self.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        if "exceptionDetails" in reply:
            raise AssertionError(f"{script}\n{reply['exceptionDetails']['exception']['description']}")
        return reply["result"].get("value")

    def _helper(self, name: str, *arguments: object) -> Any:
        return self.evaluate(f"{name}(...{json.dumps(arguments)})")

    def text(self, selector: str) -> str:
        return str(self._helper("text", selector))

    def texts(self, selector: str) -> list[str]:
        return list(self._helper("texts", selector))

    def is_in_view(self, selector: str) -> bool:
        return bool(self._helper("isInView", selector))

    def until(self, condition: str) -> None:
        self.evaluate(f"until(() => {condition})")

    def until_text(self, selector: str, words: str) -> None:
        self.until(f"text({json.dumps(selector)}).includes({json.dumps(words)})")

    def until_texts(self, selector: str, wanted: list[str]) -> None:
        self.until(f"JSON.stringify(texts({json.dumps(selector)})) === JSON.stringify({json.dumps(wanted)})")

    def until_count(self, selector: str, number: int) -> None:
        self.until(f"texts({json.dumps(selector)}).length === {number}")

    def click(self, selector: str) -> None:
        """Clicks with the mouse, so that a hidden or covered element fails as it would for a user."""
        for _ in range(5):
            x, y = self._helper("aimAt", selector)
            for kind in ("mousePressed", "mouseReleased"):
                self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
            if self._helper("wasHit"):
                return
        raise AssertionError(f"{selector} cannot be clicked")

    def press(self, key: str) -> None:
        code, text = KEYS[key]
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code, text=text)

    def tab_to(self, selector: str) -> None:
        self.until(f"$({json.dumps(selector)})?.checkVisibility()")
        for _ in range(100):
            if self.evaluate(f"document.activeElement.matches({json.dumps(selector)})"):
                return
            self.press("Tab")
        raise AssertionError(f"Tab does not reach {selector}")

    def type(self, text: str) -> None:
        self.call("Input.insertText", text=text)

    def fill(self, selector: str, text: str) -> None:
        self.click(selector)
        self.evaluate("document.activeElement.select()")
        self.type(text)

    def choose(self, selector: str, value: str) -> None:
        """Sets a field whose picker is the browser's own, and so not in the page."""
        self._helper("choose", selector, value)

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def photograph(self, stem: Path) -> None:
        """Saves the window in light and in dark."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        for scheme in ("dark", "light"):
            self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
            picture = base64.b64decode(self.call("Page.captureScreenshot")["data"])
            Path(f"{stem}-{scheme}.png").write_bytes(picture)
