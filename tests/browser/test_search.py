"""What a search looks through, the order of its rows, and its counts."""

import time

from case import VALUES, AppTest, numbered
from service import group_path, topic_path


class Search(AppTest):
    def setUp(self) -> None:
        super().setUp()
        self.app.create(self.topic, 3)
        self.now = int(time.time() * 1000)

    def store(self, records: list[dict[str, object]]) -> None:
        self.app.request("POST", f"{topic_path(self.topic)}/batch", {"records": records})

    def find(self, text: str) -> None:
        self.page.fill("#search", text)
        self.page.press("Enter")

    def test_it_covers_all_partitions_unless_one_was_chosen(self) -> None:
        self.app.publish(self.topic, ["hers"], key="ada", partition=0)
        self.app.publish(self.topic, ["his"], key="bob", partition=1)
        self.visit(f"{self.topic_place}/records/p0:0")
        self.page.until_texts(VALUES, ["hers"])
        self.find("bob")
        self.page.until_texts(f"{VALUES}, #records-note", ["his", "Found 1 in all 2 records."])

        self.page.choose("#partition", "0")
        self.page.until_text("#records-note", "Found none in the 1 record of partition 0.")
        self.find("ada")
        self.page.until_text("#records-note", "Found 1 in the 1 record of partition 0.")
        self.page.click("#records-note a")
        self.page.until_text("#records-note", "Found 1 in all 2 records.")

    def test_records_of_one_millisecond_take_turns_and_their_order_is_not_vouched_for(self) -> None:
        values = numbered("order", 0, 40)
        self.store([{"value": it, "partition": n % 3, "timestamp": self.now} for n, it in enumerate(values)])
        self.visit(self.topic_place)
        self.page.click("#older")
        self.page.until_texts(VALUES, values[::-1])
        self.page.until_text("#records-order", "have no known order")
        self.page.choose("#partition", "1")
        self.page.until_texts(f"#records-order, {VALUES}", values[1::3][::-1])

    def test_a_partition_that_ends_in_an_old_timestamp_is_not_hidden(self) -> None:
        values = numbered("order", 0, 200)
        self.store([{"value": it, "partition": n % 2, "timestamp": self.now - 200 + n} for n, it in enumerate(values)])
        self.visit(self.topic_place)
        self.page.until_texts(f"#records-order, {VALUES}", values[::-1][:25])

        copies = numbered("copy", 0, 20)
        self.app.publish(self.topic, copies, partition=1, timestamp=self.now - 3_600_000)
        self.page.click("#newer")
        self.page.until_texts(VALUES, (values + copies)[::-1][:25])
        self.page.until_text("#records-order", "Some timestamps are out of order.")
        self.photograph("order")

    def test_an_old_timestamp_at_the_end_of_a_quiet_partition_puts_the_order_in_doubt(self) -> None:
        self.app.publish(self.topic, ["first"], partition=1, timestamp=self.now - 1000)
        self.store([{"value": str(n), "partition": 0, "timestamp": self.now - 100 + n} for n in range(100)])
        self.app.publish(self.topic, ["copy"], partition=1, timestamp=self.now - 3_600_000)
        self.visit(self.topic_place)
        self.page.until_text("#records-order", "Some timestamps are out of order.")

    def test_pasted_spaces_that_find_nothing_stay_left_out(self) -> None:
        self.app.publish(self.topic, ["his"], key="bob", partition=1)
        self.visit(f"{self.topic_place}?partition=0")
        self.page.until_count("#search", 1)
        self.find("bob ")
        self.page.until_text("#records-note", "Found none")
        self.page.click("#records-note a")
        self.page.until_texts(VALUES, ["his"])

    def test_its_counts_are_of_records_searched_once_and_of_newer_ones_that_match(self) -> None:
        self.store([{"value": str(n), "key": "bob" if n % 20 else "ada", "partition": n % 3} for n in range(2000)])
        self.visit(f"{self.topic_place}?key=ada")
        for shown in (25, 50, 75):
            self.page.until_text("#records-note", f"Found {shown} in the newest")
            self.page.click("#older")
        self.page.until_text("#records-note", "Found 100 in")
        if self.page.texts("#older"):
            self.page.click("#older")
        self.page.until_text("#records-note", "Found 100 in all 2,000 records.")

        self.app.publish(self.topic, numbered("his", 0, 3), key="bob")
        self.proxy.until(self.proxy.delivered, "since=")
        self.until_refreshed()
        self.assertEqual(self.page.texts("#newer"), [])
        self.app.publish(self.topic, numbered("hers", 0, 2), key="ada")
        self.page.until_texts("#newer", ["2 newer · Search again"])
        self.app.publish(self.topic, numbered("hers", 2, 150), key="ada")
        self.page.until_texts("#newer", ["100 or more newer · Search again"])
        self.page.click("#newer")
        self.page.until_texts(f"#newer, {VALUES}", numbered("hers", 125, 150)[::-1])

    def test_pasted_spaces_are_left_out_and_a_key_that_has_them_is_still_found(self) -> None:
        for key, value in (("ada", "plain"), (" ada ", "spaced"), ("bob ", "only spaced"), (" ", "blank")):
            self.app.publish(self.topic, [value], key=key, partition=0)
        self.visit(self.topic_place)
        self.find("ada\u00a0")
        self.page.until_texts(VALUES, ["plain"])
        self.find("bob ")
        self.page.until_texts(f"#records-trimmed, {VALUES}", ["only spaced"])
        self.find(" ada ")
        self.page.until_texts(VALUES, ["plain"])
        self.page.click("#records-trimmed a")
        self.page.until_texts(VALUES, ["spaced"])
        self.page.click("#find")
        self.page.until_texts(f"#records-trimmed, {VALUES}", ["spaced"])
        self.find(" ")
        self.page.until_texts(VALUES, ["blank"])
        self.page.choose("#search-kind", "text")
        self.find(" lain ")
        self.page.until_texts(VALUES, ["plain"])

    def test_what_an_open_transaction_hides_is_told_and_is_newer_once_it_ends(self) -> None:
        self.app.publish(self.topic, ["before"], key="ada", partition=1)
        with self.app.transaction(self.topic, 1, f"{self.prefix}-checkout"):
            self.app.publish(self.topic, numbered("behind", 0, 2), key="ada", partition=1)
            for place in ("", "/records/p1:3", "?key=ada"):
                self.page.open("about:blank")
                self.visit(self.topic_place + place)
                self.page.until_text("#records-held", "An open transaction hides p1:1 and all after it.")
                self.assertEqual(self.page.texts(f"#newer, {VALUES}"), ["before"])
                self.assertEqual("could not be read yet" in self.page.text("#records-warning"), "records" in place)
            self.page.until_text("#transactions .name:is(td)", f"{self.prefix}-checkout")
            self.assertIn("readers stop at offset 1", self.page.text("#transactions"))
            self.assertEqual(self.page.texts("#newer"), [])
            self.photograph("topic-held-back")
        self.page.until_texts("#transactions, #newer, #records-held", ["2 newer · Search again"])
        self.page.click("#newer")
        self.page.until_texts(VALUES, ["behind 1", "behind 0", "before"])

    def test_a_key_leads_to_its_state_in_the_groups_that_keep_some(self) -> None:
        self.app.keep_state(self.topic, self.group, f"{self.prefix}-state")
        self.app.request("PUT", group_path(self.topic, f"{self.prefix}-audit"))
        self.app.publish(self.topic, ["paid"], key="a&b", partition=0)
        self.app.publish(self.topic, ["raw"], key_base64="/w==", partition=1)
        self.app.until_caught_up(self.topic, self.group)
        self.visit(self.topic_place)
        self.page.until_count("#groups tbody tr", 2)
        self.assertEqual(self.page.texts("#key-state"), [])
        self.page.click("#records .key a")
        self.page.until_texts("#key-state a", [self.group])
        self.photograph("topic-key")
        self.page.click("#key-state a")
        self.page.until("!$('#records-section') && text('#page').includes('paid')")

        self.go(f"{self.topic_place}/records/p1:0")
        self.page.click("#key-state a")
        self.page.until("!$('#records-section') && text('#page').includes('raw')")
