import pytest
from confluent_kafka import Producer

from shoal.kafka.subscriber import Subscriber
from shoal.settings.connection import ConnectionSettings


@pytest.fixture
def subscriber(kafka):
    with Subscriber(ConnectionSettings(brokers=kafka)) as subscriber:
        yield subscriber


def test_read_rows_with_uneven_ranges_returns_exactly_those_offsets(
    kafka, create_input_topic, subscriber
):
    topic, producer = create_input_topic(4), Producer({"bootstrap.servers": kafka})
    for partition in range(3):
        for offset in range(600):
            producer.produce(topic, b"%d" % offset, partition=partition)
    assert producer.flush(30) == 0
    assert subscriber.get_ranges(topic) == {0: (0, 600), 1: (0, 600), 2: (0, 600), 3: (0, 0)}

    ranges = {0: (10, 15), 1: (0, 600), 2: (7, 7), 3: (0, 0)}
    expected = [
        (partition, b"%d" % offset)
        for partition, bounds in ranges.items()
        for offset in range(*bounds)
    ]
    forward = sorted(subscriber.reader.read_rows(topic, ranges), key=lambda row: row.partition)
    assert [(row.partition, row.value) for row in forward] == expected
    backward = subscriber.reader.read_rows_reversed(topic, dict(reversed(ranges.items())))
    assert [(row.partition, row.value) for row in backward] == expected[::-1]
