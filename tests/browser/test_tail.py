"""The live tail: every record is shown or counted."""

from case import VALUES, AppTest, numbered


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
