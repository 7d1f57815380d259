"""Errors are in the operator's words, and name nothing of Rust's."""

import json

from case import AppTest
from service import group_path, topic_path

RUST = r"\b([A-Z][a-z]+[A-Z]\w+|Seek|Commit|[ui](8|16|32|64|size)|struct|sequence|map)\b|::"


class Wording(AppTest):
    def test_the_page_and_the_routes_name_no_rust_type(self) -> None:
        path = group_path(self.topic, self.group)
        self.app.create(self.topic)
        self.app.consume(self.topic, self.group, {})
        for method, route, body, words in (
            ("DELETE", path, None, "so deleting the group is refused"),
            ("POST", f"{path}/commit", {"partition": 0, "offset": 0}, "so a commit by hand is refused"),
            ("POST", f"{path}/commit", {"partition": -1, "offset": 0}, "a whole number from 0 to 4294967295"),
            ("POST", f"{path}/redrive", {"only": {}}, "object, expected an array"),
            ("POST", f"{topic_path(self.topic)}/batch", {"records": [{"timestamp": "now"}]}, "a whole number from -"),
            ("PUT", topic_path(self.topic), {"partitions": 1, "kafka_settings": []}, "array, expected an object"),
            ("GET", topic_path(f"{self.prefix}-oders"), None, "does not exist; create it first"),
        ):
            error = json.loads(self.app.send(method, route, body)[2])["error"]
            self.assertIn(words, error)
            self.assertNotRegex(error, RUST)

        # A Kafka client in the group makes either back end refuse a seek.
        theirs = f"{self.prefix}-theirs"
        self.app.join_idly(self.topic, theirs)
        self.visit(f"topics/{self.topic}/groups/{theirs}")
        self.page.until_text(".title", "1 member")
        self.page.click("#rewind")
        self.page.click("#confirm")
        self.page.until_text("#outcome", "so a seek, ")
        self.assertNotRegex(self.page.text("#outcome"), RUST)
