"""The page as a whole: on a phone, by keyboard, among a thousand topics, and through a restart."""

import time
from datetime import UTC, datetime
from urllib.parse import quote

from case import LETTERS, MARKUP, SURVEY, VALUES, AppTest, numbered
from proxy import matching
from service import App, group_path, topic_path

# Whatever reaches beyond the screen's right edge.
TOO_WIDE = """[...document.querySelectorAll("body *")]
  .filter((it) => it.checkVisibility() && it.getBoundingClientRect().right > screen.width + 0.5)
  .map((it) => it.outerHTML.slice(0, 100))"""


class Page(AppTest):
    def test_a_restart_clears_the_rows_of_the_old_log_with_a_note(self) -> None:
        def fill(app: App, value: str) -> None:
            app.create(self.topic)
            app.consume(self.topic, self.group, {"": "reject"})
            app.publish(self.topic, [value])
            app.until_caught_up(self.topic, self.group)

        def restart(value: str) -> None:
            successor = App(self.backend)
            self.addCleanup(successor.close)
            fill(successor, value)
            self.app.close()
            self.page.until_texts("#status", ["offline"])
            self.app, self.proxy.target = successor, successor.port
            self.page.until_text("#page-note", "or the server restarted")

        fill(self.app, "first")
        self.visit(self.group_place)
        self.page.until_texts(LETTERS, ["first"])
        self.page.click("#purge")
        restart("second")
        self.page.until_texts(LETTERS, ["second"])
        # The new letter has the id of the one that the question is about.
        self.page.click("#confirm")
        self.page.until_text("#outcome", "The purge was refused.")
        self.assertEqual(self.app.letters(self.topic, self.group), ["second"])

        self.go(f"{self.topic_place}?tail")
        self.page.until_text("#records-note", "Waiting for new records")
        self.app.publish(self.topic, ["tailed"])
        self.page.until_texts(VALUES, ["tailed"])
        restart("third")
        self.page.until_texts(VALUES, ["third"])
        self.app.publish(self.topic, ["fresh"])
        self.page.until_texts(VALUES, ["fresh", "third"])

    def test_long_names_and_old_records_can_be_read_on_a_phone(self) -> None:
        topic, group = "orders" + "w" * 94, "billing" + "w" * 93
        value = '{"customer":"ada","note":"' + "long" * 40 + '"}'
        then = int(time.time() - 3 * 86_400)
        self.app.create(topic, 2)
        self.app.consume(topic, group, {"{": "reject"}, name="n" * 100)
        self.app.publish(topic, [value], key="k" * 100, timestamp=then * 1000)
        self.app.until_caught_up(topic, group)
        self.page.call("Emulation.setTimezoneOverride", timezoneId="UTC")
        self.page.resize(375, 740)

        def check(name: str, selector: str, words: str) -> None:
            self.page.until_text(selector, words)
            self.page.evaluate(f"$({selector!r}).scrollIntoView({{ block: 'center' }})")
            self.assertTrue(self.page.is_in_view(selector) and self.page.evaluate("innerWidth") == 375, name)
            self.assertEqual(self.page.evaluate(TOO_WIDE), [], name)
            self.photograph(f"phone-{name}")

        self.visit()
        check("overview", "#groups td.name", group)
        self.page.click("#topics .name > a")
        check("records", VALUES, value)
        self.assertEqual(self.page.text("#records time"), f"{datetime.fromtimestamp(then, UTC):%Y-%m-%d %H:%M:%S}")
        self.page.click("#groups .name > a")
        check("letters", LETTERS, value)
        self.page.click("#rewind")
        check("rewind", "#preview", "Replays 0 records")

    def test_a_letter_is_found_and_redriven_with_the_keyboard_alone(self) -> None:
        self.app.create(self.topic)
        self.app.request("PUT", group_path(self.topic, "analytics"))
        self.app.consume(self.topic, self.group, {"review": "reject"})
        self.app.publish(self.topic, numbered("review", 0, 2))
        self.app.until_caught_up(self.topic, self.group)
        self.visit()
        self.page.until_count("#groups tbody tr", 2)
        self.page.press("/")
        self.page.type("BILL")
        self.page.until_texts("#groups .name > a", [self.group])
        self.page.tab_to("#groups .name > a")
        self.app.publish(self.topic, ["review 2"])
        self.page.until_texts("#groups td.letters", ["3"])
        self.page.press("Enter")

        self.page.tab_to("#letters tr:nth-child(2) input")
        self.page.press(" ")
        self.page.tab_to("#redrive")
        # A second Enter only cancels, and gives the focus back.
        for outcome in ("$('#question')", "!$('#question')", "$('#question')"):
            self.page.press("Enter")
            self.page.until(outcome)
        self.assertEqual(matching(self.proxy.answered, "^POST"), [])
        self.page.tab_to("#confirm")
        self.page.press("Enter")
        self.page.until_texts(LETTERS, ["review 2", "review 0"])

    def test_a_thousand_topics_and_groups_leave_the_page_quick_and_can_be_filtered(self) -> None:
        for number in range(1000):
            self.app.create(f"topic-{number:04}")
            self.app.request("PUT", group_path(f"topic-{number:04}", f"group-{number:04}"))
        self.app.consume("topic-0987", "group-0987", {"": "reject"})
        self.app.publish("topic-0987", ["review"])
        self.visit()
        self.page.until_text("#groups-note", "Showing 25 of 1,000.")
        self.page.until_text("#groups tbody tr", "group-0987")

        # The page's own thread's time, which other processes on the machine do not add to.
        def seconds_of_work() -> float:
            metrics = self.page.call("Performance.getMetrics")["metrics"]
            return float(next(it["value"] for it in metrics if it["name"] == "TaskDuration"))

        self.page.call("Performance.enable", timeDomain="threadTicks")
        before = seconds_of_work()
        self.proxy.until_more(SURVEY, 4)
        each = (seconds_of_work() - before) / 4
        print(f"{each * 1000:.0f} ms of work for each refresh ... ", end="", flush=True)
        self.assertLess(each, 0.15)

        self.page.click("#more-topics")
        self.page.until_count("#topics tbody tr", 125)
        self.page.fill("#filter", "c-0642")
        self.page.until_texts(".name > a", ["group-0642", "topic-0642"])
        self.page.reload()
        self.page.until_texts(".name > a", ["group-0642", "topic-0642"])
        self.page.fill("#filter", "nothing")
        self.page.until_text("#groups-note", "No groups match the filter.")

    def test_a_search_goes_on_through_as_many_steps_as_it_takes(self) -> None:
        self.app.create(self.topic)
        self.app.publish(self.topic, ["the needle"], key="ada")
        for _ in range(6):
            self.app.publish(self.topic, [""] * 50_000)
        self.visit(f"{self.topic_place}?key=ada")
        self.page.until_text("#records-note", "Found 1 in all 300,001 records.")
        self.assertEqual(self.page.texts(VALUES), ["the needle"])
        self.assertGreater(len(matching(self.proxy.answered, "/search")), 1)

    def test_any_name_has_an_address_that_survives_a_reload(self) -> None:
        topic, group = f"é a/b?#%41 {MARKUP}", f"{MARKUP}/groups/x"
        self.app.create(topic)
        self.app.request("PUT", group_path(topic, group))
        self.app.request("POST", f"{topic_path(topic)}/batch", {"records": [{"value_base64": "/w=="}, {"value": None}]})
        self.visit()
        self.page.click("#groups .name > a")
        self.page.until_texts("#page h1", [group])
        self.page.reload()
        self.page.until_texts("#page h1, #state", [group, "no consumer"])
        self.page.click("#trail a")
        self.page.until_texts("#page h1", [topic])
        self.page.reload()
        self.page.until_texts(VALUES, ["tombstone", "base64\n/w=="])

        for place, selector, words in (
            ("topics/%", "#dead-end", "There is no such page"),
            (f"topics/{quote(topic, safe='')}/groups/..", "#dead-end", "only dots"),
            ("topics/missing", "#page-note", "There is no such topic."),
            (group_path(topic, "missing"), "#page-note", "There is no such group"),
        ):
            self.go(place)
            self.page.until_text(selector, words)

    def test_a_read_only_dashboard_offers_no_changes(self) -> None:
        self.app.create(self.topic)
        self.app.consume(self.topic, self.group, {"": "reject"})
        self.app.publish(self.topic, ["review"])
        self.url = self.url.replace("/partix", "/view")
        self.visit(self.group_place)
        self.page.until_texts(f"#read-only, #status, {LETTERS}", ["read-only", "live", "review"])
        self.assertEqual(self.page.texts("main :is(button, input)"), [])
        self.photograph("read-only")
        self.page.click("#trail a")
        self.page.until_texts(f"#status, {VALUES}", ["live", "review"])
        self.assertEqual(self.page.texts("main button"), ["Find", "Go", "Live tail"])

    def test_the_pages_files_answer_head_as_they_do_get(self) -> None:
        for path in ("/partix", "", "assets/main.js", "assets/style.css"):
            (status, headers, _), head = self.app.send("GET", path), self.app.send("HEAD", path)
            self.assertIn(status, (200, 307))
            self.assertEqual(head[0], status)
            for name in ("content-type", "content-length", "location", "content-security-policy"):
                self.assertEqual(head[1][name], headers[name])
