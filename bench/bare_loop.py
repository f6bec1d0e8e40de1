"""The upper bound on any Python worker's rate: consume, parse into an array, produce, commit.

Arguments: brokers, deployment name.
"""

import struct
import sys
import time
from typing import Any

import numpy as np
import orjson
from confluent_kafka import Consumer, Producer

_COMMIT_INTERVAL_S = 0.4


def run_loop(brokers: str, name: str) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": name,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "fetch.queue.backoff.ms": 10,
        }
    )
    producer = Producer(
        {
            "bootstrap.servers": brokers,
            "transactional.id": name,
            "linger.ms": 20,
            "queue.buffering.max.messages": 0,
        }
    )
    consumer.subscribe([f"{name}.input"])
    producer.init_transactions()
    while True:
        if not (messages := consumer.consume(2000, 0.05)):
            continue
        producer.begin_transaction()
        deadline = time.monotonic() + _COMMIT_INTERVAL_S
        while messages:
            _produce_outcomes(producer, f"{name}.assignments", messages)
            messages = consumer.consume(2000, 0.05) if time.monotonic() < deadline else []
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()


def _produce_outcomes(producer: Producer, topic: str, messages: list[Any]) -> None:
    vectors = [orjson.loads(message.value())["vector"] for message in messages]
    pack = struct.Struct(f"<{len(vectors[0])}f").pack
    points = np.frombuffer(b"".join([pack(*vector) for vector in vectors]), np.float32)
    for message, score in zip(messages, points[:: len(vectors[0])].tolist(), strict=True):
        partition = message.partition()
        outcome = {
            "partition": partition,
            "offset": message.offset(),
            "time": message.timestamp()[1],
            "status": "noise",
            "cluster": None,
            "score": score,
        }
        producer.produce(topic, orjson.dumps(outcome), message.key(), partition)


if __name__ == "__main__":
    run_loop(*sys.argv[1:])
