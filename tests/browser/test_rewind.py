"""Rewinding: the preview tells all, and just the preview is carried out."""

import subprocess
import time
from datetime import datetime, timedelta, timezone

from case import AppTest, numbered
from proxy import matching
from service import TARGET, eventually, group_path

HOUR_FAST = """
const RealDate = Date;
Date = class extends RealDate {
  static now = () => RealDate.now() + 3_600_000;
  constructor(...parts) { super(...(parts.length > 0 ? parts : [Date.now()])); }
};"""

# Collects each figure that "Committed / s" shows.
NOTE_RATES = """const rates = new Set();
new MutationObserver(() => texts("#rate b").map(parseFloat).filter(isFinite).forEach((it) => rates.add(it)))
  .observe(document, { subtree: true, childList: true, characterData: true });"""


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

    def catch_up(self) -> None:
        self.app.consume(self.topic, self.group, {})
        self.app.until_caught_up(self.topic, self.group)

    def test_the_outcome_is_what_the_seek_did_to_a_group_that_read_on(self) -> None:
        self.ask()
        self.page.until_text("#confirm", "Skip 30 records")
        self.catch_up()
        self.page.click("#confirm")
        self.page.until_text("#toast.warn", "where it was: 0 to replay, 0 skipped.")

        self.page.click("#rewind")
        self.page.until_text("#preview", "Replays 10 records")
        self.app.publish(self.topic, numbered("late", 0, 5))
        self.app.until_caught_up(self.topic, self.group)
        self.page.click("#confirm")
        self.page.until_text("#toast.warn", "15 to replay, 0 skipped. The group or its log had moved since")

    def test_a_seek_is_not_counted_as_work(self) -> None:
        self.page.run_in_every_page(NOTE_RATES)
        self.ask()
        self.page.until_texts("#rate b", ["0"])
        self.page.click("#confirm")
        self.page.until_texts("#partitions td.committed", ["30"])
        self.until_refreshed()
        self.assertEqual(self.page.evaluate("[...rates]"), [0])
        self.catch_up()

        # The page gives no rate across a slow survey, so there must be work in each.
        def shows_work() -> bool:
            self.app.publish(self.topic, ["more"] * 10)
            return bool(self.page.evaluate("Math.max(...rates) > 0"))

        eventually(shows_work, "work is counted")

    def test_a_group_with_state_is_refused_at_the_preview_and_sent_to_start_again(self) -> None:
        topic = f"{self.prefix}-payments"
        self.app.create(topic)
        self.app.keep_state(topic, self.group, f"{self.prefix}-accounts")
        self.app.publish(topic, ["paid"], key="ada")
        self.app.until_caught_up(topic, self.group)
        self.visit(f"topics/{topic}/groups/{self.group}")
        self.page.click("#rewind")
        self.page.until_text("#preview .bad", "would apply them twice; start it again from nothing")
        self.assertTrue(self.page.evaluate("$('#confirm').disabled"))
        self.photograph("rewind-refused")

        path = group_path(topic, self.group)
        for method, query, body in (("GET", "?to=earliest", None), ("POST", "", {"to": "earliest"})):
            status, _, text = self.app.send(method, f"{path}/seek{query}", body)
            self.assertEqual(status, 422)
            self.assertIn(f'"see":"/{path}/reset"', text)
        command = [f"{TARGET}/debug/partix", "--url", self.url, "seek", topic, self.group, "--to", "0", "--dry-run"]
        said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        self.assertIn(f"from nothing instead, with `partix state {topic} {self.group} reset`", said)

        self.page.choose("#rewind-to", "latest")
        self.page.until_text("#preview", "Replays 0 records")
        self.page.choose("#rewind-to", "earliest")
        self.page.click("#start-again-instead")
        self.page.until_text("#question-title", "again")
        self.assertEqual(self.app.commits(topic, self.group), [1])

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
