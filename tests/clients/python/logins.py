"""librdkafka and the partix command log in over TLS with each mechanism."""

import os
import subprocess
import time
from urllib.parse import quote, urlencode

import confluent_kafka as kafka

from scenario import BOOTSTRAP

Settings = dict[str, str]

WRONG_PASSWORD = {"sasl.password": "wrong"}


def login(mechanism: str) -> Settings:
    return {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": os.environ["LOGIN_CA"],
        "sasl.mechanism": mechanism,
        "sasl.username": os.environ["LOGIN_USER"],
        "sasl.password": os.environ["LOGIN_PASSWORD"],
    }


def round_trip(topic: str, settings: Settings) -> None:
    settings = {"bootstrap.servers": BOOTSTRAP, **settings}
    producer = kafka.Producer({**settings})
    producer.produce(topic, b"from librdkafka", partition=0)
    assert producer.flush(60) == 0
    consumer = kafka.Consumer(
        {**settings, "group.id": topic, "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([topic])
    record = consumer.poll(60)
    assert record is not None and record.value() == b"from librdkafka", record
    consumer.close()


def expect_error(settings: Settings, code: int | None = None) -> None:
    """With no code, any error will do: the listener's log has the cause."""
    errors: list[kafka.KafkaError] = []
    producer = kafka.Producer(
        {"bootstrap.servers": BOOTSTRAP, "error_cb": errors.append, **settings}
    )
    producer.produce("refused", b"never stored")
    deadline = time.monotonic() + 20
    while not any(code in (None, error.code()) for error in errors):
        assert time.monotonic() < deadline, (settings, errors)
        producer.poll(0.1)


def partix(
    settings: Settings, *arguments: str, lines: str = ""
) -> subprocess.CompletedProcess[str]:
    url = f"kafka://{BOOTSTRAP}?{urlencode(settings, quote_via=quote)}"
    return subprocess.run(
        [os.environ["PARTIX_BIN"], *arguments],
        env={**os.environ, "PARTIX_URL": url},
        input=lines,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


def check_partix(topic: str, settings: Settings) -> None:
    published = partix(settings, "publish", topic, "-p", "0", lines="from partix\n")
    assert published.returncode == 0, published
    read = partix(settings, "tail", topic)
    assert "from librdkafka" in read.stdout and "from partix" in read.stdout, read
    refused = partix(settings | WRONG_PASSWORD, "tail", topic)
    assert refused.returncode == 1, refused
    assert "Authentication failed" in refused.stderr, refused


for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
    round_trip(mechanism, login(mechanism))
    expect_error(login(mechanism) | WRONG_PASSWORD, kafka.KafkaError._AUTHENTICATION)
    check_partix(mechanism, login(mechanism))

expect_error({"security.protocol": "SSL"}, kafka.KafkaError._SSL)
expect_error({"security.protocol": "PLAINTEXT"})
expect_error({"security.protocol": "SSL", "ssl.ca.location": os.environ["LOGIN_CA"]})
print(f"Java, librdkafka {kafka.libversion()[0]} and partix, with each mechanism")
