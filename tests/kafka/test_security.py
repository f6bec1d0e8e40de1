"""Real Kafka with TLS, SASL and the ACLs of docs/deployment.md, read from that page."""

import base64
import re
import time

import orjson
import pytest
import yaml

from shoal.kafka.admin import Admin
from shoal.kafka.topics import Topics
from shoal.settings.load import load_settings
from shoal.web.server import serve_page
from tests.docs.pages import ROOT
from tests.support.blobs import generate_blob_records
from tests.support.broker.records import create_topic, produce_records, read_topic
from tests.support.broker.secure import SecureCluster
from tests.support.worker_process import WorkerProcess, fetch_url, run_cli

PASSWORD = "c0rrect-h0rse-battery"
_CENTERS = [(0, 0), (20, 0)]
_DEPLOYMENT_PAGE = ROOT / "docs/deployment.md"
_ACL_ROW = re.compile(r"^\| (\w+) \| `(\S+)` \| (literal|prefixed) \| (.+) \| (.+) \|$", re.M)


def read_documented_acls(role, deployment_name):
    def to_constant_name(word):
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word).upper()

    table = _DEPLOYMENT_PAGE.read_text().replace("NAME", deployment_name)
    table = table.replace("INPUT", f"{deployment_name}-in")
    return [
        (to_constant_name(kind), resource, to_constant_name(pattern), to_constant_name(operation))
        for kind, resource, pattern, operations, users in _ACL_ROW.findall(table)
        for operation in operations.split(", ")
        if role in users
    ]


@pytest.fixture(scope="module")
def cluster(kafka_jars, tmp_path_factory):
    with SecureCluster(tmp_path_factory.mktemp("secure"), PASSWORD) as cluster:
        yield cluster


@pytest.fixture
def create_user(cluster, deployment_name, tmp_path):
    """Return a function that creates a user with `acls` and returns its settings file."""
    create_topic(cluster.address, f"{deployment_name}-in", 2)
    (tmp_path / "password").write_text(PASSWORD + "\n")

    def create_user(acls, user=None, **properties):
        user = user or f"{deployment_name}-{len(list(tmp_path.iterdir()))}"
        cluster.add_user(user, acls)
        kafka = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(cluster.ca_path),
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": user,
            "sasl.password.file": str(tmp_path / "password"),
        } | {key.replace("_", "."): value for key, value in properties.items()}
        kafka = {key: value for key, value in kafka.items() if value}
        settings = {
            "brokers": cluster.secure_address,
            "input": f"{deployment_name}-in",
            "name": deployment_name,
        }
        path = tmp_path / f"{user}.yaml"
        path.write_text(yaml.safe_dump(settings | {"kafka": kafka}))
        return path

    return create_user


@pytest.fixture
def topics(cluster, deployment_name, create_user):
    """The deployment's topics, created by an administrator."""
    flags = (
        "--brokers",
        cluster.address,
        "--input",
        f"{deployment_name}-in",
        "--name",
        deployment_name,
    )
    assert run_cli("topics", "apply", *flags).exit_code == 0
    return Topics(deployment_name)


def test_documented_acls_suffice_and_password_is_never_output(
    cluster, deployment_name, create_user, topics, tmp_path
):
    config = create_user(read_documented_acls("worker", deployment_name))
    produce_records(
        cluster.address,
        f"{deployment_name}-in",
        [*generate_blob_records(range(600), _CENTERS), b"bad"],
    )
    checked = run_cli("check", "--config", config)
    assert checked.exit_code == 0, checked.output
    debug_flags = ("--set", "log_level=debug", "--set", "kafka.debug=conf,security,broker")
    with WorkerProcess(tmp_path, "--config", config, *debug_flags) as worker:
        worker.fetch_metrics(until=lambda metrics: metrics["shoal_records_total"] == 601)
        outputs = [checked.output, worker.fetch_path("/metrics")[1]]
        assert worker.terminate_process() == 0
    assert "SCRAM-SHA-512" in worker.log
    assert not [line for line in worker.log.splitlines() if orjson.loads(line)["level"] == "error"]
    assert len(read_topic(cluster.address, topics.assignments)) == 600
    verified = run_cli("replay", "--verify", "--config", config)
    assert verified.exit_code == 0, verified.output

    subscriber = create_user(read_documented_acls("subscriber", deployment_name))
    outputs.append(run_cli("watch", "--no-follow", "--config", subscriber).output)
    assert "born" in outputs[-1]
    assert run_cli("history", "--config", subscriber).exit_code == 0
    with serve_page(load_settings(subscriber), port=0) as page:
        responses = [fetch_url(page.rstrip("/") + path) for path in ("/", "/api/view")]
    assert [status for status, _ in responses] == [200, 200]
    assert run_cli("reset", "--yes", "--config", config).exit_code == 0

    messages = [message for topic in topics.all for message in read_topic(cluster.address, topic)]
    outputs += [worker.log, *(text for _, text in responses)]
    outputs += [repr((message.key(), message.value(), message.headers())) for message in messages]
    assert not [text for text in outputs if PASSWORD in text]


