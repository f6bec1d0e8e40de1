"""A deployment on the in-memory Kafka, without injected faults."""

import io
from itertools import islice

import orjson

from shoal.kafka.reader import RangeReader
from shoal.replay.runner import TimeRange, read_recorded_progress, run_replay
from shoal.replay.sinks import JsonLinesSink
from shoal.settings.load import Settings
from shoal.testing.script import scripted_stream
from shoal.worker.context import Context
from shoal.worker.metrics import Monitor
from shoal.worker.worker import Worker
from tests.support import oracle
from tests.support.memory_broker import MemoryBroker, MemoryKafka


class MemoryDeployment:
    def __init__(self, partition_count=2, **settings):
        self.setting_values = {"input": "in", "window": 200, **settings}
        self.kafka = MemoryKafka(Settings(**self.setting_values), partition_count)
        self.records, self.produced_count = scripted_stream(interval_ms=50), 0

    def update_settings(self, **settings):
        self.setting_values |= settings
        self.kafka.settings = Settings(**self.setting_values)

    def create_context(self):
        kafka = self.kafka
        return Context(kafka.settings, RangeReader(MemoryBroker(kafka)), kafka.inspect_deployment())

    def produce_records(self, record_count, partition=None):
        """Append records to `partition`, or round-robin. Return the first record's time."""
        records, partitions = list(islice(self.records, record_count)), self.kafka.input_partitions
        for seq, record in enumerate(records, self.produced_count):
            index = seq % len(partitions) if partition is None else partition
            partitions[index].append_record(
                b"k%d" % (seq % 3), orjson.dumps(record), record["time"]
            )
        self.produced_count += record_count
        return records[0]["time"]

    def create_worker(self):
        kafka = self.kafka
        self.monitor = Monitor(kafka.settings)
        return Worker(kafka.settings, MemoryBroker(kafka), kafka.inspect_deployment, self.monitor)

    def run_worker(self, worker, duration_s=12):
        deadline_s = self.kafka.now_s + duration_s
        while self.kafka.now_s < deadline_s:
            worker.run_iteration()

    def run_until_idle(self, record_count=0, killed=False):
        """Produce records, process them in a new worker and stop it. Return the first's time."""
        first_time_ms = self.produce_records(record_count) if record_count else None
        worker = self.create_worker()
        try:
            self.run_worker(worker)
            if not killed:
                worker.release_tasks()
        finally:
            self.kafka.members.clear()
        return first_time_ms

    def read_progress(self, task_id=0):
        return read_recorded_progress(self.create_context(), task_id)

    def read_published(self, kind):
        return oracle.read_published(self.kafka, getattr(self.kafka.topic_names, kind))

    def read_assignments(self):
        return sorted(self.read_published("assignments"), key=lambda assignment: assignment["seq"])

    def replay_output(self, kind="assignments", since_ms=None, until_ms=None):
        stream, time_range = io.BytesIO(), TimeRange(since_ms, until_ms)
        run_replay(self.create_context(), time_range, JsonLinesSink(stream, [kind]))
        return list(map(orjson.loads, stream.getvalue().splitlines()))

    def compute_live_ids(self):
        """Apply the events, and assert that no id is reused and that only live ids end."""
        live_ids, used_ids = set(), set()
        for event in self.read_published("events"):
            model, event_type, cluster = event["model"], event["type"], event["cluster"]
            new_ids = {"born": [cluster], "split": event.get("into")}.get(event_type, [])
            ended_ids = {"died": [cluster], "merged": event.get("from")}.get(event_type, [])
            surviving_id = cluster if event_type in ("split", "merged") else None
            new_ids, ended_ids = (
                {(model, cluster_id) for cluster_id in ids if cluster_id != surviving_id}
                for ids in (new_ids, ended_ids)
            )
            assert not new_ids & used_ids, event
            assert ended_ids <= live_ids, event
            live_ids, used_ids = (live_ids | new_ids) - ended_ids, used_ids | new_ids
        return live_ids
