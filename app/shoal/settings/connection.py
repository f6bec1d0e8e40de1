"""Settings for the connection to Kafka, for logging and for monitoring."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr, field_validator

from shoal.settings.base import Duration, Section

_DEFAULT_TRANSACTION_TIMEOUT_MS = 60_000  # librdkafka's
_EXACTLY_ONCE_REASON = "each record gets one outcome only with Shoal's own value"
_SINGLE_OWNER_REASON = "Shoal sets it, to keep one owner for each task"
# Property name: (the allowed values, the reason for refusing any other).
RESERVED_PROPERTIES: dict[str, tuple[tuple[str, ...], str]] = {
    "bootstrap.servers": ((), "give the address in `brokers`"),
    "metadata.broker.list": ((), "give the address in `brokers`"),
    "group.id": ((), "the group is named by `name`"),
    "transactional.id": ((), _SINGLE_OWNER_REASON),
    "group.instance.id": ((), _SINGLE_OWNER_REASON),
    "group.protocol": ((), _SINGLE_OWNER_REASON),
    "partition.assignment.strategy": ((), _SINGLE_OWNER_REASON),
    "acks": (("all", "-1"), _EXACTLY_ONCE_REASON),
    "request.required.acks": (("all", "-1"), _EXACTLY_ONCE_REASON),
    "enable.idempotence": (("true",), _EXACTLY_ONCE_REASON),
    "isolation.level": (("read_committed",), _EXACTLY_ONCE_REASON),
    "enable.auto.commit": (("false",), _EXACTLY_ONCE_REASON),
    "auto.commit.enable": (("false",), _EXACTLY_ONCE_REASON),
    "enable.auto.offset.store": (("false",), _EXACTLY_ONCE_REASON),
    "enable.partition.eof": ((), _EXACTLY_ONCE_REASON),
    "delivery.report.only.error": ((), _EXACTLY_ONCE_REASON),
    "auto.offset.reset": (("error",), "it would skip records silently; set `from` instead"),
    "allow.auto.create.topics": (("false",), "topics would be made with the wrong settings"),
    "partitioner": (("murmur2_random",), "keys would leave the partitions that Java gives them"),
}
_SECRET_KEY_PATTERN = re.compile(
    r"password|passphrase|secret|key\.pem|jaas|bearer\.config|user\.info|token$"
)
_URL_CREDENTIALS_PATTERN = re.compile(r"://[^/@\s]+@")


def _validate_topic_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,230}", name) or name in {".", ".."}:
        raise ValueError("use up to 230 letters, digits, dots, dashes and underscores")
    return name


def parse_address(address: str) -> tuple[str, int]:
    """Parse `HOST:PORT`, or a port alone, for which the host is loopback."""
    host, _, port = address.rpartition(":")
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ValueError("give PORT or HOST:PORT, such as 0.0.0.0:9464")
    return host or "127.0.0.1", int(port)


def _read_property(key: str, value: object) -> tuple[str, str]:
    if not isinstance(value, str | int | float | SecretStr):
        raise ValueError(f"{key} needs one plain value; write names in full, as sasl.username")
    if isinstance(value, SecretStr):
        text = value.get_secret_value()
    else:
        text = str(value).lower() if isinstance(value, bool) else str(value)
    # librdkafka's own properties that end in `.file` are all about OAuth assertions.
    if key.endswith(".file") and ".assertion." not in key:
        try:
            return key.removesuffix(".file"), Path(text).read_text().rstrip("\r\n")
        except OSError, ValueError:
            raise ValueError(f"{key} must name a readable text file") from None
    return key, text


_TopicName = Annotated[str, AfterValidator(_validate_topic_name)]


class ConnectionSettings(Section):
    brokers: str = Field("127.0.0.1:9092", min_length=1)
    """Kafka's bootstrap servers, separated by commas."""
    input: _TopicName | None = None
    """The topic to cluster."""
    name: _TopicName = "shoal"
    """Names the consumer group and prefixes Shoal's topics."""
    kafka: dict[str, SecretStr] = Field(default_factory=dict, repr=False)
    """librdkafka properties, passed to every client. Add `.file` to a property's name to read
    its value from a file, as in `sasl.password.file`."""
    schema_registry: dict[str, SecretStr] = Field(default_factory=dict, repr=False)
    """The Schema Registry client's properties, such as `url` and `basic.auth.user.info`. `.file`
    works here too. `subject` selects a registry context."""
    oauth_hook: str | None = Field(None, pattern=r"^[\w.]+:\w+$")
    """`module:function`, called for each new OAUTHBEARER token. It takes no arguments, and
    returns the token and its expiry in epoch seconds, then optionally a principal and a dict of
    SASL extensions."""
    connect_timeout: Duration = "5s"
    """The timeout for a command's first response from Kafka."""
    replication_factor: int | None = Field(None, ge=1, le=32767)
    """The number of replicas of each topic that Shoal creates. Unset, the cluster's default."""
    topics_file: Path | None = None
    """Your own copy of `topics.yaml`."""
    metrics: str | None = None
    """Serve `/metrics`, `/live` and `/ready` on this `HOST:PORT`. A port alone is on loopback."""
    pause_on_rejections: float | None = Field(None, gt=0, lt=1)
    """Pause a task when more than this share of its recent records is rejected."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest severity to log."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON anywhere else."""

    def get_kafka_properties(self) -> dict[str, str]:
        return {key: value.get_secret_value() for key, value in self.kafka.items()}

    def get_transaction_timeout_ms(self) -> int:
        """Return kafka.transaction.timeout.ms. The client reports a value that is not a number."""
        text = self.get_kafka_properties().get("transaction.timeout.ms", "")
        return int(text) if text.isdecimal() else _DEFAULT_TRANSACTION_TIMEOUT_MS

    def get_registry_properties(self) -> dict[str, str]:
        return {key: value.get_secret_value() for key, value in self.schema_registry.items()}

    def redact_secrets(self, text: str) -> str:
        """Hide the secrets in these settings, which a library's error message may quote."""
        properties = [*self.get_kafka_properties().items(), *self.get_registry_properties().items()]
        for key, value in properties:
            if value and _SECRET_KEY_PATTERN.search(key):
                text = text.replace(value, "[hidden]")
        return _URL_CREDENTIALS_PATTERN.sub("://[hidden]@", text)

    @field_validator("kafka", "schema_registry", mode="before")
    @classmethod
    def _read_properties(cls, value: object) -> dict[str, str]:
        if not isinstance(value, dict | None):
            raise ValueError("give properties by name, as in kafka.security.protocol=SSL")
        return dict(_read_property(str(key), item) for key, item in (value or {}).items())

    @field_validator("kafka")
    @classmethod
    def _refuse_reserved(cls, properties: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for key, secret in properties.items():
            # librdkafka also accepts topic properties with this prefix.
            if reserved := RESERVED_PROPERTIES.get(key.removeprefix("topic.")):
                allowed_values, reason = reserved
                if secret.get_secret_value().lower() not in allowed_values:
                    raise ValueError(f"remove {key}: {reason}")
        return properties

    @field_validator("metrics")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        if address is not None:
            parse_address(address)
        return address
