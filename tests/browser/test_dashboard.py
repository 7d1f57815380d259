"""The dashboard, used as an operator would use it."""

import json
import unittest
from urllib.parse import quote

from chromium import Chromium
from service import TARGET, Service

SCREENSHOTS = TARGET / "screenshots"
BILLING = '[data-group="billing"]'
MARKUP = "<script>window.ran=1</script><img src=x onerror=window.ran=1>"


class Dashboard(unittest.TestCase):
    def visit(self, service: Service) -> tuple[Service, Chromium]:
        self.addCleanup(service.close)
        page = Chromium()
        self.addCleanup(page.close)
        page.open(service.url.rstrip("/"))
        return service, page

    def assert_clean(self, page: Chromium, service: Service) -> None:
        self.assertIsNone(page.evaluate("window.ran"))
        self.assertEqual(page.evaluate("document.querySelectorAll('main script, main img').length"), 0)
        self.assertEqual(page.seen("Runtime.exceptionThrown"), [])
        self.assertEqual([it for it in page.seen("Log.entryAdded") if it["entry"]["source"] == "security"], [])
        for sent in page.seen("Network.requestWillBeSent"):
            self.assertTrue(sent["request"]["url"].startswith(service.url.rstrip("/")), sent["request"]["url"])

    def test_lag_rises_and_falls_and_a_group_is_rewound_only_after_a_yes(self) -> None:
        service, page = self.visit(Service("examples/order_service"))
        page.until_text(BILLING, "caught up")
        for cents in range(100):
            service.request("POST", "/orders", {"customer": "ada", "cents": cents})
        page.until(f"Number(text('{BILLING} .lag')) > 0")
        page.until(f"text('{BILLING} .lag') === '0'")
        page.until_text(BILLING, "100 handled")
        page.until_text(BILLING, "Last error: the gateway timed out")

        page.click(f"{BILLING} .rewind")
        page.until_text("#question", "Rewind billing?")
        page.photograph(SCREENSHOTS / "rewind")
        page.click("#cancel")
        page.until("!$('#question').open")
        self.assertEqual([it for it in page.seen("Network.requestWillBeSent") if "seek" in it["request"]["url"]], [])
        page.click(f"{BILLING} .rewind")
        page.click("#confirm")
        page.until(f"Number(text('{BILLING} .lag')) > 0")
        page.until_text(BILLING, "200 handled")
        self.assert_clean(page, service)

    def test_a_dead_letter_is_shown_as_text_and_redriven(self) -> None:
        service, page = self.visit(Service("examples/order_service"))
        service.request("POST", "/orders", {"customer": MARKUP, "cents": 250_000})
        page.until_text("#letters", "held for review")
        page.until_text("#letters", MARKUP)
        page.until_text("#records", MARKUP)
        page.photograph(SCREENSHOTS / "dead-letter")
        page.click("#redrive")
        page.until_text("#question", "Redrive 1 dead letter?")
        page.click("#confirm")
        page.until_text("#toast", "Redrove 1 dead letter.")
        page.until("$('#letters-section').hidden")
        self.assertEqual(service.says("billed "), f'"{MARKUP}" 250000')
        self.assert_clean(page, service)

    def test_from_signing_in_to_paging_and_tailing_a_topic_with_an_awkward_name(self) -> None:
        service, page = self.visit(Service("partix", "serve", "--http", "127.0.0.1:0", token="sesame"))
        for token, outcome in (("wrong", "#wrong-token"), ("sesame", "#empty")):
            page.until_text("#sign-in", "needs a token")
            page.call("Input.insertText", text=token)
            page.click("#sign-in button")
            page.until(f"text('{outcome}') !== ''")
        page.until_text("#empty", f"curl -X POST '{service.url}/topics/orders/records'")
        page.photograph(SCREENSHOTS / "empty")

        name = f"é a/b {MARKUP}"
        topic = f"/topics/{quote(name, safe='')}"
        service.request("PUT", topic, {"partitions": 1})
        service.request("PUT", f"{topic}/groups/{quote(MARKUP, safe='')}")
        page.until_text("#topics", name)
        page.until_text("#groups", MARKUP)
        page.until_text("#records-note", "To publish one")
        for number in range(30):
            service.request("POST", f"{topic}/records", f"record {number}")
        page.until("$('#topics td:nth-child(3)').innerText === '30'")
        page.click("#tail")
        page.until_text("#records-note", "Waiting for new records")
        service.request("POST", f"{topic}/records", MARKUP)
        page.until_text("#records", json.dumps(MARKUP))
        page.click("#tail")
        page.until_text("#records", '"record 29"')
        page.click("#older")
        page.until_text("#records", '"record 0"')
        self.assert_clean(page, service)

        service.close()
        page.until_text("#status", "offline")

    def test_a_read_only_dashboard_offers_no_changes(self) -> None:
        options = ["--topic", "log:1", "--line", "127.0.0.1:0", "--read-only"]
        _, page = self.visit(Service("partix", "serve", "--http", "127.0.0.1:0", *options))
        page.until_text("#groups", "no consumer")
        self.assertFalse(page.evaluate("document.querySelector('.rewind').checkVisibility()"))
