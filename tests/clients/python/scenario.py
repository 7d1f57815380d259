"""What every client must do, whichever library or program stands behind `Client`."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple

BOOTSTRAP = os.environ["BOOTSTRAP"]
PARTITIONS = 4
CODECS = ["gzip", "snappy", "lz4", "zstd"]

changed = threading.Condition()


class Record(NamedTuple):
    partition: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes], ...] = ()


class Member(threading.Thread, ABC):
    """A consumer on a thread of its own, since a rebalance needs both members to answer."""

    def __init__(self, topic: str) -> None:
        super().__init__(daemon=True)
        self.topic = topic
        self.group = f"{topic}-readers"
        self.partitions: set[int] = set()
        self.records: list[Record] = []
        self.stopping = threading.Event()
        self.closed = False

    @abstractmethod
    def consume(self) -> None:
        """Reads until `stopping` is set, then commits and leaves."""

    def run(self) -> None:
        self.consume()
        self.closed = True

    def assigned(self, partitions: Iterable[int]) -> None:
        with changed:
            self.partitions = set(partitions)
            changed.notify_all()

    def received(self, record: Record) -> None:
        with changed:
            self.records.append(record)
            changed.notify_all()

    def stop(self) -> None:
        self.stopping.set()
        self.join(60)
        assert self.closed, "a member failed, or did not close"


class Client(NamedTuple):
    produce: Callable[[str, list[Record], str | None], None]
    member: Callable[[str], Member]

    def join(self, topic: str) -> Member:
        member = self.member(topic)
        member.start()
        return member


def wait_for(what: str, condition: Callable[[], bool]) -> None:
    with changed:
        assert changed.wait_for(condition, 60), f"timed out waiting for {what}"


def expect(member: Member, records: list[Record]) -> None:
    """The member has read these since the last call, in order, and nothing else."""
    wait_for("records", lambda: len(member.records) >= len(records))
    with changed:
        got, member.records = member.records, []
    got.sort(key=lambda it: it.partition)
    assert got == records, f"expected {records}, got {got}"


def share_and_resume(client: Client) -> None:
    def produce(label: str) -> list[Record]:
        records = [
            Record(partition, None, f"{label}-{partition}-{n}".encode())
            for partition in range(PARTITIONS)
            for n in range(25)
        ]
        client.produce("shared", records, None)
        return records

    records = produce("alone")
    first = client.join("shared")
    expect(first, records)

    second = client.join("shared")
    members = [first, second]
    wait_for("a split", lambda: all(len(it.partitions) == 2 for it in members))
    assert not first.partitions & second.partitions
    records = produce("split")
    for member in members:
        expect(member, [it for it in records if it.partition in member.partitions])

    second.stop()
    wait_for("a takeover", lambda: len(first.partitions) == PARTITIONS)
    expect(first, produce("taken-over"))
    first.stop()

    records = produce("resumed")
    third = client.join("shared")
    expect(third, records)
    third.stop()
    assert not first.records + second.records + third.records, "records came twice"


def round_trip(client: Client) -> None:
    records = []
    for codec in CODECS:
        headers = (("codec", codec.encode()), ("twice", b"1"), ("twice", b"2"))
        # A client sends a batch as it is unless compression makes it smaller.
        batch = [Record(0, b"%d" % n, b"again " * 500, headers) for n in range(20)]
        client.produce("whole", batch, codec)
        records += batch
    odd = [Record(0, b"tombstone", None), Record(0, b"empty", b"")]
    client.produce("whole", odd, None)
    member = client.join("whole")
    expect(member, records + odd)
    member.stop()


def check(client: Client) -> None:
    share_and_resume(client)
    round_trip(client)
