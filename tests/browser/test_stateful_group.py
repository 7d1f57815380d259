"""The page of a group that has state and several inputs, and starting such a group again."""

from case import LETTERS, numbered
from proxy import matching
from service import eventually, group_path
from stateful import StatefulTest

FIGURES = "#keyed td:is(.keys, .timers, .overdue)"


class StatefulGroup(StatefulTest):
    def fill(self) -> None:
        """Partition 0 gets one key, and partition 1 two keys and two timers, of which one is overdue."""
        self.handle("4710", "placed", partition=0)
        self.handle("4711", "placed", "timer 900 expire")
        self.handle("4712", "placed", "timer 0 stuck reminder")

    def test_keys_and_timers_are_live_where_the_group_runs(self) -> None:
        self.start()
        self.visit(self.group_place)
        self.page.until_texts(FIGURES, ["0"] * 6)
        self.handle("4713", "review 4200", topic=self.payments)
        self.fill()
        self.page.until_texts(FIGURES, ["1", "0", "0", "2", "2", "1"])
        self.assertRegex(
            self.page.text("#keyed-note"), rf"^3 keys, [\d.]+ \w+ and 2 timers \(1 overdue\) in {self.state}"
        )
        self.assertRegex(self.page.text("#keyed [data-key='1'] .next"), r"^overdue by [1-9]\d* s$")
        self.assertEqual(self.page.texts("#keyed td.owner, #count-state"), ["saga-1"] * 2)
        self.page.until_text("#partitions td.error .muted", "timer stuck reminder · ")
        self.assertEqual(self.page.texts("#partitions td.error a"), [])
        self.page.click(f"#letter-inputs [value='{self.payments}']")
        self.page.until_texts(LETTERS, ["review 4200"])
        self.photograph_whole("stateful-group")

    def test_state_that_is_held_elsewhere_is_counted_on_request_which_can_be_cancelled(self) -> None:
        self.start_elsewhere()
        self.fill()
        self.leave()
        self.visit(self.group_place)
        self.page.until_texts("#keyed-note", ["2 partitions with no live figures here: not counted."])
        self.assertEqual(self.page.texts(FIGURES), ["–"] * 6)

        with self.unfinished_replies():
            self.page.click("#count-state")
            self.proxy.until(self.proxy.answered, r"/state\?progress")
            self.page.click("#keyed-section .cancel")
            self.until_hung_up("/state?progress")
        self.page.until_texts("#count-state, #keyed-warning", ["Count from the topics"])
        self.assertIn("not counted", self.page.text("#keyed-note"))

        self.page.click("#count-state")
        self.page.until_texts(FIGURES, ["1", "0", "0", "2", "2", "1"])
        self.until_refreshed()
        self.assertRegex(self.page.text("#keyed-note"), r"^3 keys, .* counted at \d{4}-")

    def test_each_input_has_its_own_lag_partitions_letters_and_rewind(self) -> None:
        self.app.consume(self.topic, self.group, {"review": "reject"}, also=[self.payments])
        self.handle("4711", "review order", "placed")
        self.handle("4711", "review payment", topic=self.payments)
        self.app.tell("worker", "stop")
        self.app.publish(self.topic, numbered("order", 0, 3), partition=0)
        self.app.publish(self.payments, numbered("payment", 0, 5), partition=1)
        self.visit(group_path(self.payments, self.group))
        self.page.until_texts("#inputs td:is(.name, .letters, .lag)", [self.topic, "1", "3", self.payments, "1", "5"])
        self.assertEqual(self.page.texts("#lag b, #letter-count b"), ["8", "2"])
        self.assertEqual(self.page.texts("#partitions td.lag"), ["3", "0", "0", "5"])
        self.assertEqual(self.page.texts("#keyed-section, #reset, #rewind"), [])

        self.page.until_texts(LETTERS, ["review payment"])
        self.page.click(f"#letter-inputs [value='{self.topic}']")
        self.page.until_texts(LETTERS, ["review order"])
        self.page.click("#purge")
        self.page.click("#confirm")
        self.page.until_texts("#inputs td.letters", ["0", "1"])
        self.page.click("#dismiss")

        self.page.click(f"#inputs [data-key='{self.payments}'] .rewind")
        self.page.until_text("#question", f"Rewind {self.group} on {self.payments}?")
        self.page.choose("#rewind-to", "earliest")
        self.page.until_text("#preview", "Replays 1 record")
        self.page.click("#confirm")
        self.page.until_texts("#inputs td.lag", ["3", "6"])

    def test_a_plain_rewind_is_refused_with_the_reason(self) -> None:
        self.start()
        self.handle("4711", "placed")
        self.stop()
        self.visit(self.group_place)
        self.page.click("#inputs .rewind")
        self.page.until_text("#preview .bad", "twice")
        self.assertTrue(self.page.evaluate("$('#confirm').disabled"))
        self.page.click("#start-again-instead")
        self.page.until_text("#preview", "Deletes 1 key")

    def test_starting_again_shows_what_goes_and_waits_for_the_consumers_and_a_yes(self) -> None:
        self.start()
        self.handle("4711", "review 4200", topic=self.payments)
        self.fill()
        self.visit(self.group_place)
        self.page.click("#reset")
        self.page.until_text("#reset-members", "Stop its consumers first: saga-1")
        self.assertTrue(self.page.evaluate("$('#confirm').disabled"))

        self.stop()
        self.page.click("#preview-again")
        self.page.until("!$('#confirm').disabled")
        self.assertRegex(self.page.text("#preview"), rf"^Deletes 3 keys, .* 2 timers \(1 overdue\) in {self.state}")
        self.assertEqual(self.page.texts("#reset-inputs td"), [self.topic, "5", "0", "0", self.payments, "1", "0", "1"])
        self.photograph_whole("start-again")
        self.page.click("#cancel")
        self.until_refreshed()
        self.assertEqual(matching(self.proxy.answered, "^POST"), [])

        self.page.click("#reset")
        self.page.click("#confirm")
        self.page.until_text("#toast.good", "are deleted.")
        self.page.until_text("#page-note", "This group is gone")
        self.assertNotIn(self.state, self.app.request("GET", "topics")["topics"])

        self.app.keep_state(self.topic, self.group, self.state, also=[self.payments])
        self.page.until_texts("#consumers tr:first-child td.handled", ["6"])
        self.page.until_texts(f"#letter-count b, {LETTERS}", ["0"])

    def test_starting_again_with_no_reply_may_have_happened_and_can_be_finished(self) -> None:
        self.start()
        self.handle("4711", "placed")
        self.stop()
        self.visit(self.group_place)
        self.page.click("#reset")
        with self.proxy.cutting("^POST"):
            self.page.click("#confirm")
            self.page.until_text("#outcome", "may or may not have happened.")
        eventually(lambda: self.state not in self.app.request("GET", "topics")["topics"], "the state is deleted")
        self.page.click("#confirm")
        self.page.until_text("#toast.good", "are deleted.")

    def test_starting_again_from_a_further_input_finishes_what_was_left_half_done(self) -> None:
        self.start()
        self.handle("4711", "placed")
        self.stop()
        further = group_path(self.payments, self.group)
        self.visit(further)
        self.page.click("#reset")
        self.page.until_text("#reset-inputs", self.payments)
        # As after a reset that has failed half-way.
        self.app.request("DELETE", further)
        self.page.click("#confirm")
        self.page.until_text("#toast.good", "are deleted.")
        self.assertNotIn(self.state, self.app.request("GET", "topics")["topics"])

    def test_starting_again_is_still_offered_when_only_its_last_step_is_left(self) -> None:
        self.start()
        self.handle("4711", "placed")
        self.stop()
        for path in (f"topics/{self.state}", group_path(self.payments, self.group), self.path):
            self.app.request("DELETE", path)
        self.visit(self.group_place)
        self.page.until_text("#page-note", f"has left state or timers of {self.state} behind")
        self.page.click("#reset")
        self.page.click("#confirm")
        self.page.until_text("#toast.good", "are deleted.")
        self.page.until_text("#page-note", "There is no such group")

    def test_starting_again_warns_of_records_that_cannot_be_replayed(self) -> None:
        brief = f"{self.prefix}-clicks"
        self.app.create(brief, max_age_ms=1000)
        self.app.publish(brief, numbered("click", 0, 3), key="ada")
        self.app.keep_state(brief, self.group, self.state)
        self.app.until_caught_up(brief, self.group)
        eventually(lambda: self.app.request("GET", f"topics/{brief}/offsets?at=earliest")["offsets"] == [3], "they go")
        self.visit(group_path(brief, self.group))
        self.page.click("#reset")
        self.page.until_text("#reset-gone", "The inputs no longer hold 3 offsets")

    def test_a_read_only_dashboard_shows_keys_and_offers_no_change(self) -> None:
        self.start()
        self.handle("4711", "placed")
        self.stop()
        self.url = self.url.replace("/partix", "/view")
        self.visit(self.group_place)
        self.page.until_texts("#read-only, #state", ["read-only", "no consumer"])
        self.assertEqual(self.page.texts("main button:not(#letter-inputs *)"), ["Look up", "Count from the topics"])
        self.page.fill("#key", "4711")
        self.page.click("#look-up")
        self.page.until_texts("#key-state td.value", ["placed"])

        log = self.app.request("GET", f"/view/{self.path}/reset")["log"]
        self.assertEqual(self.app.send("POST", f"/view/{self.path}/reset", {"log": log})[0], 403)
        self.assertEqual(self.app.request("GET", f"{self.path}/state")["keys"], 1)
