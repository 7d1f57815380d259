"""Every state of a group that the manual lists."""

import re
from pathlib import Path

from case import BACKEND, IS_IN_MEMORY, group_row, numbered
from service import App, group_path
from stateful import StatefulTest

MANUAL = Path(__file__).parents[2] / "docs" / "dashboard.md"

# Each group's name, its state, and a part of the reason that is given.
LASTING = {
    "idle": ("caught up", ""),
    "busy": ("working", ""),
    "paused": ("paused", ""),
    "delayed": ("waiting", "Delay"),
    "unread": ("no consumer", ""),
    "hung": ("not moving", "Partition 0 has had no commit for"),
    "hung-timer": ("not moving", "Partition 0 has a timer that is"),
    "blocked": ("held back", "-importer"),
    "failing": ("stalled", "the ledger is locked"),
    "poisoned": ("ended", "no such account"),
}
# These pass by themselves, and have a test each.
PASSING = {"unknown", "restoring"}
TROUBLE = {"not moving", "held back", "stalled", "ended"}


class States(StatefulTest):
    def test_the_manual_lists_just_the_states_that_are_tested(self) -> None:
        table = MANUAL.read_text().split("## A group's state")[1].split("\n## ")[0]
        listed = set(re.findall(r"(?m)^\| ([a-z ]+) \|", table))
        self.assertEqual(listed, {state for state, _ in LASTING.values()} | PASSING)

    def test_each_lasting_state_is_shown_with_its_reason(self) -> None:
        # One test, so that the states which take 10 s to arise do so side by side.
        topics = {name: f"{self.prefix}-for-{name}" for name in LASTING}
        groups = {name: f"{self.prefix}-{name}" for name in LASTING}
        faults = {"slow": "dawdle", "hang": "hang", "stuck": "fail_always", "poison": "reject_always"}

        def run(name: str, values: list[str], **settings: object) -> None:
            self.app.consume(topics[name], groups[name], faults, name=name, **settings)
            if name == "paused":
                self.app.tell(name, "pause")
            self.app.publish(topics[name], values, key="4711")

        for topic in topics.values():
            self.app.create(topic)
        self.visit(f"?filter={self.prefix}")
        self.enterContext(self.app.transaction(topics["blocked"], 0, f"{self.prefix}-importer"))
        run("blocked", numbered("order", 0, 4))
        run("hung", ["hang"])
        run("hung-timer", ["timer 1 hang"], state=[self.state, 1])
        run("failing", ["stuck"])
        run("poisoned", ["poison"], then_stop=True)
        run("idle", ["order"])
        run("busy", numbered("slow", 0, 2000))
        run("paused", ["order"])
        run("delayed", ["order"], delay_ms=3_600_000)
        self.app.request("PUT", group_path(topics["unread"], groups["unread"]))
        self.app.publish(topics["unread"], ["order"])

        for name, (state, reason) in LASTING.items():
            row = group_row(topics[name], groups[name])
            self.page.until_texts(f"{row} .state{'.bad' if state in TROUBLE else ':not(.bad)'}", [state])
            self.assertIn(reason, self.page.text(f"{row} .reason"))
        self.assertEqual(self.page.text("#troubled b"), "5")
        self.photograph_whole("states")

        self.go(group_path(topics["blocked"], groups["blocked"]))
        self.page.until_texts("#state", ["held back"])
        whose, where, age, held = self.page.texts("#transactions td")
        [told] = self.app.request("GET", f"transactions?topic={topics['blocked']}")["transactions"]
        self.assertEqual(whose, f"{self.prefix}-importer\nproducer {told['producer_id']}")
        self.assertEqual(where, f"{topics['blocked']} p0\nreaders stop at offset 0")
        self.assertRegex(age, r"^(\d{2,} s|\d+ min)\ntimes out at 10 min$")
        self.assertEqual(held, "5")
        self.photograph_whole("held-back")

    def test_an_overdue_timer_reads_as_not_moving_wherever_the_group_runs(self) -> None:
        runner = self.app if IS_IN_MEMORY else App(BACKEND)
        if runner is not self.app:
            self.addCleanup(runner.close)
        runner.keep_state(self.topic, self.group, self.state, {"hang": "hang"})
        self.handle("4710", "timer 1 remind", "timer 900 expire", partition=0)
        self.handle("4711", "timer 2 hang", partition=1)
        self.visit(self.group_place)
        self.page.until_texts("#state", ["not moving"])
        self.assertIn("Partition 1 has a timer that is", self.page.text("#reason"))

    def test_a_member_of_which_nothing_is_known_is_not_called_working(self) -> None:
        self.app.request("PUT", self.path)
        self.app.publish(self.topic, ["order"])
        self.visit(self.group_place)
        self.page.until_texts("#state", ["no consumer"])
        self.app.join_idly(self.topic, self.group)
        self.page.until("text('#state') !== 'no consumer'")
        self.assertEqual(self.page.text("#state"), "unknown")
        self.assertIn("no commit has been seen yet", self.page.text("#facts"))

    def test_a_restore_reads_as_restoring_and_shows_its_progress(self) -> None:
        self.start()
        for key in numbered("order", 0, 3):
            self.handle(key, "placed")
        self.stop()
        self.app.publish(self.topic, ["waiting"], key="4711", partition=1)
        self.visit(self.group_place)
        self.page.until_texts("#state", ["no consumer"])

        with self.app.transaction(self.state, 1, f"{self.prefix}-importer"):
            self.start()
            # Otherwise it would be held back once the transaction is 10 s old, which a slow machine may take.
            self.app.tell("saga-1", "pause")
            self.page.until(r"/^restoring [1-9] of \d+ · [1-9]\d%$/.test(text(`#keyed [data-key='1'] .next`))")
            self.page.until_texts("#state", ["restoring"])
            self.page.until(r"/restoring: partition 1, [1-9]\d%$/.test(text('#facts'))")
            self.page.until_text("#transactions td.place", f"{self.state} p1")
            self.assertEqual(self.page.texts("#reason, main .state.bad"), [])
            self.photograph_whole("restoring")
            self.app.tell("saga-1", "resume")
        self.page.until_texts("#state, #transactions-section, #keyed td.keys", ["caught up", "0", "4"])
