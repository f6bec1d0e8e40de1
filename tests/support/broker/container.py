"""One Kafka node in a container, for machines with a Docker engine."""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.broker.cluster import (
    FAST_PROPERTIES,
    build_replication_properties,
    find_free_ports,
    wait_for_broker,
)
from tests.support.broker.jars import KAFKA_VERSION

IMAGE = f"apache/kafka:{KAFKA_VERSION}"


def is_docker_running() -> bool:
    import docker

    try:
        return docker.from_env(timeout=3).ping()
    except docker.errors.DockerException, OSError:
        return False


def build_environment(port: int) -> dict[str, str]:
    """Return the image's environment variables, for a broker published on host port `port`."""
    properties = {
        "process.roles": "broker,controller",
        "node.id": 0,
        "controller.quorum.voters": "0@localhost:9093",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INSIDE",
        "listeners": "HOST://:9092,CONTROLLER://:9093,INSIDE://:9094",
        "advertised.listeners": f"HOST://127.0.0.1:{port},INSIDE://localhost:9094",
        "listener.security.protocol.map": "HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT",
        **FAST_PROPERTIES,
        **build_replication_properties(1),
    }
    return {
        f"KAFKA_{key.upper().replace('.', '_')}": str(value) for key, value in properties.items()
    }


@contextmanager
def start_container() -> Iterator[str]:
    """Yield the broker's address."""
    from testcontainers.core.container import DockerContainer

    (port,) = find_free_ports(1)
    address = f"127.0.0.1:{port}"
    with DockerContainer(IMAGE).with_envs(**build_environment(port)).with_bind_ports(9092, port):
        if not wait_for_broker(address, 0):
            raise RuntimeError(f"{IMAGE} did not start")
        yield address
