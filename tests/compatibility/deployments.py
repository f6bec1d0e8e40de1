"""Runs a scenario on an in-memory deployment, and stores and restores its topics."""

from tests.support.memory_broker import StoredRecord
from tests.support.memory_deployment import MemoryDeployment

TOPIC_KINDS = ("assignments", "rejected", "events", "snapshots", "state", "order")
WINDOW = 240


def create_deployment(scenario, engine):
    return MemoryDeployment(
        scenario.partition_count, engine=engine, window=WINDOW, **scenario.settings
    )


def append_input(deployment, records):
    for partition, key, value, time in records:
        deployment.kafka.input_partitions[partition].append_record(key, value, time)


def process_input(deployment, records, killed=False):
    """Start a worker, let it process `records`, then stop or kill it."""
    append_input(deployment, records)
    deployment.run_until_idle(killed=killed)


def get_partitions(deployment, kind):
    kafka = deployment.kafka
    return kafka.topics[getattr(kafka.topic_names, kind)]


def dump_topics(deployment):
    """Return the committed records of Shoal's own topics, as `[offset, key, value]`."""
    return {
        kind: [
            [list(record[:3]) for record in partition.read_committed()]
            for partition in get_partitions(deployment, kind)
        ]
        for kind in TOPIC_KINDS
    }


def restore_topics(deployment, topics):
    deployment.kafka.inspect_deployment()  # creates each task's state and order partitions
    for kind, partitions in topics.items():
        for partition, records in zip(get_partitions(deployment, kind), partitions, strict=True):
            partition.records = [StoredRecord(*record, 0, None) for record in records]
            partition.end_offset = records[-1][0] + 2 if records else 0  # after the commit marker
