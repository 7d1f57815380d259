"""One key's page: why is this order stuck?"""

import base64

from case import MARKUP
from service import eventually, group_path
from stateful import StatefulTest

STATE = "#key-state td.value"
VERDICT = "#verdict p"
ORDER = '{"item":"teapot","cents":4200,"status":"placed"}'


class Key(StatefulTest):
    def until_verdict(self, words: str) -> None:
        """Looks again until the verdict has `words`."""

        def says_so() -> bool:
            self.page.click("#look-again")
            self.page.until("text('#verdict')")
            return words in self.page.text("#verdict")

        eventually(says_so, f"the key's page says {words!r}")

    def test_a_stuck_order_shows_its_cause_state_timers_records_and_letters(self) -> None:
        self.start()
        self.handle("4711", ORDER, "timer 900 expire")
        self.handle("4712", "another order", "review another")
        self.handle("4711", "review 4200", topic=self.payments)
        self.app.publish(self.payments, ["stuck 4200"], key="4711", partition=1)
        self.visit(self.group_place)
        self.page.until_texts("#state", ["stalled"])
        self.page.fill("#key", "4711")
        self.page.press("Enter")

        self.page.until_texts(
            VERDICT,
            [
                f"Stalled in {self.payments} p1. Partition 1, offset 1: the ledger is locked.",
                f"1 record is not yet committed in {self.payments}.",
                "It has 1 dead letter, which the group has given up on.",
            ],
        )
        self.assertEqual(self.page.texts("#page h1"), ["4711"])
        self.assertEqual(self.page.texts(f"#key-state td.size, {STATE}"), ["48 B", ORDER])
        self.assertRegex(" ".join(self.page.texts("#timers td:not(.time)")), r"^expire in 1[2-4] min$")
        self.assertEqual(
            self.page.texts(".input :is(h2, td.outcome, td.value)"),
            [
                *(f"Latest records in {self.topic}", "committed", "timer 900 expire", "committed", ORDER),
                *(f"Latest records in {self.payments}", "not yet", "stuck 4200", "dead letter", "review 4200"),
            ],
        )
        self.assertEqual(self.page.texts("#key-letters td.value"), ["review 4200"])
        self.assertIn("held for review", self.page.text("#key-letters td.error"))
        self.photograph_whole("key")

        self.page.click("#key-letters td.name a")
        self.page.until_texts("#letters td.value", ["review 4200"])

    def test_a_key_is_seen_from_a_process_that_does_not_run_the_group(self) -> None:
        self.start_elsewhere()
        self.handle("4711", "placed", "timer 900 expire")
        self.handle("4711", "paid", topic=self.payments)
        self.leave()
        self.visit(self.key_place(key="4711"))
        self.page.until_texts(f"{STATE}, #timers td.name", ["paid", "expire"])
        self.page.until_texts(".input td.value", ["timer 900 expire", "placed", "paid"])

    def test_looking_again_shows_what_has_changed(self) -> None:
        self.start()
        self.handle("4711", "placed", "timer 900 expire")
        self.visit(self.key_place(key="4711"))
        self.page.until_text(
            "#verdict", "Nothing holds this key up. It waits for a record, or for its timer expire, due in"
        )

        self.handle("4711", "forget", "timer 0 review later")
        eventually(lambda: self.app.letters(self.topic, self.group), "the timer is a dead letter")
        self.assertEqual(self.page.texts(STATE), ["placed"])
        self.until_verdict("It has 1 dead letter")
        self.assertEqual(self.page.texts("#state-section .foot"), ["It has no state."])
        self.assertEqual(self.page.texts("#key-letters td.value"), ["timer\nreview later"])

        self.handle("4711", "timer 0 stuck reminder")
        self.stop()
        self.until_verdict(f"No consumer in {self.topic} p1, {self.payments} p1.")
        self.assertIn("1 timer is overdue.", self.page.texts(VERDICT))
        self.assertEqual(self.page.texts("#timers td.name"), ["stuck reminder", "expire"])
        self.assertRegex(" ".join(self.page.texts("#timers .bad")), r"^overdue by \d+ s$")

    def test_a_lookup_shows_its_progress_and_can_be_cancelled(self) -> None:
        self.start()
        self.handle("4711", "placed")
        # The server waits a while at an open transaction, and meanwhile tells its progress.
        with self.app.transaction(self.state, 1, f"{self.prefix}-importer"):
            with self.unfinished_replies():
                self.visit(self.key_place(key="4711"))
                self.page.until(r"/ · [\d,]+ of [\d,]+ · \d+%$/.test(text('.reading .told'))")
                self.page.until_texts(STATE, ["placed"])
                self.assertEqual(self.page.texts(VERDICT), [])
                self.photograph_whole("key-progress")
                self.page.click(".reading .cancel")
                self.page.until_texts(VERDICT, ["The lookup was cancelled. Below is what had been found."])
                self.until_hung_up("/state/key")
                self.assertEqual(self.page.texts(".reading"), [])
            self.page.click("#look-again")
            self.page.until_text("#verdict .incomplete", "a transaction is open")
        self.until_verdict("Nothing holds this key up.")

        with self.proxy.cutting("/state/key"):
            self.page.click("#look-again")
            self.page.until_text("#verdict .bad", "The key could not be looked up.")
            self.assertEqual(self.page.texts(STATE), [])

    def test_a_key_that_is_too_long_for_a_url_has_its_page(self) -> None:
        key = "k" * 65_536
        self.start()
        self.handle(key, "placed", "timer 900 expire")
        self.visit(self.key_place(key=key))
        self.page.until_texts(f"{STATE}, #timers td.name", ["placed", "expire"])
        self.check_on_a_phone()
        self.go(f"topics/{self.topic}?key={key}")
        self.page.until_text("#page", "too long to be sent in an address")

    def test_state_that_is_markup_binary_or_huge_is_shown_as_text(self) -> None:
        binary, huge = base64.b64encode(b"\xff\x00\xfe<b>").decode(), MARKUP + "x" * 800_000
        self.start()
        self.handle(MARKUP, MARKUP, f"timer 900 {MARKUP}", f"review {MARKUP}")
        self.handle("huge", huge)
        record = {"key_base64": "/+8=", "value_base64": binary}
        self.app.request("POST", f"topics/{self.topic}/batch", {"records": [record]})
        self.app.until_caught_up(self.topic, self.group)

        self.visit(self.key_place(key=MARKUP))
        shown = f"#page h1, {STATE}, #timers td.name, #key-letters td.value"
        self.page.until_texts(shown, [MARKUP, MARKUP, MARKUP, f"review {MARKUP}"])
        self.check_on_a_phone()

        self.page.fill("#key", "huge")
        self.page.press("Enter")
        self.page.until_texts("#key-state td.size", ["781 KiB"])
        self.page.until("text('#verdict')")
        self.assertLess(len(self.page.text("main")), 2000)
        self.page.click(f"{STATE} button")
        self.page.until(f"$('{STATE}').textContent.length === {len(huge)}")
        self.assertLess(self.page.evaluate("$('#key-state').offsetHeight"), 740)

        self.page.choose("#key-kind", "key_base64")
        self.page.fill("#key", "/+8=")
        self.page.press("Enter")
        self.page.until_texts(f"#key-state td.size, {STATE}", ["6 B", f"base64\n{binary}"])
        self.page.reload()
        self.page.until_texts(STATE, [f"base64\n{binary}"])

    def test_what_is_unknown_is_said_to_be_and_nothing_is_created(self) -> None:
        plain, missing = f"{self.prefix}-plain", f"{self.prefix}-missing"
        self.start()
        self.handle("4711", "placed")
        self.app.request("PUT", group_path(self.topic, plain))

        def existing() -> list[object]:
            topics = [it for it in self.app.request("GET", "topics")["topics"] if self.prefix in it]
            return [sorted(topics), sorted(self.app.request("GET", f"topics/{self.topic}/groups")["groups"])]

        before = existing()
        self.visit(f"{self.group_place}/key")
        self.page.until_texts("#page h1", ["Look a key up"])
        for place, words in (
            (self.key_place(key="4712"), 'Key "4712" is unknown'),
            (f"{group_path(self.topic, missing)}/key?key=4711", f'group "{missing}"'),
            (f"{group_path(missing, self.group)}/key?key=4711", f'topic "{missing}"'),
            (f"{group_path(self.topic, plain)}/key?key=4711", "keeps no state"),
            (self.key_place(key_base64="not base64!"), "base64"),
        ):
            self.go(place)
            self.page.until(f"text('#page-note').toLowerCase().includes({words.lower()!r})")
            self.assertEqual(self.page.texts("#page section"), [])
        self.assertEqual(existing(), before)

        self.page.choose("#key-kind", "key")
        self.page.fill("#key", " 4711 ")
        self.page.press("Enter")
        self.page.until_texts(f"#page h1, {STATE}", ["4711", "placed"])

    def test_a_key_that_publishers_put_in_two_partitions_is_called_a_fault(self) -> None:
        self.start()
        self.handle("4711", "placed", partition=0)
        self.handle("4711", "paid", topic=self.payments, partition=1)
        self.visit(self.key_place(key="4711"))
        self.page.until_text("#verdict .bad", "This key is held in several partitions: p0, p1.")
        self.assertEqual(self.page.texts(STATE), ["placed", "paid"])
