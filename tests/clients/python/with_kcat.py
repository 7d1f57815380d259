"""The scenario with kcat."""

import json
import re
import subprocess
import sys
import threading
from collections.abc import Iterable
from itertools import groupby
from subprocess import PIPE

from scenario import BOOTSTRAP, Client, Member, Record, check

KCAT = ["kcat", "-b", BOOTSTRAP]


def produce(topic: str, records: list[Record], codec: str | None) -> None:
    # These three are options of a whole run of kcat.
    runs = groupby(records, lambda it: (it.partition, it.headers, it.value is None))
    for (partition, headers, is_null), run in runs:
        command = [*KCAT, "-P", "-t", topic, "-p", str(partition), "-K:", "-d", "msg"]
        command += [f"-H{name}={value.decode()}" for name, value in headers]
        command += ["-Z"] if is_null else []
        command += ["-z", codec] if codec else []
        lines = b"".join(
            (it.key + b":" if it.key else b"") + (it.value or b"") + b"\n" for it in run
        )
        done = subprocess.run(
            command, input=lines, stderr=PIPE, timeout=60, check=False
        )
        log = done.stderr.decode()
        assert done.returncode == 0, log
        # librdkafka quietly drops a codec if the advertised versions do not suit it.
        assert re.search(f"Produce MessageSet .*, {codec or 'uncompressed'}\\)", log), (
            log
        )


def parse(line: str) -> Record:
    it = json.loads(line)
    key, value = (None if it[x] is None else it[x].encode() for x in ("key", "payload"))
    flat = it.get("headers", [])
    headers = tuple(zip(flat[::2], map(str.encode, flat[1::2]), strict=True))
    return Record(it["partition"], key, value, headers)


class Consumer(Member):
    def consume(self) -> None:
        command = [*KCAT, "-G", self.group, "-Xauto.offset.reset=earliest", "-uJ"]
        # `setpriv` ends kcat with this thread, so that a failed check leaves none running.
        command = ["setpriv", "--pdeathsig", "KILL", *command, self.topic]
        kcat = subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True)
        readers = [
            threading.Thread(target=self.read_records, args=[kcat.stdout], daemon=True),
            threading.Thread(target=self.read_notices, args=[kcat.stderr], daemon=True),
        ]
        for reader in readers:
            reader.start()
        self.stopping.wait()
        kcat.terminate()
        for reader in readers:
            reader.join()
        assert kcat.wait() == 0

    def read_records(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.received(parse(line))

    def read_notices(self, lines: Iterable[str]) -> None:
        for line in lines:
            sys.stderr.write(line)
            if "assigned:" in line:
                self.assigned(map(int, re.findall(r"\[(\d+)]", line)))
            elif "revoked:" in line:
                self.assigned([])


check(Client(produce, Consumer))
about = subprocess.check_output(["kcat", "-V"], text=True)
[(version, library)] = re.findall(r"Version (\S+) .*librdkafka (\S+)", about)
print(f"kcat {version}, librdkafka {library}")
