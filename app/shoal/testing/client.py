"""`shoal.Client` over in-memory topics, which the worker's own pipeline fills."""

from collections.abc import Iterable, Iterator
from typing import Any, override

import orjson

from shoal.decoding.batch import Batch
from shoal.kafka.broker import Offsets, RawRecord
from shoal.kafka.client import Client
from shoal.kafka.subscriber import Subscriber
from shoal.pipeline.pipeline import Pipeline
from shoal.pipeline.predictor import Predictor, StoredTask
from shoal.queries.lineage import Lineage, trace_lineage
from shoal.settings.load import PipelineSettings, validate_settings
from shoal.state import pack_state, unpack_state
from shoal.testing.fixture import Fixture
from shoal.testing.memory_topics import MemoryTopics
from shoal.testing.script import build_batch


class _MemorySubscriber(Subscriber):
    @override
    def stream_topic(self, topic: str, start_offsets: Offsets) -> Iterator[RawRecord]:
        """Stop at the end of the topic, where waiting would block the test forever."""
        self.follow_topic(topic, start_offsets)
        while records := self.poll_topic(topic, 0):
            yield from records


class _InMemoryClient(Client):
    def __init__(self) -> None:
        self._memory_topics = MemoryTopics()
        self._pipelines: dict[int | None, Pipeline] = {}  # the current one of each task
        super().__init__()

    @override
    def load_predictor(self, model: str | None = None) -> Predictor:
        """There are no checkpoints, so each `refresh` loads the current model."""

        def read_task() -> StoredTask:
            tasks = self._pipelines.items()
            matches = (task for task in tasks if model in task[1].models)
            partition, pipeline = next(matches, next(iter(tasks)))
            state = unpack_state(pack_state(pipeline.to_state()))
            return StoredTask(pipeline.settings.model_dump(), state, partition)

        return Predictor(read_task, model)

    @override
    def _open_subscriber(self) -> Subscriber:
        return _MemorySubscriber(self._settings, self._memory_topics)

    def _publish_batch(self, pipeline: Pipeline, batch: Batch) -> None:
        output = pipeline.process_batch(batch)
        append_records, topics = self._memory_topics.append_records, self._topics
        events = ((event["model"].encode(), orjson.dumps(event)) for event in output.events)
        keys = (batch.keys[row] for row in output.accepted_rows)
        append_records(topics.events, events)
        append_records(topics.assignments, zip(keys, output.assignments, strict=True))
        append_records(topics.snapshots, output.writes)
        append_records(topics.members, output.members)


class MemoryClient(_InMemoryClient):
    """A client of a new deployment with the model `settings`, whose input is `feed_records`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._pipeline = self._pipelines[None] = Pipeline(
            validate_settings(PipelineSettings, settings)
        )
        self._next_offset = 0

    def feed_records(self, records: Iterable[dict[str, Any]]) -> None:
        """Publish the output of `records`. They have no Kafka timestamps, so set `time_field` if
        time matters."""
        batch = build_batch(records, self._pipeline, self._next_offset)
        self._next_offset += len(batch)
        self._publish_batch(self._pipeline, batch)


class FixtureClient(_InMemoryClient):
    """A client of the deployment in `fixture`. Until `feed_fixture` is called, it has the cluster
    table as of the fixture's start, and no events or assignments."""

    def __init__(self, fixture: Fixture, registry: Any = None) -> None:
        super().__init__()
        self._pending_parts = [
            (part.restore_pipeline(fixture.settings, registry), part) for part in fixture.parts
        ]
        self._snapshot_ids: set[tuple[str, int]] = set()  # (model, cluster) with no birth event
        self._pipelines = {part.partition: pipeline for pipeline, part in self._pending_parts[::-1]}
        self._started_pipelines = list(self._pipelines.values())
        for pipeline in self._started_pipelines:
            self._publish_snapshots(pipeline)

    def feed_fixture(self) -> None:
        """Publish the output of the fixture's records. A second call publishes nothing."""
        while self._pending_parts:
            pipeline, part = self._pending_parts.pop(0)
            if pipeline not in self._started_pipelines:  # it follows an id invalidation
                self._publish_snapshots(pipeline)
            self._pipelines[part.partition] = pipeline
            for batch in part.batches:
                self._publish_batch(pipeline, batch)

    def _publish_snapshots(self, pipeline: Pipeline) -> None:
        """A fixture holds no snapshots, so take one of each model that has clusters."""
        for model in pipeline.models.values():
            if model.live_ids:
                self._memory_topics.append_records(self._topics.snapshots, model.take_snapshot())
                self._snapshot_ids.update((model.name, cluster) for cluster in model.live_ids)

    @override
    def _trace_lineage(self, cluster: int, model: str, seq: int = -1) -> Lineage:
        if (model, cluster) in self._snapshot_ids:
            return trace_lineage(cluster, self.events(model), seq)
        return super()._trace_lineage(cluster, model, seq)
