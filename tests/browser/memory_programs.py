"""The dashboard in the programs that ship: `partix serve` and the order service."""

import json
import re
import subprocess
import unittest
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from case import LETTERS, SURVEY, VALUES, PageTest, group_row
from service import PATIENCE_SECONDS, TARGET, Service, eventually, group_path

ORDER_SERVICE = "examples/order_service"
STATES = ["caught up", "working", "paused", "waiting", "restoring", "no consumer", "unknown", "ended"]
STATES += ["not moving", "stalled", "held back"]

# Collects the state of every group at each change to the page.
NOTE_STATES = """const states = new Set();
new MutationObserver(() => texts("#groups .state").forEach((it) => states.add(it)))
  .observe(document, { subtree: true, childList: true, characterData: true });"""


def run(program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [str(TARGET / "debug" / program), *arguments]
    return subprocess.run(
        command, env={"PORT": "0"}, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )


def states_in_the_manual() -> list[str]:
    manual = (Path(__file__).parents[2] / "docs/dashboard.md").read_text()
    table = manual.split("| State | Means |\n|---|---|\n")[1].split("\n\n")[0]
    return [state.strip() for row in table.splitlines() for state in row.split("|")[1].split(",")]


class OrderService(unittest.TestCase):
    def test_help_starts_nothing_and_a_wrong_argument_is_refused(self) -> None:
        helped = run(ORDER_SERVICE, "--demo", "--help")
        self.assertEqual(helped.returncode, 0)
        for state in STATES:
            self.assertIn(f"\n  {state.replace(' ', '-')} ", helped.stdout)
        for arguments, words in (
            (["--dmeo"], '"--dmeo"'),
            (["--time-to-pay"], "seconds"),
            (["--time-to-pay", "-1"], "seconds"),
        ):
            refused = run(ORDER_SERVICE, *arguments)
            self.assertEqual((refused.returncode, refused.stdout), (2, ""))
            self.assertIn(words, refused.stderr)

    def test_groups_that_are_stuck_on_purpose_do_not_spoil_the_shutdown(self) -> None:
        command = [str(TARGET / "debug" / ORDER_SERVICE), "--states"]
        with subprocess.Popen(command, env={"PORT": "0"}, stdout=subprocess.PIPE, text=True) as service:
            try:
                assert service.stdout
                url = urlsplit(service.stdout.readline().split()[-1])

                def has_ended() -> bool:
                    with closing(HTTPConnection(url.netloc, timeout=PATIENCE_SECONDS)) as connection:
                        connection.request("GET", f"{url.path}groups?group=ended")
                        return b'"state":"ended"' in connection.getresponse().read()

                eventually(has_ended, "a consumer has failed")
                service.terminate()
                self.assertEqual(service.wait(PATIENCE_SECONDS), 0)
            finally:
                service.kill()

    def start(self, *arguments: str) -> str:
        """Gives the id of an order."""
        self.service = Service(ORDER_SERVICE, *arguments)
        self.addCleanup(self.service.close)
        return str(self.service.request("POST", "/orders", {"customer": "ada", "cents": 950})["id"])

    def until_outcomes(self, expected: list[dict[str, str]]) -> None:
        def outcomes() -> list[object]:
            found = self.service.request("GET", "topics/outcomes/search?key=ada")["records"]
            return [json.loads(it["value"]) for it in reversed(found)]

        eventually(lambda: len(outcomes()) >= len(expected), "the checkout decides")
        self.assertEqual(outcomes(), expected)

    def test_an_order_waits_with_a_timer_until_it_is_paid(self) -> None:
        order, key = self.start("--time-to-pay", "3600"), f"{group_path('orders', 'checkout')}/state/key?key=ada"
        self.service.until_caught_up("orders", "checkout")
        [held] = self.service.request("GET", key)["held"]
        self.assertEqual(json.loads(held["state"]["value"]), {order: 950})
        self.assertEqual([it["name"] for it in held["timers"]], [order])

        self.service.request("POST", "/payments", {"customer": "ada", "order": order})
        self.until_outcomes([{"confirmed": order}])
        self.assertEqual(self.service.request("GET", key)["held"], [])

    def test_an_unpaid_order_is_cancelled_and_a_late_payment_refunded(self) -> None:
        order = self.start("--time-to-pay", "1")
        self.until_outcomes([{"cancelled": order}])
        self.service.request("POST", "/payments", {"customer": "ada", "order": order})
        self.until_outcomes([{"cancelled": order}, {"refunded": order}])


class Programs(PageTest):
    def test_the_demo_has_a_group_in_each_state_of_the_manual(self) -> None:
        service = Service(ORDER_SERVICE, "--states")
        self.serve(service)
        self.visit("?filter=states.")
        self.assertLessEqual(set(states_in_the_manual()), set(STATES))
        for state in STATES:
            group = state.replace(" ", "-")
            self.page.until_texts(f"{group_row(f'states.{group}', group)} .state", [state])
        self.photograph("demo-states")

        def until_printed(pattern: str, *arguments: str) -> None:
            url = f"http://127.0.0.1:{service.port}{service.scope}"
            eventually(lambda: re.search(pattern, run("partix", *arguments, "--url", url).stdout), pattern)

        until_printed(r"states\.restoring .* restoring: partition 0, \d+%", "lag")
        until_printed(r"states\.held-back .* held back: .*slow-importer", "lag")
        until_printed(r"\d+% of \d+", "state", "states.restoring", "restoring")

    def test_the_healthy_demo_is_never_called_stalled(self) -> None:
        self.serve(Service(ORDER_SERVICE, "--demo"))
        self.page.run_in_every_page(NOTE_STATES)
        self.page.open(self.url)
        # Twice the time that makes a stall, and through two rushes, in which one order in ten is retried.
        self.proxy.until_more(SURVEY, 20)
        states = set(self.page.evaluate("[...states]"))
        self.assertIn("working", states)
        self.assertLessEqual(states, {"working", "caught up"})
        self.photograph("demo")

        self.page.click(f"{group_row('orders', 'billing')} .name > a")
        self.page.until_text("#partitions", "the gateway timed out")
        self.page.until_text(LETTERS, "250000")
        self.photograph("demo-group")
        self.page.click("#trail a")
        self.page.until_count(VALUES, 25)
        self.photograph("demo-topic")

    def test_a_token_is_asked_for_and_then_the_address_is_followed(self) -> None:
        service = Service("partix", "serve", "--http", "127.0.0.1:0", token="sesame")
        self.serve(service)
        self.visit("topics/orders?tail")
        for token, selector, words in (("wrong", "#wrong-token", "refused"), ("sesame", "#page-note", "no such topic")):
            self.page.until("text('#sign-in') && document.activeElement === $('#token')")
            self.page.type(token)
            self.page.press("Enter")
            self.page.until_text(selector, words)

        self.page.click(".brand")
        self.page.until_text("#empty", f"curl -X POST '{self.url}/topics/orders/records'")
        self.photograph("empty")
        service.create("orders")
        self.page.click("#topics .name > a")
        self.page.until_text("#records-note", "To publish one")
        service.publish("orders", ["first"])
        self.page.until_texts(VALUES, ["first"])
        self.page.click("#tail")
        self.page.until_text("#records-note", "Waiting for new records")
        service.publish("orders", ["second"])
        self.page.until_texts(VALUES, ["second"])
