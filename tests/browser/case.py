"""What every test of the dashboard starts from: a tab that reaches a server through a proxy."""

import atexit
import contextlib
import functools
import json
import os
import secrets
import unittest
from collections.abc import Iterator

from chromium import Chromium, Tab
from proxy import HttpProxy
from service import TARGET, App, Service

BACKEND = os.environ.get("PARTIX_URL", "memory://")
IS_IN_MEMORY = BACKEND == "memory://"
# Kafka and compacted topics have holes in their offsets, so the page takes their counts as bounds.
UP_TO = "" if IS_IN_MEMORY else "up to "
MARKUP = "<script>window.ran=1</script><img src=x onerror=window.ran=1>"

SURVEY = r"/overview(\?|$)"
VALUES = "#records td.value"
LETTERS = "#letters td.value"


@functools.cache
def browser() -> Chromium:
    started = Chromium()
    atexit.register(started.close)
    return started


def numbered(word: str, first: int, end: int) -> list[str]:
    return [f"{word} {number}" for number in range(first, end)]


def group_row(topic: str, group: str) -> str:
    return f"#groups tr[data-key='{json.dumps([topic, group], separators=(',', ':'))}']"


class PageTest(unittest.TestCase):
    """After each test, checks that no script failed, no markup ran and no other host was asked."""

    maxDiff = None

    def setUp(self) -> None:
        self.page = Tab(browser())
        self.addCleanup(self.page.close)

    def serve(self, service: Service) -> None:
        self.addCleanup(service.close)
        self.proxy = HttpProxy(service.port)
        self.addCleanup(self.proxy.close)
        self.url = f"http://127.0.0.1:{self.proxy.port}{service.scope}"

    def visit(self, place: str = "") -> None:
        self.page.open(f"{self.url}/#/{place}")

    def go(self, place: str) -> None:
        """As when the address is edited, which loads no new document."""
        self.page.evaluate(f"location.hash = {json.dumps(f'#/{place}')}")

    def back(self) -> None:
        self.page.evaluate("history.back()")

    def until_refreshed(self) -> None:
        """Waits until the page has shown figures from after this call, so that one can tell what it did not do."""
        self.proxy.until_more(SURVEY, 3)

    def photograph(self, name: str) -> None:
        self.page.photograph(TARGET / "screenshots" / BACKEND.split(":")[0] / name)

    def tearDown(self) -> None:
        self.assertIsNone(self.page.evaluate("window.ran"))
        self.assertEqual(self.page.evaluate("document.querySelectorAll('body script, img:not(.brand *)').length"), 0)
        self.assertEqual(self.page.seen("Runtime.exceptionThrown"), [])
        logged = [it["entry"] for it in self.page.seen("Log.entryAdded")]
        self.assertEqual([it for it in logged if it["source"] == "security"], [])
        asked = [it["request"]["url"] for it in self.page.seen("Network.requestWillBeSent")]
        self.assertEqual([url for url in asked if not url.startswith((self.url, "data:"))], [])


class AppTest(PageTest):
    """Runs app.rs on the back end in PARTIX_URL. Tests share a cluster, so names begin with `prefix`."""

    backend = BACKEND

    def setUp(self) -> None:
        super().setUp()
        self.app = App(self.backend)
        self.serve(self.app)
        self.prefix = secrets.token_hex(3)
        self.topic = f"{self.prefix}-orders"
        self.group = f"{self.prefix}-billing"
        self.topic_place = f"topics/{self.topic}"
        self.group_place = f"topics/{self.topic}/groups/{self.group}"

    @contextlib.contextmanager
    def restarting(self) -> Iterator[None]:
        """Meanwhile `app` is a new process, which the page cannot reach yet."""
        self.app.close()
        self.app = App(self.backend)
        self.addCleanup(self.app.close)
        yield
        self.proxy.target = self.app.port
