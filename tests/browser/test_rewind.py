"""Rewinding: the preview tells all, and just the preview is carried out."""

import time
from datetime import datetime, timedelta, timezone

from case import AppTest, numbered
from proxy import matching
from service import group_path

HOUR_FAST = """
const RealDate = Date;
Date = class extends RealDate {
  static now = () => RealDate.now() + 3_600_000;
  constructor(...parts) { super(...(parts.length > 0 ? parts : [Date.now()])); }
};"""


class Rewind(AppTest):
    def setUp(self) -> None:
        """A group that is 40 behind, of which 30 are from 20 minutes ago."""
        super().setUp()
        self.path = group_path(self.topic, self.group)
        self.app.create(self.topic)
        self.app.request("PUT", self.path)
        self.app.publish(self.topic, numbered("old", 0, 30), timestamp=int(time.time() - 20 * 60) * 1000)
        self.app.publish(self.topic, numbered("new", 0, 10))

    def ask(self) -> None:
        self.visit(self.group_place)
        self.page.click("#rewind")
        self.page.until_text("#question", f"Rewind {self.group} on {self.topic}?")

    def commit(self, offset: int) -> None:
        self.app.request("POST", f"{self.path}/commit", {"partition": 0, "offset": offset})

    def test_five_minutes_ago_warns_of_what_it_skips_by_the_servers_clock(self) -> None:
        self.page.run_in_every_page(HOUR_FAST)
        self.ask()
        self.page.until_text("#preview", "Skips 30 unread records")
        self.assertIn("Replays 0 records", self.page.text("#preview"))
        self.assertEqual(self.page.text("#confirm"), "Skip 30 records")
        self.photograph("rewind")
        self.page.click("#cancel")
        self.until_refreshed()
        self.assertEqual(matching(self.proxy.answered, "^POST"), [])

        self.page.click("#rewind")
        self.page.click("#confirm")
        self.page.until_text("#toast", "0 to replay, 30 skipped.")
        self.assertEqual(self.app.commits(self.topic, self.group), [30])

    def test_a_date_and_time_are_those_of_the_browsers_time_zone(self) -> None:
        self.page.call("Emulation.setTimezoneOverride", timezoneId="Asia/Tokyo")
        self.commit(40)
        self.ask()
        self.page.choose("#rewind-to", "time")
        in_tokyo = datetime.now(timezone(timedelta(hours=9)))
        for minutes, replayed in ((30, 40), (10, 10)):
            self.page.choose("#rewind-time", f"{in_tokyo - timedelta(minutes=minutes):%Y-%m-%dT%H:%M}")
            self.page.until_text("#preview", f"Replays {replayed} records, and skips none.")
        self.page.click("#confirm")
        self.page.until_texts("#partitions td.committed", ["30"])

    def test_records_that_arrive_after_the_preview_are_not_skipped(self) -> None:
        self.ask()
        self.page.choose("#rewind-to", "latest")
        self.page.until_text("#confirm", "Skip 40 records")
        self.app.publish(self.topic, numbered("late", 0, 5))
        self.page.click("#confirm")
        self.page.until_text("#toast", "40 skipped.")
        self.assertEqual(self.app.commits(self.topic, self.group), [40])

    def test_nothing_can_be_confirmed_without_its_own_preview(self) -> None:
        self.ask()
        self.page.until_text("#preview", "Skips 30")
        with self.proxy.holding("seek.*latest"):
            self.page.choose("#rewind-to", "latest")
            self.proxy.until(self.proxy.answered, "seek.*latest")
            self.assertTrue(self.page.evaluate("$('#confirm').disabled"))
            self.page.choose("#rewind-to", "offset")
            self.page.fill("#rewind-offset", "41")
            self.page.until("text('#preview .bad').includes('41') && $('#confirm').disabled")
            self.page.fill("#rewind-offset", "7")
            self.page.until_text("#confirm", "Skip 7 records")
        self.page.press("Enter")
        self.until_refreshed()
        self.assertEqual(matching(self.proxy.answered, "^POST"), [])
        self.page.click("#confirm")
        self.page.until_text("#toast", "7 skipped.")
        self.assertEqual(self.app.commits(self.topic, self.group), [7])

    def test_a_group_that_was_deleted_meanwhile_is_not_revived(self) -> None:
        self.ask()
        self.page.until_text("#preview", "Skips 30")
        self.app.request("DELETE", self.path)
        self.page.click("#confirm")
        self.page.until_text("#outcome", "The rewind was refused.")
        self.page.until_text("#page-note", "This group is gone")
        self.assertEqual(self.app.request("GET", f"topics/{self.topic}/groups"), {"groups": []})

    def test_a_rewind_whose_reply_is_cut_may_have_happened(self) -> None:
        self.ask()
        with self.proxy.cutting("^POST"):
            self.page.click("#confirm")
            self.page.until_text("#outcome", "The rewind may or may not have happened.")
        self.assertTrue(self.page.evaluate("$('#confirm').disabled"))
        self.photograph("unknown-outcome")
        self.page.until_texts("#partitions td.committed", ["30"])

    def test_the_outcome_is_told_even_if_the_question_was_closed_while_it_waited(self) -> None:
        self.ask()
        with self.proxy.cutting("^POST"):
            with self.proxy.holding("^POST"):
                self.page.click("#confirm")
                self.proxy.until(self.proxy.answered, "^POST")
                self.page.press("Escape")
                self.page.until("!$('#question')")
            self.page.until_text("#toast.bad", "may or may not have happened")
