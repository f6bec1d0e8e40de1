"""Settings for decoding records into points and routing them to models."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from shoal.settings.base import Duration, NameList, Section, SettingClass
from shoal.timestamps import TIME_FORMAT_NAMES


class RecordSettings(Section):
    format: Literal["json", "avro", "json_schema", "protobuf", "float32", "float32_base64"] = "json"
    """How values are encoded. `avro`, `json_schema` and `protobuf` use Schema Registry; `float32`
    is one packed little-endian vector per record."""
    protobuf_descriptor: Annotated[str | None, SettingClass.OPERATIONAL] = None
    """A file from `protoc --include_imports --descriptor_set_out`, used in place of a registry."""
    protobuf_message: str | None = None
    """The full name of the records' message type, if `protobuf_descriptor` defines several."""
    deserializer: str | None = None
    """`module:Class`, a `Deserializer` of your own for any other encoding."""
    fields: NameList = ()
    """The fields to cluster on, nested ones as `a.b`. Unset, they are chosen from the records."""
    ignore: NameList = ()
    """Fields to leave out of that choice."""
    categorical: NameList = ()
    """Fields to cluster on as categories, text or codes: two values are 0 or 1 apart."""
    max_categories: int = Field(32, ge=2, le=1024)
    """How many values of each categorical field are distinguished. Later ones count as one."""
    base64_fields: NameList = ()
    """Fields that hold a vector as base64 text of packed little-endian float32."""
    weights: Annotated[dict[str, Annotated[float, Field(ge=1e-6, le=1e6)]], SettingClass.MODEL] = (
        Field(default_factory=dict)
    )
    """How much each field counts once scaled, as in `weights.bytes: 2`. The rest count 1."""
    metric: Literal["euclidean", "cosine", "geo"] = "euclidean"
    """`cosine` compares directions. `geo` takes the first two `fields` as latitude and longitude
    in degrees, and measures in meters."""
    missing: Literal["reject", "zero", "typical"] = "reject"
    """What an absent, null or empty number does. `reject` rejects the record if `fields` names the
    field, and otherwise acts as `typical`, which estimates it from the most similar recent record;
    `zero` counts it as 0."""
    id_field: Annotated[str | None, SettingClass.OPERATIONAL] = "id"
    """The field that names a record in assignments and exemplars."""
    copy_fields: Annotated[NameList, SettingClass.OPERATIONAL] = ()
    """Fields to copy into assignments and exemplars, such as a headline."""
    time_field: str | None = None
    """The field with each record's time. Unset, the Kafka timestamp is used."""
    time_format: str = "auto"
    """`auto`, an epoch unit (`s`, `ms`, `us`, `ns`), `day_first`, `month_first`, `serial` for a
    spreadsheet's day numbers, or a pattern such as `%d/%m/%Y %H:%M`."""
    model_by: str | None = None
    """`key`, or a field: keep one clustering for each of its values."""
    max_models: Annotated[int, SettingClass.OPERATIONAL] = Field(10_000, ge=1, le=1_000_000)
    """The most models in one task. Records that would start another are rejected."""
    memory_mb: Annotated[int, SettingClass.OPERATIONAL] = Field(1024, ge=1)
    """The budget for all models of one task. Over it, idle models are dropped, then windows
    shrink, then new models are refused."""
    expire_after: Annotated[Duration | None, SettingClass.OPERATIONAL] = "14d"
    """With `model_by`, drop a model that has had no record for this long in stream time."""

    @property
    def model_field(self) -> str | None:
        return None if self.model_by == "key" else self.model_by

    @property
    def has_schema_id(self) -> bool:
        return self.format in ("avro", "json_schema", "protobuf")

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if self.deserializer and self.format != "json":
            raise ValueError(f"deserializer replaces format {self.format}; remove one of them")
        if self.protobuf_descriptor and self.format != "protobuf":
            raise ValueError("protobuf_descriptor needs format protobuf")
        if self.protobuf_message and not self.protobuf_descriptor:
            raise ValueError("protobuf_message needs protobuf_descriptor; a registry needs neither")
        return self

    @field_validator("fields", "categorical", "base64_fields", "copy_fields")
    @classmethod
    def _check_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(names)) < len(names):
            raise ValueError("name each field once")
        return names

    @field_validator("time_format")
    @classmethod
    def _check_time_format(cls, pattern: str) -> str:
        if pattern in TIME_FORMAT_NAMES:
            return pattern
        try:
            year = datetime.strptime(
                datetime(2001, 2, 3, tzinfo=UTC).strftime(pattern), pattern
            ).year
        except Exception:  # a repeated directive raises re.error
            year = None
        if year != 2001:
            raise ValueError(
                f"give {', '.join(TIME_FORMAT_NAMES)}, or a pattern with a year such as %d/%m/%Y"
            )
        return pattern

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        used = {*self.fields, *self.categorical, *self.base64_fields}
        if conflicts := sorted(used & set(self.ignore)):
            raise ValueError(f"field {conflicts[0]} is both used and in ignore; remove it from one")
        if (
            self.metric == "geo"
            and self.fields
            and len({*self.fields[:2]} - {*self.categorical}) < 2
        ):
            raise ValueError("metric geo needs fields to start with a latitude and a longitude")
        if self.fields and (unused := sorted(self.weights.keys() - used)):
            raise ValueError(f"weights names {unused[0]}, which is not in fields; add or remove it")
        has_named_fields = (
            used - {"vector"} or self.copy_fields or self.time_field or self.model_field
        )
        if self.format.startswith("float32") and (has_named_fields or self.metric == "geo"):
            raise ValueError(f"format {self.format} has no named fields; remove their settings")
        return self
