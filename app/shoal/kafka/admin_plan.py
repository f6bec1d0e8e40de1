"""The expected configuration of each topic, and its comparison with the actual one. No I/O."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from shoal.kafka.topics import TopicSpec

_LOWER_BOUND_KEYS = {"retention.ms", "retention.bytes", "max.message.bytes"}
_UPPER_BOUND_KEYS = {"segment.bytes", "segment.ms", "min.cleanable.dirty.ratio"}


@dataclass(frozen=True)
class TopicMetadata:
    id: str
    partition_count: int
    replica_count: int
    authorized_operations: frozenset[str] | None  # None if the broker does not report them


@dataclass(frozen=True)
class Finding:
    """A failed check and its remedy. A fatal finding prevents the worker from starting."""

    message: str
    is_fatal: bool = True


@dataclass(frozen=True)
class TopicPlan:
    topic: str
    partition_count: int
    min_partition_count: int
    required: dict[str, str]
    preferred: dict[str, str]

    def find_config_mismatches(self, config: Mapping[str, str]) -> dict[str, str]:
        """Return the expected value of each mismatched key. A managed service may omit keys."""
        expected = {**self.preferred, **self.required}
        return {
            key: value
            for key, value in expected.items()
            if key in config and not _is_acceptable(key, config[key], value)
        }

    def check_topic(self, metadata: TopicMetadata, config: Mapping[str, str]) -> Iterator[Finding]:
        if metadata.partition_count < self.min_partition_count:
            yield Finding(
                f"topic {self.topic} has {metadata.partition_count} partitions and needs one for "
                f"each of {self.min_partition_count} tasks; add them, or run `shoal topics apply`"
            )
        for key, value in self.find_config_mismatches(config).items():
            required = key in self.required
            yield Finding(
                f"topic {self.topic} has {key}={config[key]} and {'must' if required else 'should'}"
                f" have {value}; change it, or run `shoal topics apply --alter`",
                is_fatal=required,
            )
        if metadata.replica_count >= 3 and config.get("min.insync.replicas") == "1":
            yield Finding(
                f"topic {self.topic} has min.insync.replicas=1, so a failed broker can lose "
                "committed records; set it to 2",
                is_fatal=False,
            )


def plan_topic(
    topic: str,
    spec: TopicSpec,
    input_partition_count: int,
    task_count: int,
    input_config: Mapping[str, str],
) -> TopicPlan:
    def resolve_config(config: Mapping[str, str]) -> dict[str, str]:
        inherited_keys = {key for key, value in config.items() if value == "input"}
        return {
            key: input_config[key] if key in inherited_keys else value
            for key, value in config.items()
            if key not in inherited_keys or key in input_config
        }

    counts = {"input": input_partition_count, "tasks": task_count}
    partitions = spec.partitions if isinstance(spec.partitions, int) else counts[spec.partitions]
    min_count = task_count if spec.partitions == "tasks" else 1
    return TopicPlan(
        topic, partitions, min_count, resolve_config(spec.required), resolve_config(spec.preferred)
    )


def _is_acceptable(key: str, actual: str, expected: str) -> bool:
    with suppress(ValueError):  # a custom topics.yaml may contain a non-numeric value
        if key in _LOWER_BOUND_KEYS:
            return _parse_limit(actual) >= _parse_limit(expected)
        if key in _UPPER_BOUND_KEYS:
            return _parse_limit(actual) <= _parse_limit(expected)
    return actual == expected


def _parse_limit(value: str) -> float:
    return math.inf if value == "-1" else float(value)
