"""The settings, topic metadata and clients that all tasks of a deployment share."""

from dataclasses import dataclass, field
from typing import Any

from shoal.kafka.broker import PartitionId, TransactionalProducer
from shoal.kafka.errors import MissingTopicError
from shoal.kafka.reader import RangeReader
from shoal.kafka.topics import Deployment, Topics
from shoal.settings.load import Settings
from shoal.worker.processor import create_registry_client


@dataclass
class Context:
    settings: Settings
    reader: RangeReader
    deployment: Deployment
    topics: Topics = field(init=False)
    registry: Any = field(init=False)

    def __post_init__(self) -> None:
        self.topics = Topics(self.settings.name, self.settings.members)
        self.registry = create_registry_client(self.settings)

    @property
    def input_topic(self) -> str:
        return str(self.settings.input)

    @property
    def is_per_partition(self) -> bool:
        return self.settings.tasks == "per_partition"

    @property
    def tasks(self) -> range:
        """The task ids."""
        return range(self.deployment.input_partition_count if self.is_per_partition else 1)

    def get_input_partitions(self, task_id: int) -> list[int]:
        if task_id not in self.tasks:
            return []
        if self.is_per_partition:
            return [task_id]
        return list(range(self.deployment.input_partition_count))

    def get_partition_count(self, topic: str) -> int:
        """Return 0 if `topic` does not exist or is disabled."""
        is_disabled = topic == self.topics.assignments and not self.settings.assignments
        is_disabled |= topic not in self.topics.all
        return 0 if is_disabled else self.deployment.partition_counts.get(topic, 0)

    def check_topics(self, deployment: Deployment) -> None:
        """Raise if a topic that the worker writes is missing from `deployment`, or has a new id."""
        for topic in self.topics.all:
            if topic == self.topics.assignments and not self.settings.assignments:
                continue
            topic_id = deployment.topic_ids.get(topic)
            is_recreated = self.deployment.topic_ids.get(topic, topic_id) != topic_id
            if is_recreated or topic not in deployment.partition_counts:
                remedy = (
                    "the models are lost with it, so run `shoal reset` to start again"
                    if topic == self.topics.state
                    else "start the worker again to create it and continue without its old records"
                )
                raise MissingTopicError(f"topic {topic} was deleted; {remedy}")

    def get_state_partition(self, task_id: int) -> PartitionId:
        return PartitionId(self.topics.state, task_id)

    def get_order_partition(self, task_id: int) -> PartitionId:
        return PartitionId(self.topics.order, task_id)

    def list_output_partitions(self) -> list[PartitionId]:
        """Return the partitions that `replay --verify` reads."""
        topics = self.topics
        return [
            PartitionId(topic, partition)
            for topic in (topics.assignments, topics.rejected, topics.events, topics.members)
            for partition in range(self.get_partition_count(topic))
        ]

    def get_model_settings(self) -> dict[str, Any]:
        """Return the settings on which the output depends, as a progress record stores them."""
        pipeline_settings = self.settings.get_pipeline_settings().model_dump(mode="json")
        return pipeline_settings | {"tasks": self.settings.tasks}

    def create_fencing_producer(self, task_id: int | str) -> TransactionalProducer:
        """Fence the task's previous producer. Call this before reading the task's state."""
        topics = [topic for topic in self.topics.all if self.get_partition_count(topic)]
        return self.reader.broker.open_producer(f"{self.settings.name}-task-{task_id}", topics)
