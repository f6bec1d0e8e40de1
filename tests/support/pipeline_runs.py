"""Runs records through a pipeline and retains the output, and publishes output to a broker."""

import numpy as np
import orjson
from confluent_kafka import Producer

from shoal.decoding.batch import Batch
from shoal.kafka.topics import Topics
from shoal.pipeline.pipeline import Pipeline
from shoal.queries.history import History
from shoal.queries.snapshot import SnapshotStore
from shoal.settings.load import PipelineSettings
from tests.support.blobs import generate_blob_records
from tests.support.broker.records import create_topic

START_MS = 1_800_000_000_000


class PipelineRun:
    """Records carry their time, in milliseconds, in the field `time`."""

    def __init__(self, records=(), batch_size=500, **settings):
        self.pipeline = Pipeline(PipelineSettings(**{"ignore": ["time"], **settings}))
        self.records, self.outputs = [], []
        self.feed_records(records, batch_size)

    def feed_records(self, records, batch_size=500):
        """Process `records`, and return the new outputs, one per batch."""
        previous_count = len(self.outputs)
        for start in range(0, len(records), batch_size):
            part = records[start : start + batch_size]
            times = np.array([record["time"] for record in part], np.int64)
            values = [orjson.dumps(record) for record in part]
            batch = Batch.from_values(values, times, first_offset=len(self.records))
            self.outputs.append(self.pipeline.process_batch(batch))
            self.records += part
        return self.outputs[previous_count:]

    @property
    def events(self):
        return orjson.loads(
            orjson.dumps([event for output in self.outputs for event in output.events])
        )

    @property
    def writes(self):
        return [write for output in self.outputs for write in output.writes]

    @property
    def assignments(self):
        return [orjson.loads(line) for output in self.outputs for line in output.assignments]

    def get_history(self, model="default"):
        events = [event for event in self.events if event["model"] == model]
        now = self.records[-1]["time"] + 5_000
        return History(
            model, SnapshotStore(self.writes).get_snapshots(model), lambda: reversed(events), now
        )


class Publisher:
    """Writes the topics that subscribers read, in transactions, as a worker does."""

    def __init__(self, address, name, snapshots_config=None):
        self.topics = Topics(name)
        config = {"cleanup.policy": "compact", **(snapshots_config or {})}
        create_topic(address, self.topics.snapshots, 1, config)
        create_topic(address, self.topics.events)
        create_topic(address, self.topics.assignments)
        self.producer = Producer({"bootstrap.servers": address, "transactional.id": name})
        self.producer.init_transactions(30)

    def publish_outputs(self, outputs, commit=True, assignments=False):
        self.producer.begin_transaction()
        for output in outputs:
            for line in output.assignments if assignments else ():
                self.producer.produce(self.topics.assignments, line)
            for event in output.events:
                self.producer.produce(self.topics.events, orjson.dumps(event), event["model"])
            for key, value in output.writes:
                self.producer.produce(self.topics.snapshots, value, key)
        self.producer.flush(30)
        (self.producer.commit_transaction if commit else self.producer.abort_transaction)(30)


def generate_evolving_records(count=6000, seed=0, interval_ms=200):
    """Return two blobs that split and merge again, one that stops, and one that starts late."""
    records = []
    for phase, times in enumerate(np.array_split(START_MS + interval_ms * np.arange(count), 60)):
        separation = 12 * min(max(min(phase - 8, 44 - phase), 0) / 8, 1)
        centers = [(-separation, 0), (separation, 0), (0, 40) if phase < 20 else (40, 40)]
        records += generate_blob_records(times, centers, seed=seed * 100 + phase)
    return records


def assert_horizon_matches(result, records, assignments):
    """Compare a horizon query's `result` with `records`, grouped by their assigned ids."""
    start, end = (snapshot["seq"] for snapshot in result["snapshots"])
    points = np.array([[record["x"], record["y"]] for record in records[start:end]])
    assigned_ids = np.array(
        [-1 if a["cluster"] is None else a["cluster"] for a in assignments[start:end]]
    )
    rows = {row["id"]: row for row in [*result["clusters"], result["noise"]] if row}
    assert (result["records"], result["missing"]) == (end - start, 0)
    assert set(rows) == set(assigned_ids)
    for cluster, row in rows.items():
        members = points[assigned_ids == cluster]
        assert row["size"] == len(members)
        np.testing.assert_allclose(list(row["centre"].values()), members.mean(axis=0), 1e-12, 1e-9)
        np.testing.assert_allclose(list(row["spread"].values()), members.std(axis=0), 0, 1e-4)
