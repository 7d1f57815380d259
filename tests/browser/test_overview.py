"""The overview: finding one group among many, and what its row says."""

from concurrent.futures import ThreadPoolExecutor

from case import AppTest, group_row
from service import group_path, topic_path

NAMES = "#groups .name > a"


class Overview(AppTest):
    def test_among_100_groups_the_one_most_behind_is_at_hand_and_each_word_filters(self) -> None:
        topics = [f"{self.prefix}-topic-{number}" for number in (36, 37, 38, 39)]
        groups = [self.group, *(f"{self.prefix}-audit-{number:02}" for number in range(24))]
        for topic in topics:
            self.app.create(topic)
            self.app.publish(topic, ["order"] * 2)
        paths = [group_path(topic, group) for topic in topics for group in groups]
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(lambda path: self.app.request("PUT", path), paths))
        last, slowest = f"{self.prefix}-topic-99", f"{self.prefix}-zulu"
        self.app.create(last)
        self.app.publish(last, ["order"] * 50)
        self.app.request("PUT", group_path(last, slowest))
        self.app.consume(topics[0], self.group, {"order": "reject"})
        for topic in (*topics, last):
            # On Kafka they would slow the surveys of every later test.
            self.addCleanup(self.app.send, "DELETE", topic_path(topic))

        self.visit(f"?filter={self.prefix}")
        self.page.until_text("#groups-note", "Showing 25 of 101.")
        self.page.until(f"texts('{NAMES}').slice(0, 2).join() === '{self.group},{slowest}'")
        self.assertIn(f"most in {slowest} on {last}", self.page.text("#total-lag"))
        self.page.choose("#group-order", "name")
        self.page.until_text(NAMES, "audit-00")
        self.page.choose("#group-order", "lag")
        self.page.reload()
        self.page.until_text(NAMES, slowest)
        self.assertTrue(self.page.is_in_view(NAMES))
        self.photograph("many-groups")

        # First by the page alone, and then by the server.
        with self.proxy.holding("filter=.*[+]"):
            self.page.fill("#filter", f"BILLING  topic-37 {self.prefix}")
            self.page.until_texts("#groups .name .muted", [f"on {topics[1]}"])
        self.until_refreshed()
        self.assertEqual(self.page.texts("#groups td.name"), [f"{self.group}\non {topics[1]}"])

    def test_state_further_inputs_and_open_transactions_are_marked(self) -> None:
        payments, writer = f"{self.prefix}-payments", f"{self.prefix}-importer"
        for topic in (self.topic, payments):
            self.app.create(topic)
        self.app.keep_state(self.topic, self.group, f"{self.prefix}-accounts", also=[payments])
        for topic in (self.topic, payments):
            self.app.publish(topic, ["seen"], key="ada")
            self.app.until_caught_up(topic, self.group)
        self.visit(f"?filter={self.prefix}")
        self.page.until_texts(f"{group_row(self.topic, self.group)} .name .muted", [f"on {self.topic} · keeps state"])
        further = group_row(payments, self.group)
        self.page.until_texts(f"{further} .name .muted", [f"on {payments} beside {self.topic} · keeps state"])

        with self.app.transaction(payments, 0, writer):
            self.page.until_text("#transactions", writer)
            self.page.until_texts(f"{further} .state.bad", ["held back"])
            self.assertIn(writer, self.page.text(f"{further} .reason"))
            self.assertEqual(self.page.texts("#troubled b, #troubled .small"), ["1", "of 1"])
            self.photograph("overview-held-back")
        self.page.until(f"!text('#transactions').includes('{writer}')")