def test_check_with_one_acl_missing_names_its_resource(
    cluster, deployment_name, create_user, topics
):
    acls = read_documented_acls("worker", deployment_name)
    assert len(acls) == 8
    produce_records(
        cluster.address, f"{deployment_name}-in", generate_blob_records(range(20), _CENTERS)
    )
    for omitted_acl in acls:
        _, resource, _, operation = omitted_acl
        config = create_user([acl for acl in acls if acl != omitted_acl])
        result = run_cli("check", "--config", config)
        is_optional = operation == "DESCRIBE_CONFIGS"
        assert result.exit_code == (0 if is_optional else 1), (omitted_acl, result.output)
        assert "Kafka is running" not in result.output
        acl_errors = [line for line in result.output.splitlines() if "ACLs" in line]
        assert any(resource in line for line in acl_errors), (omitted_acl, result.output)


def test_topics_apply_succeeds_only_with_create_acl(deployment_name, create_user):
    acls = read_documented_acls("worker", deployment_name)
    denied_config = create_user(acls)
    assert "may not create them" in run_cli("check", "--config", denied_config).output
    assert (
        f"cannot create topic {deployment_name}."
        in run_cli("topics", "apply", "--config", denied_config).stderr
    )
    allowed_config = create_user([*acls, ("TOPIC", f"{deployment_name}.", "PREFIXED", "CREATE")])
    assert run_cli("topics", "apply", "--config", allowed_config).exit_code == 0


@pytest.mark.parametrize(
    ("properties", "cause", "remedy"),
    [
        ({"sasl_password_file": None, "sasl_password": "wr0ng-w0rd"}, "invalid cred", "password"),
        ({"ssl_ca_location": None}, "certificate verify failed", "kafka.ssl.ca.location"),
        ({"security_protocol": "PLAINTEXT"}, "cannot connect", "kafka.security.protocol"),
    ],
)
def test_failed_authentication_prints_one_line_with_remedy(
    deployment_name, create_user, properties, cause, remedy
):
    config = create_user(read_documented_acls("worker", deployment_name), **properties)
    result = run_cli("topics", "check", "--config", config, "--set", "connect_timeout=2s")
    (line,) = result.output.splitlines()
    assert result.exit_code == 1
    assert cause in line
    assert remedy in line
    assert "wr0ng-w0rd" not in line


def test_sasl_plain_with_password_in_environment_connects(deployment_name, create_user, topics):
    acls = read_documented_acls("worker", deployment_name)
    config = create_user(acls, "plain", sasl_mechanism="PLAIN", sasl_password_file=None)
    result = run_cli("topics", "check", "--config", config, SHOAL_KAFKA__SASL_PASSWORD=PASSWORD)
    assert result.exit_code == 0, result.output


def create_short_lived_token():
    """An `oauth_hook` that returns an unsigned token, valid for two seconds."""
    expiry_s = time.time() + 2
    parts = ({"alg": "none"}, {"sub": "bearer", "exp": expiry_s})
    encoded = (base64.urlsafe_b64encode(orjson.dumps(part)).decode().rstrip("=") for part in parts)
    return ".".join(encoded) + ".", expiry_s, "bearer", {"logicalCluster": "test"}


def test_oauth_hook_after_token_expiry_allows_reconnect(deployment_name, create_user, topics):
    config = create_user(
        read_documented_acls("worker", deployment_name), "bearer", sasl_mechanism="OAUTHBEARER"
    )
    hook = "oauth_hook=tests.kafka.test_security:create_short_lived_token"
    admin = Admin(load_settings(config, assignments=[hook, "kafka.connections.max.idle.ms=500"]))
    time.sleep(2.5)
    assert admin.describe_deployment().input_partition_count == 2
