"""The metrics, as Prometheus's own linter sees them."""

import subprocess
import unittest
from urllib.parse import quote

from service import Service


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

        check = subprocess.run(
            ["promtool", "check", "metrics"], input=metrics.encode(), capture_output=True, timeout=60, check=False
        )
        self.assertEqual((check.returncode, check.stdout + check.stderr), (0, b""))
