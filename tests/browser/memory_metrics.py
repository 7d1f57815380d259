"""The metrics, as Prometheus's own linter sees them."""

import subprocess
import unittest
from urllib.parse import quote

from service import App, Service, eventually


class Metrics(unittest.TestCase):
    def test_promtool_accepts_them_whatever_is_in_a_name(self) -> None:
        service = Service("examples/order_service")
        self.addCleanup(service.close)
        name = quote('é "a\\b"} 1 #', safe="")
        service.request("PUT", f"/partix/topics/{name}", {"partitions": 2})
        service.request("PUT", f"/partix/topics/{name}/groups/{name}")
        service.request("POST", "/orders", {"customer": "ada", "cents": 950})
        metrics = service.request("GET", "metrics")
        self.assertIn('partix_group_members{topic="é \\"a\\\\b\\"} 1 #"', metrics)
        self.assertIn("partix_handler_seconds_total{", metrics)
        self.lint(metrics)

    def test_promtool_accepts_those_of_keyed_state_restores_and_transactions(self) -> None:
        app = App("memory://")
        self.addCleanup(app.close)
        app.create("orders", 2)
        app.keep_state("orders", "saga", "open-orders", {"stuck": "fail_always"})
        app.publish("orders", ["placed", "timer 900 expire", "timer 0 stuck"], key="4711", partition=0)
        app.publish("orders", ["placed"], key="4712", partition=1)
        app.until_caught_up("orders", "saga")
        app.tell("worker", "stop")
        wanted = [
            'partix_state_keys{topic="orders",group="saga",partition="0"} 1\n',
            'partix_state_bytes{topic="orders",group="saga",partition="0"} ',
            'partix_state_timers{topic="orders",group="saga",partition="0"} 2\n',
            'partix_state_overdue_timers{topic="orders",group="saga",partition="0"} 1\n',
            'partix_state_restore_read_records{topic="orders",group="saga",partition="1"} 1\n',
            'partix_state_restore_all_records{topic="orders",group="saga",partition="1"} 2\n',
            'partix_open_transaction_age_seconds{topic="open-orders",partition="1"} ',
        ]

        def has_all() -> bool:
            metrics = app.request("GET", "metrics")
            return all(sample in metrics for sample in wanted)

        with app.transaction("open-orders", 1, "importer"):
            app.keep_state("orders", "saga", "open-orders", {"stuck": "fail_always"})
            eventually(has_all, f"the metrics have {wanted}")
            self.lint(app.request("GET", "metrics"))

    def lint(self, metrics: str) -> None:
        check = subprocess.run(
            ["promtool", "check", "metrics"], input=metrics.encode(), capture_output=True, timeout=60, check=False
        )
        self.assertEqual((check.returncode, check.stdout + check.stderr), (0, b""))
