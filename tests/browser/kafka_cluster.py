"""What only a cluster can do: leave holes, answer in part or not at all, and have consumers elsewhere."""

import os
import signal
import time

from case import BACKEND, VALUES, AppTest, group_row, numbered
from proxy import KafkaProxy
from service import App, eventually, group_path

IDS = "#records td.id"


class Cluster(AppTest):
    def test_offsets_with_holes_are_paged_tailed_and_explained(self) -> None:
        source = f"{self.prefix}-source"
        for topic in (source, self.topic):
            self.app.create(topic)
        self.app.request("POST", "/copiers", {"from": source, "to": self.topic})

        def stored() -> list[dict[str, object]]:
            return list(self.app.request("GET", f"topics/{self.topic}/partitions/0/records")["records"])

        def copy(first: int, end: int) -> None:
            self.app.publish(source, numbered("order", first, end))
            eventually(lambda: len(stored()) == end, "the transaction is committed")

        for first in range(0, 60, 10):
            copy(first, first + 10)
        offsets = [it["offset"] for it in stored()]
        hole = next(offset for offset in range(60) if offset not in offsets)

        self.visit(self.topic_place)
        for shown in (25, 50):
            self.page.until_count(VALUES, shown)
            self.page.click("#older")
        self.page.until_texts(VALUES, numbered("order", 0, 60)[::-1])
        self.assertEqual(self.page.texts(IDS), [f"p0:{offset}" for offset in reversed(offsets)])
        self.assertEqual(self.page.texts("#newer"), [])

        self.go(f"{self.topic_place}/records/p0:{hole}")
        self.page.until_text("#records-warning", "a transaction's marker")
        self.page.until_texts(VALUES, numbered("order", 0, hole)[::-1])
        for shown in (hole + 25, min(hole + 50, 60)):
            self.page.click("#newer")
            self.page.until_texts(VALUES, numbered("order", 0, shown)[::-1])

        self.page.click("#tail")
        self.page.until_text("#records-note", "Waiting for new records")
        self.page.click("#pause")
        copy(60, 66)
        copy(66, 72)
        self.page.until_text("#tail-status", "12 received · 12 waiting")
        self.page.click("#pause")
        self.page.until_texts(VALUES, numbered("order", 60, 72)[::-1])
        self.until_refreshed()
        self.page.until_texts("#tail-status > *", ["following", "12 received"])

    def test_a_topics_size_is_disk_and_is_never_called_full(self) -> None:
        capped = f"{self.prefix}-prices"
        self.app.create(self.topic)
        self.app.create(capped, budget=64 << 20, drop_oldest=True)
        self.app.publish(self.topic, ["v" * (100 << 10)])
        self.visit(f"?filter={self.prefix}")
        self.page.until_texts("#topics td.size", ["100 KiB on disk", "0 B of 64 MiB on disk"])

        self.go(self.topic_place)
        self.page.until_texts("#size > *", ["Disk for one copy", "100 KiB", "all partitions together"])
        self.page.until_texts("#held b", ["up to 1"])
        self.photograph("disk")
        self.go(f"topics/{capped}")
        self.page.until_text("#size", "Disk for one copy, of 64 MiB")
        self.assertIn("drops the oldest past 64 MiB", self.page.text("main"))
        self.assertNotRegex(self.page.text("main"), "(?i)memory|full")

    def test_a_stuck_consumer_in_another_process_is_never_called_working(self) -> None:
        elsewhere = App(BACKEND)
        self.addCleanup(elsewhere.close)
        self.app.create(self.topic)
        self.app.publish(self.topic, ["hang", "behind it"])
        elsewhere.consume(self.topic, self.group, {"hang": "hang"}, name="far-away")
        self.visit(self.group_place)
        self.page.until("text('#state')")
        self.assertEqual(self.page.text("#state"), "unknown")
        self.page.until("text('#state') !== 'unknown'")
        self.assertEqual(self.page.text("#state"), "not moving")
        self.assertRegex(self.page.text("#partitions tbody tr"), r"(?s)far-away.*no commit for \d+ s.*not known here")
        self.assertIn("1 member in other processes", self.page.text("#consumers-note"))
        self.photograph("elsewhere")

        self.page.click("#rewind")
        self.page.click("#confirm")
        self.page.until_text("#outcome", "The rewind was refused.")

    def test_a_restore_in_another_process_shows_its_progress(self) -> None:
        state, elsewhere = f"{self.prefix}-open-orders", App(BACKEND)
        self.addCleanup(elsewhere.close)
        self.app.create(self.topic)
        self.app.publish(self.topic, ["placed"], key="4711")
        elsewhere.keep_state(self.topic, self.group, state)
        self.app.until_caught_up(self.topic, self.group)
        elsewhere.tell("worker", "stop")
        self.visit(self.group_place)
        with self.app.transaction(state, 0, f"{self.prefix}-importer"):
            elsewhere.keep_state(self.topic, self.group, state)
            self.page.until_texts("#keyed td.next", ["restoring 2 of 3 · 66%"])
            # Which of them depends on the age of the transaction by now.
            self.assertIn(self.page.text("#state"), ["restoring", "held back"])
        self.page.until_texts("#state, #keyed .state", ["caught up"])

    def test_a_frozen_cluster_leaves_the_last_figures_and_says_how_old_they_are(self) -> None:
        self.app.create(self.topic)
        self.app.consume(self.topic, self.group, {})
        self.visit(f"?filter={self.prefix}")
        self.page.until_text(group_row(self.topic, self.group), "caught up")
        broker = int(os.environ["PARTIX_KAFKA_PID"])
        os.kill(broker, signal.SIGSTOP)
        try:
            frozen = time.monotonic()
            self.page.until_texts("#status", ["back end silent"])
            self.assertLess(time.monotonic() - frozen, 12)
            # Past the time that a survey waits for the cluster, after which it has found nothing.
            self.page.until(r"/is 1[3-9] s old/.test(text('#doubt'))")
            self.assertEqual(self.page.texts("#groups .name > a"), [self.group])
            self.assertEqual(self.page.evaluate("getComputedStyle($('.state'), '::before').content"), '"was: "')
            self.photograph("silent")
        finally:
            os.kill(broker, signal.SIGCONT)
        self.page.until_texts("#status", ["live"])


class PartialSurvey(AppTest):
    """The app uses a listener whose advertised port is the proxy's."""

    def setUp(self) -> None:
        listener, advertised = map(int, os.environ["PARTIX_KAFKA_PROXIED"].split())
        self.kafka = KafkaProxy(listener, advertised)
        self.addCleanup(self.kafka.close)
        self.backend = f"kafka://127.0.0.1:{advertised}"
        super().setUp()

    def test_groups_that_could_not_be_listed_are_not_said_to_be_none(self) -> None:
        self.app.create(self.topic)
        self.app.request("PUT", group_path(self.topic, self.group))
        self.kafka.refused = {KafkaProxy.LIST_GROUPS}
        self.visit(f"?filter={self.prefix}")
        self.page.until_texts("#status", ["partial"])
        self.assertIn("Some topics or groups are left out.", self.page.text("#doubt"))
        self.assertEqual(self.page.texts("#topics .name > a"), [self.topic])
        self.assertEqual(self.page.text("#groups-note"), "It is not known whether there are any groups.")
        self.assertEqual(self.page.text("#troubled b"), "?")
        self.photograph("partial")

        self.go(self.group_place)
        self.page.until("['partial', 'failing'].includes(text('#status'))")
        self.assertNotIn("no such group", self.page.text("main"))
        self.kafka.refused = set()
        self.page.until_texts("#status, #page-note, #state", ["live", "caught up"])
