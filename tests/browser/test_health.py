"""States and their reasons, and what the page says when it does not know them."""

import re
import time

from case import SURVEY, VALUES, AppTest, group_row, numbered
from service import eventually, group_path

# The page takes 5 s to give up on a reply. The rest is for a busy machine.
WITHIN_SECONDS = 12


class Health(AppTest):
    def test_a_frozen_server_is_not_called_live_wherever_the_page_is_scrolled(self) -> None:
        self.app.create(self.topic)
        self.app.consume(self.topic, self.group, {})
        self.app.publish(self.topic, numbered("order", 0, 25))
        self.page.resize(1200, 500)
        self.visit(self.topic_place)
        self.page.until_texts("#groups .state.good", ["caught up"])
        self.page.until_count(VALUES, 25)
        self.page.until_texts("#status", ["live"])
        self.page.until("(scrollTo(0, 9999), scrollY > 500)")

        with self.proxy.holding(""):
            frozen = time.monotonic()
            self.page.until_texts("#status", ["no answer"])
            self.assertLess(time.monotonic() - frozen, WITHIN_SECONDS)
            self.assertRegex(self.page.text("#doubt"), r"not answering\. What you see is \d+ s old\.")
            self.assertTrue(self.page.is_in_view("#status") and self.page.is_in_view("#doubt"))
            self.assertEqual(self.page.evaluate("getComputedStyle($('.state'), '::before').content"), '"was: "')
            self.page.evaluate("scrollTo(0, 100)")
            self.photograph("frozen")
        self.page.until_texts("#status, #doubt", ["live"])

    def test_a_server_that_never_answered_is_not_said_to_be_empty(self) -> None:
        with self.proxy.cutting(SURVEY):
            self.visit()
            self.page.until_texts("#status", ["offline"])
            self.assertNotRegex(self.page.text("main"), "No (groups|topics)")
        self.page.until_texts("#status", ["live"])

    def test_each_error_is_shown_with_its_own_partition_and_trouble_comes_first(self) -> None:
        healthy = f"{self.prefix}-analytics"
        self.app.create(self.topic, 3)
        self.app.consume(self.topic, healthy, {})
        self.app.consume(self.topic, self.group, {"stuck": "fail_always", "flaky": "fail_once"}, name="biller-1")
        self.app.publish(self.topic, ["fine", "fine", "stuck", "behind it"], partition=2)
        self.visit(self.group_place)
        self.page.until_text("#partitions [data-key='2'] .error", "the ledger is locked")
        self.page.until_text("#state", "stalled")
        self.app.publish(self.topic, ["flaky"], partition=0)
        self.page.until_text("#partitions [data-key='0'] .error", "moved on since")

        self.assertRegex(self.page.text("#reason"), r"(?i)partition 2.*offset 2.*the ledger is locked")
        passing, none, stalled = self.page.texts("#partitions td.error")
        when = r" · \d{4}-\d\d-\d\d \d\d:\d\d:\d\d · \d+ s ago"
        self.assertRegex(passing, re.compile(f"a passing hiccup.*offset 0{when}", re.DOTALL))
        self.assertRegex(stalled, re.compile(f"the ledger is locked.*offset 2{when}$", re.DOTALL))
        self.assertEqual(none, "")
        self.assertEqual(self.page.texts("#partitions td.owner"), ["biller-1"] * 3)
        self.assertEqual(self.page.texts("#partitions td.committed"), ["1", "0", "2"])
        self.assertEqual([it.split()[0] for it in self.page.texts("#partitions td.lag")], ["0", "0", "2"])
        self.photograph("stalled")

        self.page.click("#partitions [data-key='2'] .error a")
        self.page.until_texts("#records [aria-current] .value", ["stuck"])
        self.go(f"?filter={self.prefix}")
        self.page.until_texts("#groups .name > a", [self.group, healthy])
        self.assertIn("the ledger is locked", self.page.text(group_row(self.topic, self.group)))

    def test_a_consumer_that_ended_says_why(self) -> None:
        self.app.create(self.topic)
        self.app.consume(self.topic, self.group, {"poison": "reject_always"}, then_stop=True)
        self.app.publish(self.topic, ["poison"])
        self.visit(self.group_place)
        self.page.until_texts("#state", ["ended"])
        self.assertIn("no such account", self.page.text("#reason"))
        self.assertIn("no such account", self.page.text("#consumers"))

    def test_records_that_expired_unread_are_counted(self) -> None:
        self.app.create(self.topic, max_age_ms=1000)
        self.app.request("PUT", group_path(self.topic, self.group))
        self.app.publish(self.topic, numbered("order", 0, 30))
        self.visit(f"?filter={self.prefix}")
        self.page.until_text(group_row(self.topic, self.group), "30 missed")
        self.assertEqual(self.page.texts("#groups .good"), [])
        self.assertEqual(self.page.text("#troubled b"), "1")
        self.page.click("#groups .name > a")
        self.page.until_text("#missed", "30 records went from the log before this group read them.")
        self.assertIn("30 missed", self.page.text("#partitions"))

        # A consumer steps over the gap and commits, which must not hide it.
        self.app.consume(self.topic, self.group, {})
        eventually(lambda: self.app.commits(self.topic, self.group) == [30], "the gap is committed")
        self.page.until_texts("#partitions td.committed", ["30"])
        self.until_refreshed()
        self.assertEqual(self.page.texts("#state .badge"), ["caught up", "30 missed"])
        self.assertIn("It missed 30 records.", self.page.text("#consumers"))
