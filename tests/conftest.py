"""Fixtures for real Kafka. Set TEST_KAFKA to an address to use a broker that is already running."""

import logging
import os
import uuid
from contextlib import ExitStack

import hypothesis
import pytest

from tests.support.broker import container, jars
from tests.support.broker.cluster import Cluster
from tests.support.broker.records import create_topic

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

_NO_KAFKA_MESSAGE = "NO KAFKA: install Java 25 and Maven (most broker tests also run on Docker)"


def _require_jars():
    if not jars.is_available():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(_NO_KAFKA_MESSAGE)


@pytest.fixture(autouse=True)
def reset_log_levels():
    """A command that runs in the test process sets these levels, and would hide later records."""
    for logger_name in ("shoal", "librdkafka"):
        logging.getLogger(logger_name).setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The address of a broker that all tests of this process share."""
    if address := os.environ.get("TEST_KAFKA"):
        yield address
    elif container.is_docker_running():
        with container.start_container() as address:
            yield address
    else:
        _require_jars()
        with Cluster(tmp_path_factory.mktemp("kafka")) as cluster:
            yield cluster.address


@pytest.fixture(scope="session")
def kafka_jars():
    """For fixtures and tests that start a `Cluster` or run Kafka's own tools."""
    _require_jars()


@pytest.fixture
def start_cluster(kafka_jars, tmp_path_factory):
    """Starts a cluster that the test may stop or kill."""
    with ExitStack() as stack:
        yield lambda node_count=1, properties=None: stack.enter_context(
            Cluster(tmp_path_factory.mktemp("kafka"), node_count, properties)
        )


@pytest.fixture
def deployment_name():
    """A unique deployment name."""
    return f"test-{uuid.uuid4().hex[:10]}"


@pytest.fixture
def create_input_topic(kafka):
    """Creates a uniquely named topic and returns its name."""

    def create_unique_topic(partitions=1, config=None):
        topic = f"input-{uuid.uuid4().hex[:10]}"
        create_topic(kafka, topic, partitions, config)
        return topic

    return create_unique_topic


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum(_NO_KAFKA_MESSAGE in str(report.longrepr) for report in skipped):
        terminalreporter.write_sep(
            "!", f"{count} tests were SKIPPED. {_NO_KAFKA_MESSAGE}", red=True
        )
