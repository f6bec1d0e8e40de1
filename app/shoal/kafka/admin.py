"""Describes, creates and audits a deployment's topics through Kafka's admin API."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from itertools import starmap
from typing import Any

import structlog
from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import (
    AlterConfigOpType,
    ClusterMetadata,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourceType,
    TopicDescription,
)

from shoal.errors import SettingsError
from shoal.kafka.admin_plan import Finding, TopicMetadata, TopicPlan, plan_topic
from shoal.kafka.connection import (
    KafkaAccessError,
    translate_error,
    wait_for_broker,
    wait_for_result,
)
from shoal.kafka.errors import MissingTopicError
from shoal.kafka.outage_log import outage_log
from shoal.kafka.topics import Deployment, Topics, load_topic_specs
from shoal.settings.load import Settings
from shoal.text import format_option

ADMIN_TIMEOUT_S = 15
_MAX_ATTEMPTS = 3
_REJECTED_CONFIG_CODES = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)
_ACCESS_DENIED_CODE = KafkaError.TOPIC_AUTHORIZATION_FAILED

_logger = structlog.get_logger()


def get_input_topic(settings: Settings) -> str:
    if not settings.input:
        raise SettingsError("no input topic is set; give --input TOPIC")
    if settings.input in Topics(settings.name, settings.members).all:
        raise SettingsError(
            f"{settings.input} is this deployment's own output; give another --name"
        )
    return settings.input


class Admin:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.client = wait_for_broker(settings)

    def prepare_deployment(self) -> Deployment:
        """Create the missing topics and audit all of them. Raise on the first fatal finding."""
        plans = self.plan_topics()
        for change in self.apply_plans(plans):
            _logger.info(change)
        for finding in self.audit_topics(plans):
            if finding.is_fatal:
                raise KafkaAccessError(finding.message)
            _logger.warning(finding.message)
        return self.describe_deployment()

    def describe_deployment(self, add_partitions: bool = True) -> Deployment:
        """Describe the existing topics, at a cost that allows periodic calls.

        With `add_partitions`, first extend the state and order topics to one partition per task.
        """
        self.client.poll(0)  # drains the client's log and error queue
        topics = Topics(self.settings.name, self.settings.members)
        input_topic = get_input_topic(self.settings)
        by_topic = self._describe_topics([input_topic, *topics.all])
        if input_topic not in by_topic:
            raise self._build_missing_topic_error(input_topic)
        partitions = {topic: metadata.partition_count for topic, metadata in by_topic.items()}
        task_count = self._get_task_count(partitions[input_topic])
        for topic in (topics.order, topics.state) if add_partitions else ():
            if partitions.get(topic, task_count) < task_count:
                self._add_partitions(TopicPlan(topic, task_count, task_count, {}, {}))
                partitions[topic] = task_count
        topic_ids = {topic: metadata.id for topic, metadata in by_topic.items()}
        input_id, input_partition_count = topic_ids.pop(input_topic), partitions.pop(input_topic)
        return Deployment(input_id, input_partition_count, partitions, topic_ids)

    def describe_topic(self, topic: str) -> TopicMetadata | None:
        return self._describe_topics([topic]).get(topic)

    def require_topic(self, topic: str) -> TopicMetadata:
        if metadata := self.describe_topic(topic):
            return metadata
        raise self._build_missing_topic_error(topic)

    def get_topic_config(self, topic: str) -> dict[str, str]:
        """Return the configuration of `topic`; empty if DescribeConfigs is denied."""
        resource = ConfigResource(ResourceType.TOPIC, topic)
        return self._get_config(resource, f"topic {topic}", _ACCESS_DENIED_CODE)

    def get_broker_ids(self) -> list[int]:
        """Return the ids of the live brokers."""
        return list(self._list_topics().brokers)

    def get_broker_config(self) -> dict[str, str]:
        """Return one broker's configuration; empty if an ACL or a managed service hides it."""
        broker_id = min(self.get_broker_ids())
        resource = ConfigResource(ResourceType.BROKER, str(broker_id))
        with suppress(KafkaAccessError):
            return self._get_config(resource, f"broker {broker_id}")
        return {}

    def plan_topics(self) -> list[TopicPlan]:
        settings = self.settings
        input_topic = get_input_topic(settings)
        partitions = self.require_topic(input_topic).partition_count
        config = self.get_topic_config(input_topic)
        task_count = self._get_task_count(partitions)
        specs = load_topic_specs(settings.name, settings.topics_file, settings.members)
        if not settings.assignments:
            del specs[Topics(settings.name).assignments]
        return [
            plan_topic(topic, spec, partitions, task_count, config) for topic, spec in specs.items()
        ]

    def audit_topics(self, plans: list[TopicPlan]) -> Iterator[Finding]:
        """Yield the differences between the existing topics and `plans`, and missing ACLs."""
        input_topic = get_input_topic(self.settings)
        yield from _check_topic_access(
            input_topic, self.require_topic(input_topic), {"READ", "DESCRIBE_CONFIGS"}
        )
        if "compact" in self.get_topic_config(input_topic).get("cleanup.policy", ""):
            yield Finding(
                f"topic {input_topic} is compacted, so replay and recovery may miss records that "
                "the worker read; set its min.compaction.lag.ms to cover the replay period",
                is_fatal=False,
            )
        for plan in plans:
            if metadata := self.describe_topic(plan.topic):
                required_operations = {"READ", "WRITE", "DESCRIBE_CONFIGS"}
                yield from _check_topic_access(plan.topic, metadata, required_operations)
                yield from plan.check_topic(metadata, self.get_topic_config(plan.topic))

    def apply_plans(self, plans: list[TopicPlan], alter: bool = False) -> Iterator[str]:
        """Create missing topics and partitions, and yield a description of each change.

        With `alter`, also correct the configuration of existing topics.
        """
        for plan in plans:
            metadata = self.describe_topic(plan.topic)
            if metadata is None:
                self.create_topic(plan)
                yield f"created topic {plan.topic}"
                continue
            if metadata.partition_count < plan.min_partition_count:
                self._add_partitions(plan)
                yield f"gave topic {plan.topic} {plan.partition_count} partitions"
            if not alter:
                continue
            mismatches = plan.find_config_mismatches(self.get_topic_config(plan.topic))
            for key, value in mismatches.items():
                if self._alter_config(plan.topic, key, value):
                    yield f"set {key}={value} on topic {plan.topic}"

    def create_topic(self, plan: TopicPlan) -> None:
        """Create the topic, omitting any preferred settings that the broker rejects."""
        if self._request_creation(plan, plan.preferred, _REJECTED_CONFIG_CODES):
            accepted = {
                key: value
                for key, value in plan.preferred.items()
                if not self._request_creation(
                    plan, {key: value}, _REJECTED_CONFIG_CODES, dry_run=True
                )
            }
            self._request_creation(plan, accepted)
        self._wait_for_metadata(plan)

    def create_input_topic(self, partitions: int) -> bool:
        """Create the input topic if it is missing, and return whether it was."""
        topic = get_input_topic(self.settings)
        if missing := not self.describe_topic(topic):
            self.create_topic(TopicPlan(topic, partitions, partitions, {}, {}))
        return missing

    def can_create_topic(self, plan: TopicPlan) -> bool:
        return not self._request_creation(plan, {}, (_ACCESS_DENIED_CODE,), dry_run=True)

    def _get_task_count(self, input_partition_count: int) -> int:
        return input_partition_count if self.settings.tasks == "per_partition" else 1

    def _describe_topics(self, topics: list[str]) -> dict[str, TopicMetadata]:
        collection = TopicCollection(topics)
        send_request = partial(
            self.client.describe_topics, collection, include_authorized_operations=True
        )
        futures = _send_with_retry(send_request)
        unknown_topic_code = KafkaError.UNKNOWN_TOPIC_OR_PART
        results = {
            topic: self._get_result({topic: future}, f"describe topic {topic}", unknown_topic_code)
            for topic, future in futures.items()
        }
        return {
            topic: _convert_description(result)
            for topic, result in results.items()
            if not isinstance(result, KafkaError)
        }

    def _get_config(
        self, resource: ConfigResource, name: str, *tolerated_codes: int
    ) -> dict[str, str]:
        send_request = partial(self.client.describe_configs, [resource])
        action = f"read the settings of {name}"
        entries = self._get_result(_send_with_retry(send_request), action, *tolerated_codes)
        if isinstance(entries, KafkaError):
            return {}
        return {key: entry.value for key, entry in entries.items() if entry.value is not None}

    def _list_topics(self) -> ClusterMetadata:
        try:
            return self.client.list_topics(timeout=ADMIN_TIMEOUT_S)
        except KafkaException as error:
            raise translate_error(error, self.settings, "list the topics") from None

    def _build_missing_topic_error(self, topic: str) -> MissingTopicError:
        settings = self.settings
        if topic in Topics(settings.name, settings.members).all:
            remedy = "check --name, or start the worker with `shoal run`"
        else:
            options = {"brokers": settings.brokers, "input": topic, "name": settings.name}
            arguments = " ".join(starmap(format_option, options.items()))
            remedy = f"create it with `shoal topics apply {arguments} --partitions 1`"
            if matches := get_close_matches(topic, self._list_topics().topics, n=1, cutoff=0.8):
                remedy = f"did you mean {matches[0]}? If not, {remedy}"
        return MissingTopicError(f"there is no topic {topic} at {settings.brokers}; {remedy}")

    def _request_creation(
        self,
        plan: TopicPlan,
        preferred: Mapping[str, str],
        tolerated_codes: tuple[int, ...] = (),
        dry_run: bool = False,
    ) -> KafkaError | None:
        replication_factor = self.settings.replication_factor or -1
        request = NewTopic(
            plan.topic,
            plan.partition_count,
            replication_factor,
            config={**preferred, **plan.required},
        )
        send_request = partial(self.client.create_topics, [request], validate_only=dry_run)
        race_code = KafkaError.TOPIC_ALREADY_EXISTS  # another worker created it concurrently
        error = self._get_result(
            _send_with_retry(send_request),
            f"create topic {plan.topic}",
            race_code,
            *tolerated_codes,
        )
        return error if error is not None and error.code() != race_code else None

    def _add_partitions(self, plan: TopicPlan) -> None:
        request = NewPartitions(plan.topic, plan.partition_count)
        send_request = partial(self.client.create_partitions, [request])
        action = (
            f"give topic {plan.topic} the {plan.partition_count} partitions that its tasks need"
        )
        race_code = KafkaError.INVALID_PARTITIONS  # another worker added them concurrently
        self._get_result(_send_with_retry(send_request), action, race_code)
        self._wait_for_metadata(plan)

    def _alter_config(self, topic: str, key: str, value: str) -> bool:
        entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        send_request = partial(self.client.incremental_alter_configs, [resource])
        action = f"set {key} on topic {topic}"
        error = self._get_result(_send_with_retry(send_request), action, *_REJECTED_CONFIG_CODES)
        if error is not None:
            return False
        _wait_until(lambda: self.get_topic_config(topic).get(key) == value)
        return True

    def _wait_for_metadata(self, plan: TopicPlan) -> None:
        """Wait until the controller's change has propagated to the brokers."""

        def is_propagated() -> bool:
            metadata = self.describe_topic(plan.topic)
            return metadata is not None and metadata.partition_count >= plan.min_partition_count

        _wait_until(is_propagated)

    def _get_result(
        self, futures: Mapping[Any, Future[Any]], action: str, *tolerated_codes: int
    ) -> Any:
        """Return the result of a single-resource request, or its error if the code is tolerated."""
        (future,) = futures.values()
        try:
            result = wait_for_result(future, ADMIN_TIMEOUT_S)
        except KafkaException as error:
            if error.args[0].code() not in tolerated_codes:
                raise translate_error(error, self.settings, action) from None
            result = error.args[0]
        outage_log.record_response()
        return result


