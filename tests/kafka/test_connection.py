import orjson
import pytest
import structlog
from confluent_kafka import KafkaError

from shoal.cli.logs import configure_logs
from shoal.errors import SettingsError
from shoal.kafka.connection import build_consumer_config, build_producer_config, translate_error
from shoal.settings.load import load_settings
from tests.support.broker.cluster import find_free_ports
from tests.support.worker_process import run_cli


def build_settings(*assignments):
    return load_settings(assignments=assignments)


@pytest.mark.parametrize(
    "assignment",
    [
        "transactional.id=mine",
        "isolation.level=read_uncommitted",
        "acks=1",
        "topic.request.required.acks=0",
        "enable.idempotence=false",
        "enable.auto.commit=true",
        "auto.offset.reset=latest",
        "group.instance.id=one",
    ],
)
def test_load_settings_with_reserved_property_is_rejected(assignment):
    with pytest.raises(SettingsError, match=f"remove {assignment.partition('=')[0]}: "):
        build_settings(f"kafka.{assignment}")


def test_client_config_with_user_properties_overrides_defaults():
    settings = build_settings("kafka.linger.ms=3", "kafka.acks=all", "kafka.fetch.wait.max.ms=7")
    assert build_producer_config(settings)["linger.ms"] == "3"
    config = build_consumer_config(settings, {"fetch.wait.max.ms": 100}, group_id="g", log_level=0)
    assert (config["fetch.wait.max.ms"], config["group.id"], config["log_level"]) == ("7", "g", 0)
    assert config["isolation.level"] == "read_committed"


def test_secret_from_file_is_loaded_and_hidden_in_dumps(tmp_path):
    (tmp_path / "secret").write_text("s3same\n")
    variables = {"SHOAL_KAFKA__SASL_PASSWORD_FILE": str(tmp_path / "secret")}
    settings = load_settings(environment=variables)
    assert build_producer_config(settings)["sasl.password"] == "s3same"
    assert "s3same" not in f"{settings!r} {settings.model_dump()} {settings.model_dump_json()}"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--set", "kafka.sasl.password.file=/no/such/file"], "must name a readable text file"),
        (["--set", "kafka.lingr.ms=5"], 'No such configuration property: "lingr.ms"'),
        (["--set", "oauth_hook=no_such_module:token"], "add its directory to PYTHONPATH"),
        (["--set", "oauth_hook=os:getcwd"], "must return a token and its expiry"),
        (["--set", "metrics=everywhere"], "give PORT or HOST:PORT"),
        (["--set", "windw=100"], "did you mean window?"),
        (["--name", "two words"], "letters, digits"),
        (["--set", "connect_timeout=500ms"], "Connection refused; check that Kafka is running"),
    ],
)
def test_cli_with_invalid_setting_prints_one_line_with_remedy(arguments, expected):
    closed_address = f"127.0.0.1:{find_free_ports(1)[0]}"
    result = run_cli("topics", "check", "--brokers", closed_address, "--input", "t", *arguments)
    (line,) = result.output.splitlines()
    assert result.exit_code == 1
    assert expected in line


@pytest.fixture
def capture_log(capsys, monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])

    def capture_log(settings, message, **fields):
        configure_logs(settings)
        structlog.get_logger().debug("below the log level")
        structlog.get_logger().warning(message, **fields)
        return capsys.readouterr().err

    yield capture_log
    structlog.reset_defaults()


def test_logs_without_terminal_are_json_with_secrets_redacted(capture_log):
    settings = build_settings("kafka.sasl.password=s3same")
    entry = orjson.loads(
        capture_log(settings, "refused s3same", url="https://me:pw@registry", task=3)
    )
    assert entry.pop("timestamp").endswith("Z")
    assert entry == {
        "event": "refused [hidden]",
        "url": "https://[hidden]@registry",
        "task": 3,
        "level": "warning",
    }


def test_text_logs_escape_control_characters(capture_log):
    text = capture_log(build_settings("log_format=text"), "field \x1b[2J\nx", name="\x1b]0;title\a")
    assert "field \\x1b[2J\\nx" in text
    assert text.rstrip("\n").isprintable()


def return_hook_result():
    return return_hook_result.value


def call_oauth_hook(*result):
    return_hook_result.value = result
    settings = build_settings(f"oauth_hook={__name__}:return_hook_result")
    return build_producer_config(settings)["oauth_cb"]("")


@pytest.mark.parametrize(
    ("optional", "expected"),
    [
        ((), ("", {})),
        (("me",), ("me", {})),
        ((None, {"logicalCluster": "lkc-1"}), ("", {"logicalCluster": "lkc-1"})),
    ],
)
def test_oauth_hook_with_principal_or_extensions_passes_them_on(optional, expected):
    assert call_oauth_hook("token", 2**40, *optional) == ("token", 2**40, *expected)


@pytest.mark.parametrize(
    "optional", [(7,), ("me", "s3same"), ("me", {"auth": "s3same"}), ("me", {"a": "s3same\1"})]
)
def test_oauth_hook_with_invalid_result_raises_without_quoting_it(optional):
    with pytest.raises(SettingsError, match="dict of SASL extensions") as error:
        call_oauth_hook("s3same", 2**40, *optional)
    assert "s3same" not in str(error.value)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (KafkaError.INVALID_SESSION_TIMEOUT, "set `session_timeout` between"),
        (KafkaError.INVALID_TRANSACTION_TIMEOUT, "transaction.max.timeout.ms"),
        (KafkaError._UNKNOWN_TOPIC, "a topic is missing"),
        (KafkaError._UNKNOWN_PARTITION, "a topic is missing"),
        (KafkaError.NOT_ENOUGH_REPLICAS, "start the brokers"),
        (KafkaError.INVALID_RECORD, "the broker's log"),
    ],
)
def test_translate_error_with_reachable_broker_advises_by_cause(code, expected):
    message = str(translate_error(KafkaError(code), build_settings(), "write"))
    assert expected in message
    assert "Kafka is running" not in message
