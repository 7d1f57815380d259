"""The scenario with kafka-python."""

import kafka  # type: ignore[import-untyped]

from scenario import BOOTSTRAP, Client, Member, Record, check


def produce(topic: str, records: list[Record], codec: str | None) -> None:
    producer = kafka.KafkaProducer(bootstrap_servers=BOOTSTRAP, compression_type=codec)
    sent = [
        producer.send(topic, it.value, it.key, list(it.headers), it.partition)
        for it in records
    ]
    for future in sent:
        future.get(60)
    producer.close()


class Consumer(Member):
    def consume(self) -> None:
        consumer = kafka.KafkaConsumer(
            self.topic,
            bootstrap_servers=BOOTSTRAP,
            group_id=self.group,
            auto_offset_reset="earliest",
        )
        while not self.stopping.is_set():
            # It never takes up an assignment that arrives between two polls.
            for batch in consumer.poll(1_000).values():
                for it in batch:
                    headers = tuple(it.headers)
                    self.received(Record(it.partition, it.key, it.value, headers))
            self.assigned(it.partition for it in consumer.assignment())
        consumer.close()


check(Client(produce, Consumer))
print(f"kafka-python {kafka.__version__}")
