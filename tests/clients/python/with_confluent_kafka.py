"""The scenario with confluent-kafka."""

from typing import cast

import confluent_kafka as kafka

from scenario import BOOTSTRAP, Client, Member, Record, check


def produce(topic: str, records: list[Record], codec: str | None) -> None:
    settings = {"compression.type": codec} if codec else {}
    producer = kafka.Producer({"bootstrap.servers": BOOTSTRAP, **settings})
    errors: list[kafka.KafkaError | None] = []
    for it in records:
        producer.produce(
            topic,
            it.value,
            it.key,
            it.partition,
            headers=list(it.headers),
            on_delivery=lambda error, _: errors.append(error),
        )
    producer.flush(60)
    assert errors == [None] * len(records), errors


class Consumer(Member):
    def consume(self) -> None:
        consumer = kafka.Consumer(
            {
                "bootstrap.servers": BOOTSTRAP,
                "group.id": self.group,
                "auto.offset.reset": "earliest",
            }
        )
        consumer.subscribe(
            [self.topic],
            on_assign=lambda _, given: self.assigned(it.partition for it in given),
            on_revoke=lambda *_: self.assigned([]),
        )
        while not self.stopping.is_set():
            if (it := consumer.poll(0.1)) is not None:
                partition = it.partition()
                assert it.error() is None and partition is not None, it.error()
                headers = tuple(cast(list[tuple[str, bytes]], it.headers() or []))
                self.received(Record(partition, it.key(), it.value(), headers))
        consumer.close()


check(Client(produce, Consumer))
print(f"confluent-kafka {kafka.__version__}, librdkafka {kafka.libversion()[0]}")