def _send_with_retry(send_request: Callable[..., dict[Any, Future[Any]]]) -> dict[Any, Future[Any]]:
    """Resend a request whose connection closed, as an idle one can. librdkafka does not retry."""
    for _ in range(_MAX_ATTEMPTS):
        futures = send_request(request_timeout=ADMIN_TIMEOUT_S)
        errors = (future.exception() for future in wait(futures.values(), ADMIN_TIMEOUT_S).done)
        if not any(error and error.args[0].code() == KafkaError._TRANSPORT for error in errors):
            break
    return futures


def _convert_description(description: TopicDescription) -> TopicMetadata:
    operations = description.authorized_operations
    authorized_operations = (
        None if operations is None else frozenset(operation.name for operation in operations)
    )
    replica_count = min(len(partition.replicas) for partition in description.partitions)
    return TopicMetadata(
        str(description.topic_id), len(description.partitions), replica_count, authorized_operations
    )


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + ADMIN_TIMEOUT_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def _check_topic_access(
    topic: str, metadata: TopicMetadata, required_operations: set[str]
) -> Iterator[Finding]:
    if not metadata.authorized_operations:
        return
    for operation in sorted(required_operations - metadata.authorized_operations):
        is_fatal = operation != "DESCRIBE_CONFIGS"
        effect = "" if is_fatal else ", so its settings are not checked"
        yield Finding(
            f"this user lacks {operation.title().replace('_', '')} on topic {topic}{effect}; "
            "grant the ACLs in docs/deployment.md",
            is_fatal,
        )
