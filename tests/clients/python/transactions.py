"""Transactions with confluent-kafka. A case's topic also names its producer and group."""

import time
import uuid
from contextlib import closing

import confluent_kafka as kafka
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from scenario import BOOTSTRAP

PARTITIONS = [0, 1]
PATIENCE = 60


def new_topic() -> str:
    topic = f"transactions-{uuid.uuid4()}"
    admin = AdminClient({"bootstrap.servers": BOOTSTRAP})
    admin.create_topics([NewTopic(topic, len(PARTITIONS))])[topic].result(PATIENCE)
    return topic


def new_producer(name: str, timeout_ms: int = 60_000) -> kafka.Producer:
    settings = {"transactional.id": name, "transaction.timeout.ms": str(timeout_ms)}
    producer = kafka.Producer({"bootstrap.servers": BOOTSTRAP, **settings})
    producer.init_transactions(PATIENCE)
    return producer


def new_consumer(topic: str, isolation: str = "read_committed") -> kafka.Consumer:
    return kafka.Consumer(
        {
            "bootstrap.servers": BOOTSTRAP,
            "group.id": topic,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "isolation.level": isolation,
        }
    )


def begin(producer: kafka.Producer, topic: str, value: bytes) -> None:
    """Leaves a transaction open, in which the broker has this value in each partition."""
    # Otherwise it may look for a new topic only at its next scan, a second later.
    producer.list_topics(topic, PATIENCE)
    producer.begin_transaction()
    errors: list[kafka.KafkaError | None] = []
    for it in PARTITIONS:
        producer.produce(
            topic, value, partition=it, on_delivery=lambda e, _: errors.append(e)
        )
    producer.flush(PATIENCE)
    assert errors == [None] * len(PARTITIONS), errors


def expect_from(consumer: kafka.Consumer, values: list[bytes]) -> None:
    """Each partition begins with these. What must be hidden is written before the last."""
    got: dict[int | None, list[bytes | None]] = {it: [] for it in PARTITIONS}
    deadline = time.monotonic() + PATIENCE
    while any(len(it) < len(values) for it in got.values()):
        assert time.monotonic() < deadline, f"timed out with {got}"
        if (record := consumer.poll(0.1)) is not None:
            assert record.error() is None, record.error()
            got[record.partition()].append(record.value())
    assert all(it == values for it in got.values()), f"expected {values}, got {got}"


def expect(topic: str, values: list[bytes], isolation: str = "read_committed") -> None:
    with closing(new_consumer(topic, isolation)) as reader:
        reader.assign([kafka.TopicPartition(topic, it, 0) for it in PARTITIONS])
        expect_from(reader, values)


def refusal_of_commit(producer: kafka.Producer) -> kafka.KafkaError:
    try:
        producer.commit_transaction(PATIENCE)
    except kafka.KafkaException as refusal:
        error: kafka.KafkaError = refusal.args[0]
        return error
    raise AssertionError("the commit succeeded")


def commit_and_abort(topic: str) -> None:
    producer = new_producer(topic)
    begin(producer, topic, b"first")
    producer.commit_transaction(PATIENCE)
    begin(producer, topic, b"aborted")
    producer.abort_transaction(PATIENCE)
    begin(producer, topic, b"last")
    expect(topic, [b"first", b"aborted", b"last"], "read_uncommitted")
    producer.commit_transaction(PATIENCE)
    expect(topic, [b"first", b"last"])


def commit_offsets(topic: str) -> None:
    producer = new_producer(topic)
    begin(producer, topic, b"input")
    producer.commit_transaction(PATIENCE)
    with closing(new_consumer(topic)) as member:
        member.subscribe([topic])
        expect_from(member, [b"input"])
        offsets = [kafka.TopicPartition(topic, it, 1) for it in PARTITIONS]
        for value, end, commit in [
            (b"aborted", producer.abort_transaction, kafka.OFFSET_INVALID),
            (b"output", producer.commit_transaction, 1),
        ]:
            begin(producer, topic, value)
            membership = member.consumer_group_metadata()
            producer.send_offsets_to_transaction(offsets, membership, PATIENCE)
            end(PATIENCE)
            commits = member.committed(member.assignment(), PATIENCE)
            assert [it.offset for it in commits] == [commit, commit], commits
    expect(topic, [b"input", b"output"])


def fence_zombie(topic: str) -> None:
    zombie = new_producer(topic)
    begin(zombie, topic, b"zombie")
    successor = new_producer(topic)
    error = refusal_of_commit(zombie)
    assert error.code() == kafka.KafkaError._FENCED and error.fatal(), error
    begin(successor, topic, b"successor")
    successor.commit_transaction(PATIENCE)
    expect(topic, [b"successor"])


def time_out(topic: str) -> None:
    slow, other = new_producer(topic, 3_000), new_producer(f"{topic}-other")
    begin(slow, topic, b"slow")
    begin(other, topic, b"behind")
    other.commit_transaction(PATIENCE)
    # Readers are held up until the broker aborts the first.
    expect(topic, [b"behind"])
    error = refusal_of_commit(slow)
    assert error.code() == kafka.KafkaError._FENCED, error


for case in [commit_and_abort, commit_offsets, fence_zombie, time_out]:
    case(new_topic())
