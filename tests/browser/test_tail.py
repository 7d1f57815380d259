"""The live tail: every record is shown or counted."""

from case import IS_IN_MEMORY, VALUES, AppTest, numbered


class Tail(AppTest):
    def setUp(self) -> None:
        super().setUp()
        self.app.create(self.topic, 2)
        self.visit(self.topic_place)
        self.page.click("#tail")
        self.page.until_text("#records-note", "Waiting for new records")
        self.publish(0, 3)
        self.until_rows(0, 3)

    def publish(self, first: int, end: int) -> None:
        self.app.publish(self.topic, numbered("order", first, end), partition=1)

    def until_rows(self, first: int, end: int) -> None:
        self.page.until_texts(VALUES, numbered("order", first, end)[::-1])

    def test_a_pause_freezes_the_rows_and_what_came_meanwhile_follows(self) -> None:
        self.page.click("#pause")
        self.publish(3, 15)
        self.page.until_text("#tail-status", "12 waiting")
        self.assertEqual(self.page.texts(VALUES), numbered("order", 0, 3)[::-1])
        self.photograph("tail")
        self.page.click("#pause")
        self.until_rows(0, 15)

    def test_of_a_burst_the_newest_are_shown_and_the_rest_counted_with_or_without_a_pause(self) -> None:
        self.publish(3, 303)
        self.until_rows(103, 303)
        self.assertIn("103 earlier records not shown", self.page.text("#records-note"))

        self.page.click("#pause")
        self.publish(303, 603)
        self.page.until_text("#tail-status", "603 received · 300 waiting")
        self.page.click("#pause")
        self.until_rows(403, 603)
        self.assertIn("403 earlier records not shown", self.page.text("#records-note"))

    def test_a_paused_tail_is_as_it_was_left_after_a_record_or_the_topic_was_opened(self) -> None:
        self.page.click("#pause")
        for end, way_out in ((8, "#records td.id a"), (13, "#tail")):
            self.page.click(way_out)
            self.page.until_count("#pause", 0)
            self.publish(end - 5, end)
            self.back()
            self.page.until_texts("#tail-status > *", ["paused", f"{end} received · {end - 3} waiting"])
            self.assertEqual(self.page.texts(VALUES), numbered("order", 0, 3)[::-1])
        self.page.click("#pause")
        self.until_rows(0, 13)

    def test_a_running_tail_shows_what_came_while_another_page_was_open(self) -> None:
        self.page.click(".brand")
        self.page.until_texts("#page h1", ["Overview"])
        self.publish(3, 9)
        self.back()
        self.until_rows(0, 9)
        self.page.until_texts("#tail-status > *", ["following", "9 received"])

    def test_after_a_long_pause_it_pages_back_to_its_start_with_no_hole(self) -> None:
        self.page.click("#tail")
        self.page.until_count("#pause", 0)
        self.page.click("#tail")
        self.page.until_text("#records-note", "Waiting for new records")
        self.page.click("#pause")
        for first in range(3, 353, 50):
            self.app.publish(self.topic, numbered("order", first, first + 50), partition=first // 50 % 2)
        self.page.until_text("#tail-status", "350 waiting")
        self.page.click("#pause")
        self.page.until_text("#records-note", "150 earlier records not shown")
        for rows in (300, 350):
            self.page.click("#older")
            self.page.until_count(VALUES, rows)
        self.assertCountEqual(self.page.texts(VALUES), numbered("order", 3, 353))
        self.assertEqual(self.page.texts("#older, #records-note"), [""])

        self.publish(353, 354)
        self.page.until_texts("#tail-status > *", ["paused", "351 received · 1 waiting"])
        self.page.click("#pause")
        self.page.until_text("#records-note", "151 earlier records not shown")
        for rows in (300, 351):
            self.page.click("#older")
            self.page.until_count(VALUES, rows)
        self.assertCountEqual(self.page.texts(VALUES), numbered("order", 3, 354))

    def test_what_comes_between_a_restart_and_the_next_connection_is_shown(self) -> None:
        self.page.until_text("#groups-note", "group")
        with self.restarting():
            self.app.create(self.topic, 2)
            self.publish(3, 10)
        self.page.until_text("#restart", "The server restarted")
        if IS_IN_MEMORY:
            self.page.until_text("#page-note", "This topic was replaced")
            self.page.until_text("#records-warning", "The tail goes on from the start of the new log.")
        first = 3 if IS_IN_MEMORY else 0
        self.until_rows(first, 10)
        self.page.until_texts("#tail-status > *", ["following", f"{10 - first} received"])
        self.photograph("restart")
        self.page.click("#records td.id a")
        self.page.until_texts("#records [aria-current] .value", ["order 9"])

    def test_records_that_expire_while_the_stream_is_down_are_counted(self) -> None:
        brief = f"{self.prefix}-brief"
        self.app.create(brief, max_age_ms=1000)
        self.go(f"topics/{brief}?tail")
        self.page.until_text("#records-note", "Waiting for new records")
        with self.proxy.cutting("/events"):
            self.app.publish(brief, numbered("order", 0, 30))
            self.page.until_text("#held", "30 evicted so far")
        self.page.until_text("#records-warning", "30 records went from the log before the tail could read them.")

    def test_a_stream_that_is_cut_or_frozen_says_so_and_goes_on_with_no_miss_or_repeat(self) -> None:
        with self.proxy.cutting("/events"):
            self.publish(3, 6)
            self.page.until_text("#tail-status", "The tail was cut off.")
        self.until_rows(0, 6)

        with self.proxy.holding("/events"):
            self.publish(6, 10)
            self.page.until_text("#tail-status", "4 not yet received")
            self.page.until_texts("#tail-status .state", ["connecting"])
        self.until_rows(0, 10)
        self.page.until_texts("#tail-status > *", ["following", "10 received"])
