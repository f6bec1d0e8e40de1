"""librdkafka's mock cluster, for the demo.

It has no admin API, fencing or compaction, and retains only the last 5 MiB of a partition, so it
is unsuitable for testing failure handling.
"""

from collections.abc import Iterable

from confluent_kafka import Producer


class EmbeddedBroker:
    """Listens on loopback until this object is garbage-collected."""

    def __init__(self) -> None:
        self._client = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        (node,) = self._client.list_topics(timeout=10).brokers.values()
        self.address = f"{node.host}:{node.port}"

    def create_topics(self, topics: Iterable[str]) -> dict[str, int]:
        """Create `topics` by requesting their metadata, and return their partition counts."""
        return {
            topic: len(self._client.list_topics(topic, timeout=10).topics[topic].partitions)
            for topic in topics
        }
