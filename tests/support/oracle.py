"""The output of one uninterrupted run over the recorded order, computed without the worker."""

from collections import defaultdict

import numpy as np
import orjson

from shoal.decoding.batch import Batch
from shoal.pipeline.clock import PartitionClocks
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings


def run_uninterrupted(kafka, task_id, initial_settings):
    """Yield the batch, output and final markers of each period between changes of settings."""
    task_partition = task_id if kafka.settings.tasks == "per_partition" else None
    pipeline = Pipeline(initial_settings.get_pipeline_settings(), task_partition)
    clocks, order, offsets = PartitionClocks(), [], {}
    for stored in kafka.topics[kafka.topic_names.order][task_id].read_committed():
        entry = orjson.loads(stored.value)
        assert entry["renounce"] is None, "a recomputation disagreed with the published output"
        if "settings" in entry:
            yield _process_rows(pipeline, order)
            order, values = [], pipeline.settings.model_dump() | entry["settings"]
            pipeline.apply_settings(PipelineSettings(**values))
        offsets = entry["start"] | offsets
        for end_offsets in entry["cuts"]:
            rows = []
            for key, end_offset in end_offsets.items():
                available = kafka.input_partitions[int(key)].read_committed(offsets[key])
                if records := [record for record in available if record.offset < end_offset]:
                    rows += _add_merge_keys(pipeline, clocks, int(key), records)
            order += [row[1:] for row in sorted(rows)]
            offsets |= end_offsets
    yield _process_rows(pipeline, order)


def _add_merge_keys(pipeline, clocks, partition, records):
    """Return (merge key, partition, record, time) for each of one partition's `records`."""
    timestamps = np.array([record.time for record in records], np.int64)
    times = pipeline.read_times([record.value for record in records], timestamps)
    partitions = np.full(len(records), partition)
    merge_keys = np.maximum.accumulate(clocks.advance_clocks(partitions, times))
    return zip(merge_keys.tolist(), partitions.tolist(), records, times.tolist(), strict=True)


def _process_rows(pipeline, rows):
    batch = Batch(
        values=[record.value for _, record, _ in rows],
        keys=[record.key for _, record, _ in rows],
        partition=np.array([partition for partition, _, _ in rows], np.int64),
        offset=np.array([record.offset for _, record, _ in rows], np.int64),
        time=np.array([time for _, _, time in rows], np.int64),
    )
    return batch, pipeline.process_batch(batch), pipeline.get_markers()["models"]


def read_published(kafka, topic):
    return [orjson.loads(record.value) for record in kafka.read_topic(topic)]


def assert_one_outcome_per_record(kafka):
    actual = sorted(
        (outcome["partition"], outcome["offset"])
        for topic in (kafka.topic_names.assignments, kafka.topic_names.rejected)
        for outcome in read_published(kafka, topic)
    )
    expected = [
        (index, record.offset)
        for index, partition in enumerate(kafka.input_partitions)
        for record in partition.read_committed()
    ]
    assert actual == expected, "an outcome is lost or duplicated"


def assert_matches_uninterrupted_run(kafka, initial_settings=None):
    """`initial_settings` maps a task id to the settings of its first start, if they changed."""
    names, expected, snapshots = kafka.topic_names, defaultdict(list), {}
    for task_id, state_partition in enumerate(kafka.state_partitions):
        settings = (initial_settings or {}).get(task_id, kafka.settings)
        periods = list(run_uninterrupted(kafka, task_id, settings))
        for batch, output, _ in periods:
            for row, value in zip(output.accepted_rows, output.assignments, strict=True):
                expected[names.assignments, batch.partition[row]].append((batch.keys[row], value))
            for rejection in output.rejections:
                partition = batch.partition[rejection.row]
                expected[names.rejected, partition].append((rejection.key, rejection.value))
            for event in output.events:
                record = event["model"].encode(), orjson.dumps(event)
                expected[names.events, event["model"]].append(record)
            for member in output.members:
                expected[names.members, member.key].append(member.value)
            snapshots.update(output.writes)
        assert read_markers(state_partition) == periods[-1][2], "the stored markers are outdated"
    actual = defaultdict(list)
    for topic in (names.assignments, names.rejected, names.events):
        group_field = "model" if topic == names.events else "partition"
        for record in kafka.read_topic(topic):
            actual[topic, orjson.loads(record.value)[group_field]].append(
                (record.key, record.value)
            )
    for record in kafka.read_topic(names.members) if names.members in names.all else ():
        actual[names.members, record.key].append(record.value)
    assert actual == expected, "the output differs from an uninterrupted run's"
    expected_snapshots = {key: value for key, value in snapshots.items() if value}
    assert get_latest_values(kafka.read_topic(names.snapshots)) == expected_snapshots


def read_markers(state_partition):
    return {
        key.removeprefix(b"marker/").decode(): orjson.loads(value)
        for key, value in get_latest_values(state_partition.read_committed()).items()
        if key.startswith(b"marker/")
    }


def assert_no_orphaned_chunks(kafka):
    """Assert that the state topic has the chunks of the retained checkpoints, and no others."""
    for partition in kafka.state_partitions:
        values = get_latest_values(partition.read_committed())
        progress = orjson.loads(values.pop(b"progress"))
        retained = [progress["origin"], *progress["bases"], progress["checkpoint"]]
        assert _collect_chunk_keys(retained) <= values.keys(), "chunks are missing"
        allowed_keys = _collect_chunk_keys([*retained, progress["unfinished"]])
        chunk_keys = {key for key in values if not key.startswith(b"marker/")}
        assert chunk_keys <= allowed_keys, "chunks are orphaned"


def _collect_chunk_keys(checkpoints):
    return {
        b"chunk/%d/%d" % (checkpoint["slot"], index)
        for checkpoint in checkpoints
        if checkpoint
        for index in range(checkpoint["chunks"])
    }


def get_latest_values(records):
    """Return each key's last value, without the deleted keys."""
    latest_values = {record.key: record.value for record in records}
    return {key: value for key, value in latest_values.items() if value}
