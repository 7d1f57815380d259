"""Dead letters: what is shown is what is acted on, and the outcome is told as it was."""

import threading

from case import BACKEND, LETTERS, MARKUP, AppTest, group_row, numbered
from service import eventually, group_path

FAULTS = {"review": "reject", "poison": "reject_always"}


class Letters(AppTest):
    def fail_on(self, values: list[str], topic: str = "") -> None:
        self.app.publish(topic or self.topic, values)
        self.app.until_caught_up(topic or self.topic, self.group)

    def start_with(self, values: list[str]) -> None:
        self.app.create(self.topic)
        self.app.consume(self.topic, self.group, FAULTS)
        self.fail_on(values)
        self.visit(self.group_place)
        self.page.until_texts(LETTERS, values[:50])

    def confirm_after_two_more_arrive(self, verb: str) -> None:
        self.start_with([f"review {MARKUP}"])
        self.page.click(f"#{verb.lower()}")
        self.page.until_text("#question", f"{verb} 1 dead letter of {self.group} on {self.topic}?")
        self.fail_on(["review 2", "review 3"])
        self.page.until_text("#letters-changed", "2 more to show")
        self.assertEqual(self.page.texts(LETTERS), [f"review {MARKUP}"])
        self.photograph(verb.lower())
        self.page.click("#confirm")

    def test_a_purge_spares_letters_that_arrive_while_it_asks(self) -> None:
        self.confirm_after_two_more_arrive("Purge")
        self.page.until_text("#toast", "Purged 1 dead letter of")
        self.page.until_texts(LETTERS, ["review 2", "review 3"])
        self.assertEqual(self.app.letters(self.topic, self.group), ["review 2", "review 3"])

    def test_a_redrive_spares_letters_that_arrive_while_it_asks(self) -> None:
        self.confirm_after_two_more_arrive("Redrive")
        self.page.until_text("#toast", "1 handled, 0 failed again.")
        self.page.until_texts(LETTERS, ["review 2", "review 3"])
        eventually(lambda: self.app.said("handled "), "the handler reports")
        self.assertEqual(self.app.said("handled "), [f"review {MARKUP}"])

    def test_only_the_chosen_letters_are_taken_and_only_after_a_yes(self) -> None:
        self.start_with(numbered("review", 0, 5))
        self.page.click("#purge")
        self.page.click("#cancel")
        for row in (2, 4):
            self.page.click(f"#letters tbody tr:nth-child({row}) input")
        self.page.until_text("#redrive", "Redrive 2 chosen")
        self.page.click("#redrive")
        self.page.until_text("#question", "Only what you chose: p0:1, p0:3.")
        self.page.until_text("#question", "move to the end of the list")
        self.page.click("#confirm")
        self.page.until_texts(LETTERS, ["review 4", "review 0", "review 2"])
        eventually(lambda: self.app.said("handled ") == ["review 1", "review 3"], "just those two are handled")

        self.page.click("#letters tbody tr:nth-child(2) input")
        self.page.click("#purge")
        self.page.click("#confirm")
        self.page.until_texts(LETTERS, ["review 2", "review 4"])
        self.page.until_texts("#letter-count b", ["2"])

    def test_a_refresh_keeps_the_choice(self) -> None:
        self.start_with(numbered("review", 0, 3))
        self.page.click("#letters tbody tr:nth-child(2) input")
        self.fail_on(["review 3"])
        self.page.click("#letters-changed")
        self.page.until_texts(LETTERS, numbered("review", 0, 4))
        self.page.click("#purge")
        self.page.until_text("#question", "Only what you chose: p0:1.")

    def purge_elsewhere(self, *ids: str) -> None:
        self.app.request("DELETE", f"{group_path(self.topic, self.group)}/dead-letters", {"only": ids})

    def test_a_tick_follows_a_letter_that_another_purge_has_moved(self) -> None:
        self.start_with(numbered("review", 0, 3))
        self.page.click("#letters tbody tr:nth-child(1) input")
        self.purge_elsewhere("p0:1")
        self.page.click("#letters-changed")
        self.page.until_texts(LETTERS, ["review 2", "review 0"])
        self.page.until_texts("#letters tr:has(td :checked) .value", ["review 0"])
        self.page.click("#purge")
        self.page.click("#confirm")
        self.page.until_text("#toast.good", "Purged 1 dead letter")
        self.assertEqual(self.app.letters(self.topic, self.group), ["review 2"])

    def test_a_tick_outlasts_a_purge_that_missed_its_letter(self) -> None:
        self.start_with(numbered("review", 0, 3))
        self.page.click("#letters tbody tr:nth-child(1) input")
        self.purge_elsewhere("p0:1")
        self.page.click("#purge")
        self.page.click("#confirm")
        self.page.until_text("#toast.warn", "Purged 0 dead letters")
        self.page.until_texts(LETTERS, ["review 2", "review 0"])
        self.page.until_texts("#letters tr:has(td :checked) .value", ["review 0"])

    def test_a_page_is_not_numbered_beyond_the_letters_that_there_are(self) -> None:
        values = numbered("review", 0, 60)
        self.start_with(values)
        self.page.click("#next-letters")
        self.page.until_texts(LETTERS, values[50:])
        self.purge_elsewhere("p0:55")
        self.page.click("#letters-changed")
        self.page.until_text("#letters-note", "50 shown")

    def test_a_tick_that_leaves_the_page_never_becomes_the_whole_page(self) -> None:
        values = numbered("review", 0, 60)
        self.start_with(values)
        self.page.click("#letters tbody tr:nth-child(1) input")
        self.purge_elsewhere("p0:1")
        self.page.click("#letters-changed")
        self.page.until_text("#letters-unseen", "1 that you chose is on another page")
        self.photograph("letters-elsewhere")
        self.page.click("#purge")
        self.page.until_text("#question", "Only what you chose: p0:0.")
        self.page.click("#confirm")
        self.page.until_text("#toast.good", "Purged 1 dead letter")
        self.assertEqual(self.app.letters(self.topic, self.group), values[2:])

        self.page.until_text("#purge", "50 shown")
        self.page.click("#letters tbody tr:nth-child(1) input")
        self.purge_elsewhere(self.page.evaluate("$('#letters td :checked').value"))
        self.page.click("#letters-changed")
        self.page.until_text("#letters-unseen", "1 that you chose has gone")
        self.assertTrue(self.page.evaluate("$('#purge').disabled && $('#redrive').disabled"))
        self.page.click("#letters-unseen")
        self.page.until_text("#purge:enabled", "50 shown")

    def test_back_returns_to_the_same_page_of_letters_and_its_ticks(self) -> None:
        values = numbered("review", 0, 52)
        self.start_with(values)
        self.page.click("#next-letters")
        self.page.until_texts(LETTERS, values[50:])
        self.page.click("#letters tbody tr:nth-child(2) input")
        self.page.click("#letters td.id a")
        self.page.until_texts("#records [aria-current] .value", ["review 50"])
        self.page.evaluate("history.back()")
        self.page.until_texts(LETTERS, values[50:])
        self.page.until_texts("#letters tr:has(td :checked) .value", ["review 51"])

    def test_a_redrive_that_a_purge_stops_says_so(self) -> None:
        self.start_with(numbered("review", 0, 4))
        self.app.tell("worker", "stop")
        self.app.consume(self.topic, self.group, {"review 1": "fail_always"})
        self.page.click("#redrive")
        self.page.click("#confirm")
        eventually(lambda: self.app.letters(self.topic, self.group) == numbered("review", 1, 4), "one is redriven")
        self.purge_elsewhere("p0:2")
        self.page.until_text("#toast.warn", "1 handled, 0 failed again. Someone's purge stopped it with 3 to go.")
        self.assertNotIn("already gone", self.page.text("#toast"))
        self.assertEqual(self.app.letters(self.topic, self.group), ["review 3", "review 1"])

    def test_a_purge_says_that_it_has_stopped_a_redrive(self) -> None:
        self.start_with(numbered("review", 0, 3))
        self.app.tell("worker", "stop")
        self.app.consume(self.topic, self.group, {"review 1": "fail_always"})
        redrive = f"{group_path(self.topic, self.group)}/redrive"
        threading.Thread(target=self.app.send, args=("POST", redrive), daemon=True).start()
        eventually(lambda: self.app.letters(self.topic, self.group) == numbered("review", 1, 3), "one is redriven")
        self.page.click("#purge")
        self.page.click("#confirm")
        self.page.until_text("#toast.warn", "This stopped a redrive that was under way.")

    def test_a_full_dead_letter_topic_advises_a_redrive_or_a_purge(self) -> None:
        chosen = f"{self.prefix}-failed"
        values = [f"review {number} {'.' * 4000}" for number in range(3)]
        self.app.create(self.topic)
        self.app.create(chosen, budget=10_000)
        self.app.consume(self.topic, self.group, FAULTS, dead_letter_topic=chosen)
        self.app.publish(self.topic, values)
        self.visit(self.group_place)
        if BACKEND != "memory://":
            # On Kafka no budget refuses a letter.
            self.page.until_count(LETTERS, 3)
            self.assertNotIn("budget", self.page.text("#partitions"))
            return
        advice = f'the dead letters of group "{self.group}" on topic "{self.topic}" are waiting. Redrive or purge'
        self.page.until_text("#partitions .error .reason", advice)
        self.assertNotRegex(self.page.text("#partitions"), "seek|drop_oldest")
        self.page.until_count(LETTERS, 2)
        self.page.click("#purge")
        self.page.click("#confirm")
        self.app.until_caught_up(self.topic, self.group)
        self.assertEqual(self.app.letters(self.topic, self.group), values[2:])

    def test_a_slow_list_of_another_topic_is_neither_shown_nor_purged(self) -> None:
        eu, us = f"{self.prefix}-eu", f"{self.prefix}-us"
        for topic in (eu, us):
            self.app.create(topic)
            self.app.consume(topic, self.group, FAULTS)
            self.fail_on([f"review {topic}"], topic)
        self.visit(f"topics/{eu}/groups/{self.group}")
        self.page.until_texts(LETTERS, [f"review {eu}"])

        with self.proxy.holding(f"{us}.*dead-letters"):
            self.go(f"topics/{us}/groups/{self.group}")
            self.proxy.until(self.proxy.answered, f"{us}.*dead-letters")
            self.assertEqual(self.page.texts(f"{LETTERS}, #purge, #redrive"), [])
            self.go(f"topics/{eu}/groups/{self.group}")
            self.page.until_texts(LETTERS, [f"review {eu}"])
        self.until_refreshed()
        self.assertEqual(self.page.texts(LETTERS), [f"review {eu}"])

        self.page.click("#purge")
        self.page.until_text("#question", f"of {self.group} on {eu}?")
        self.page.click("#confirm")
        self.page.until_text("#letters-note", "No dead letters.")
        self.assertEqual([self.app.letters(it, self.group) for it in (eu, us)], [[], [f"review {us}"]])

    def test_letters_that_fail_again_are_not_called_a_success(self) -> None:
        self.start_with(numbered("poison", 0, 3))
        self.page.click("#redrive")
        self.page.click("#confirm")
        self.page.until_text("#toast.warn", "0 handled, 3 failed again.")
        self.page.until_texts(LETTERS, numbered("poison", 0, 3))

    def test_groups_that_share_a_dead_letter_topic_each_count_their_own(self) -> None:
        strict, shared = f"{self.prefix}-strict", f"{self.prefix}-letters"
        self.app.create(self.topic)
        self.app.create(shared)
        self.app.consume(self.topic, self.group, {"order 0": "reject"}, dead_letter_topic=shared)
        self.app.consume(self.topic, strict, {"order": "reject"}, dead_letter_topic=shared)
        self.fail_on(numbered("order", 0, 5))
        self.app.until_caught_up(self.topic, strict)
        self.visit(f"?filter={self.prefix}")
        self.page.until_texts(f"{group_row(self.topic, self.group)} .letters", ["1"])
        self.page.until_texts(f"{group_row(self.topic, strict)} .letters", ["5"])
        self.page.click(f"{group_row(self.topic, self.group)} .name > a")
        self.page.until_texts(LETTERS, ["order 0"])

    def test_the_101st_letter_is_reached_by_paging_and_purged_alone(self) -> None:
        values = numbered("review", 0, 101)
        self.start_with(values)
        for shown in (values[50:100], values[100:]):
            self.page.click("#next-letters")
            self.page.until_texts(LETTERS, shown)
        self.page.until_text("#letters-note", "101 to 101 of 101")
        self.page.click("#previous-letters")
        self.page.until_texts(LETTERS, values[50:100])
        self.page.click("#next-letters")
        self.page.until_texts(LETTERS, values[100:])
        self.page.click("#purge")
        self.page.click("#confirm")
        self.page.until_texts(LETTERS, values[:50])
        self.assertEqual(self.app.letters(self.topic, self.group), values[:100])

    def test_a_purge_whose_reply_is_cut_may_have_happened(self) -> None:
        self.start_with(["review 0"])
        self.page.click("#purge")
        with self.proxy.cutting("^DELETE"):
            self.page.click("#confirm")
            self.page.until_text("#outcome", "The purge may or may not have happened.")
        self.page.click("#cancel")
        self.page.until_text("#letters-changed", "1 of these has gone")
        self.page.click("#letters-changed")
        self.page.until_text("#letters-note", "No dead letters.")
