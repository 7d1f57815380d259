"""Paging, searching and publishing, and rows that are no longer true."""

from case import IS_IN_MEMORY, MARKUP, UP_TO, VALUES, AppTest, numbered
from service import eventually

IDS = "#records td.id"


class Records(AppTest):
    def setUp(self) -> None:
        super().setUp()
        self.app.create(self.topic, 2)

    def test_values_too_large_for_one_reply_are_paged_with_no_skip_or_repeat(self) -> None:
        for _ in range(9):
            self.app.publish(self.topic, ["x" * 500_000] * 5, partition=0)
        ids = [f"p0:{offset}" for offset in reversed(range(45))]
        self.visit(self.topic_place)
        self.page.until_texts(IDS, ids[:25])
        self.page.click("#older")
        self.page.until_text("#records-note", "There are no older records.")
        self.assertEqual(self.page.texts(IDS), ids)
        self.page.click("#records .value button")
        self.assertEqual(len(self.page.text(VALUES)), 500_000)

    def test_newer_records_are_announced_and_move_nothing(self) -> None:
        first, later = numbered("order", 0, 30), numbered("order", 30, 80)
        self.app.publish(self.topic, first, partition=1)
        self.visit(self.topic_place)
        self.page.until_count(VALUES, 25)
        self.app.publish(self.topic, later, partition=1)
        self.page.until_texts("#newer", [f"{UP_TO}50 newer · Show the newest"])
        self.page.click("#older")
        self.page.until_texts(VALUES, first[::-1])
        self.page.click("#newer")
        self.page.until_texts(VALUES, later[::-1][:25])
        self.page.until_count("#newer", 0)

    def test_a_record_that_is_jumped_to_is_marked_and_in_view_after_a_reload_too(self) -> None:
        values = numbered("order", 0, 100)
        self.app.publish(self.topic, values, partition=1)
        self.page.resize(1200, 500)
        self.visit(self.topic_place)
        self.page.fill("#jump", "p1:60")
        self.page.press("Enter")
        is_marked = "text('[aria-current] .value') === 'order 60' && isInView('[aria-current]')"
        self.page.until(is_marked)
        self.page.reload()
        self.page.until(is_marked)
        self.page.until_texts("#newer", [f"{UP_TO}39 newer · Show the next"])
        self.page.click("#newer")
        self.page.until_texts(VALUES, values[36:86][::-1])

        self.page.fill("#jump", "500")
        self.page.press("Enter")
        self.page.until_text("#records-warning", "There is no record p1:500: the partition ends at 100.")

    def test_a_search_finds_a_key_or_a_text_and_survives_a_reload(self) -> None:
        key = f"a&b=c #?/+ é {MARKUP}"
        self.app.publish(self.topic, numbered("hers", 0, 30), key=key)
        self.app.publish(self.topic, numbered("other", 0, 60), key=f"{key}2")
        self.visit(self.topic_place)
        self.page.fill("#search", key)
        self.page.press("Enter")
        self.page.until_texts(VALUES, numbered("hers", 5, 30)[::-1])
        self.page.reload()
        self.page.click("#older")
        self.page.until_text("#records-note", "Found 30 in all 90 records.")
        self.assertEqual(self.page.texts(VALUES), numbered("hers", 0, 30)[::-1])

        self.page.choose("#search-kind", "text")
        self.page.fill("#search", "her 59")
        self.page.click("#find")
        self.page.until_texts(VALUES, ["other 59"])

    def test_a_value_cannot_reorder_itself(self) -> None:
        self.app.publish(self.topic, ["\u202eabc"], partition=0)
        self.visit(self.topic_place)
        self.page.until_texts(VALUES, ["\\u202eabc"])

    def test_a_topic_that_is_made_again_loses_its_rows_with_a_note(self) -> None:
        self.app.publish(self.topic, ["old"], partition=0)
        self.visit(self.topic_place)
        self.page.click(f"{IDS} a")
        self.page.until_texts("#records [aria-current] .value", ["old"])
        # So that the page never sees the topic missing, nor any difference in its offsets.
        with self.proxy.holding(""):
            self.app.request("DELETE", f"topics/{self.topic}")
            eventually(lambda: self.app.send("PUT", f"topics/{self.topic}", {"partitions": 2})[0] == 201, "it is back")
            self.app.publish(self.topic, ["new"], partition=0)
        self.page.until_text("#page-note", "This topic was replaced")
        self.page.until_texts(VALUES, ["new"])
        self.assertIn("p0:0 was a record of an earlier topic", self.page.text("#records-warning"))
        self.assertEqual(self.page.texts("#records [aria-current]"), [])

        self.app.request("DELETE", f"topics/{self.topic}")
        self.page.until_text("#page-note", "This topic is gone")
        self.assertEqual(self.page.texts(VALUES), [])

    def test_on_a_slow_link_one_topics_rows_never_stand_under_anothers_name(self) -> None:
        other = f"{self.prefix}-refunds"
        self.app.create(other)
        self.app.publish(self.topic, ["an order"])
        self.app.publish(other, ["a refund"])
        self.visit(self.topic_place)
        self.page.until_texts(VALUES, ["an order"])
        with self.proxy.holding(f"{other}/search"):
            self.go(f"topics/{other}")
            self.proxy.until(self.proxy.answered, f"{other}/search")
            self.assertEqual(self.page.texts(f"#page h1, {VALUES}, #records-note"), [other, "Loading…"])
            self.back()
            self.page.until_texts(VALUES, ["an order"])
        self.until_refreshed()
        self.assertEqual(self.page.texts(f"#page h1, {VALUES}"), [self.topic, "an order"])

    def test_a_load_that_failed_recovers_by_itself(self) -> None:
        self.app.publish(self.topic, ["an order"])
        with self.proxy.cutting("/search"):
            self.visit(self.topic_place)
            self.page.until_text("#records-note", "The records could not be loaded")
        self.page.until_texts(VALUES, ["an order"])

    def test_a_record_is_published_and_a_second_try_after_a_cut_reply_is_not_handled_twice(self) -> None:
        self.app.consume(self.topic, self.group, {})
        self.visit(self.topic_place)
        self.page.click("#publish")
        self.page.fill("#publish-key", "ada")
        self.page.choose("#publish-partition", "1")
        self.page.fill("#publish-value", MARKUP)
        self.page.fill("#publish-headers", "trace=7f=00")
        self.photograph("publish")
        with self.proxy.cutting("^POST"):
            self.page.click("#confirm")
            self.page.until_text("#outcome", "The publish may or may not have happened.")
        self.page.click("#confirm")
        self.page.click("#toast a")
        self.page.until_text("#records [aria-current]", MARKUP)
        self.assertRegex(self.page.text("#records [aria-current]"), r"(?s)^p1:.*ada.*trace\s+7f=00")

        self.app.publish(self.topic, ["last"], partition=1)
        eventually(lambda: "last" in self.app.said("handled "), "the consumer is past both")
        self.assertEqual(self.app.said("handled "), [MARKUP, "last"])

    def test_the_link_to_a_published_record_never_shows_another(self) -> None:
        self.visit(self.topic_place)
        self.page.click("#publish")
        self.page.choose("#publish-partition", "0")
        self.page.fill("#publish-value", "mine")
        self.page.click("#confirm")
        self.page.until_text("#toast", "Published p0:0")
        place = self.page.evaluate("$('#toast a').hash").removeprefix("#/")
        with self.restarting():
            if not IS_IN_MEMORY:
                self.app.request("DELETE", f"topics/{self.topic}")
            eventually(lambda: self.app.send("PUT", f"topics/{self.topic}", {"partitions": 2})[0] == 201, "it is back")
            self.app.publish(self.topic, ["another"], partition=0)
        self.go(place)
        self.page.until_text("#records-warning", "p0:0 was a record of an earlier topic")
        self.page.until_texts(VALUES, ["another"])
        self.assertEqual(self.page.texts("#records [aria-current]"), [])
