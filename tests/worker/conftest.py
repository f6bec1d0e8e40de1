import time
from contextlib import ExitStack, closing
from itertools import islice

import orjson
import pytest

from shoal import testing
from shoal.kafka import adapter
from shoal.kafka.admin import Admin
from shoal.settings.load import Settings
from shoal.worker.metrics import Monitor
from shoal.worker.worker import Worker
from tests.support.broker.records import produce_records, read_topic


class KafkaDeployment:
    """A deployment whose workers run in this process, one iteration at a time."""

    def __init__(self, stack, address, name, topic, **settings):
        self.stack, self.address, self.name, self.topic = stack, address, name, topic
        self.settings = Settings(brokers=address, name=name, input=topic, **settings)
        self.target_options = ("--brokers", address, "--name", name, "--input", topic)
        self.admin, self.records = Admin(self.settings), testing.scripted_stream()
        self.admin.prepare_deployment()

    def produce_records(self, record_count, partition=None):
        records = list(islice(self.records, record_count))
        produce_records(
            self.address, self.topic, records, [record["id"] for record in records], partition
        )
        return records

    def create_worker(self):
        broker = self.stack.enter_context(adapter.KafkaBroker(self.settings))
        self.monitor = Monitor(self.settings)
        return closing(Worker(self.settings, broker, self.admin.describe_deployment, self.monitor))

    def run_worker(self, worker, outcome_count):
        """Run until `worker` has committed `outcome_count` outcomes since its creation."""
        deadline = time.monotonic() + 120
        while self.monitor.registry.get_sample_value("shoal_records_total") < outcome_count:
            assert time.monotonic() < deadline
            worker.run_iteration()

    def run_new_worker(self, outcome_count):
        with self.create_worker() as worker:
            self.run_worker(worker, outcome_count)
            worker.release_tasks()

    def read_published(self, kind="assignments"):
        return [
            orjson.loads(message.value())
            for message in read_topic(self.address, f"{self.name}.{kind}")
        ]


@pytest.fixture
def create_deployment(kafka, deployment_name, create_input_topic):
    with ExitStack() as stack:
        yield lambda partition_count=1, **settings: KafkaDeployment(
            stack, kafka, deployment_name, create_input_topic(partition_count), **settings
        )
