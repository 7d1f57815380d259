"""A reader of the line protocol is a member of its group."""

import os
import secrets
import subprocess

from case import BACKEND, PageTest
from service import TARGET, Service, eventually

READER = "line reader at 127.0.0.1"


class Readers(PageTest):
    def test_partix_read_is_a_member_while_it_works(self) -> None:
        topic, group = (f"{secrets.token_hex(3)}-{word}" for word in ("orders", "export"))
        line = ("--line", "127.0.0.1:0", "--topic", f"{topic}:1", "--line-group", group)
        service = Service("partix", "serve", "--http", "127.0.0.1:0", *line, backend=BACKEND)
        self.serve(service)
        eventually(lambda: service.said("line protocol on "), "the line server listens")
        service.publish(topic, ["first", "second"])
        self.visit(f"topics/{topic}/groups/{group}")
        self.page.until_texts("#state", ["no consumer"])

        # Each record is done when the test writes a line to this pipe.
        gate, opener = os.pipe()
        self.addCleanup(os.close, gate)
        command = [f"{TARGET}/debug/partix", "read", service.said("line protocol on ")[0], "--timeout", "600"]
        command += ["--", "bash", "-c", f"read -r <&{gate}"]
        with subprocess.Popen(command, pass_fds=[gate]) as reader, open(opener, "wb", buffering=0) as pipe:
            self.page.until_texts("#partitions td.owner", [READER])
            self.page.until_text(".title", "1 member")
            self.assertEqual(service.send("DELETE", f"topics/{topic}/groups/{group}")[0], 409)
            pipe.write(b"\n")
            self.page.until_texts("#state, #partitions td.committed", ["working", "1"])
            self.photograph("line-reader")
            pipe.write(b"\n")
        self.assertEqual(reader.returncode, 0)
        self.page.until_texts("#state, #partitions td.owner", ["caught up", "none"])
