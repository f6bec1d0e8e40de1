"""Settings that give fields a special meaning."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from shoal.settings.base import SettingClass
from shoal.settings.records import RecordSettings

KEY = "key"  # as `entity_field` or `model_by`: the record's Kafka key


def _split_numbers(value: object) -> object:
    if isinstance(value, str):
        return [] if value == "none" else value.split(",")
    return [value] if isinstance(value, int | float) else value


class FieldSettings(RecordSettings):
    entity_field: str | None = None
    """`key`, or a field that names a vehicle, device or user. The window then holds the latest
    point of each entity, and sizes count entities. A tombstone or `max_age` removes one."""
    explode: str | None = None
    """The path of an array whose items are the records. Each item gets its own outcome."""
    missing_values: Annotated[tuple[float, ...] | None, BeforeValidator(_split_numbers)] = None
    """Numbers that mean "no reading", or `none`. Unset, a repeated extreme such as -999 or 65535
    is detected and logged."""
    periodic: dict[str, Annotated[float, Field(ge=1e-9, le=1e15)]] = Field(default_factory=dict)
    """The period of each field that wraps around, as in `periodic.heading: 360`."""
    text_field: Annotated[str | None, SettingClass.OPERATIONAL] = None
    """The field with each record's text, from which clusters get `keywords`. It is not clustered
    on."""
    members: Annotated[bool, SettingClass.OPERATIONAL] = False
    """Publish each record's current cluster to the compacted topic `NAME.members`."""

    @property
    def entity_path(self) -> str | None:
        return None if self.entity_field == KEY else self.entity_field

    @property
    def required_names(self) -> list[str]:
        """The fields that the settings name and that every record should have."""
        names = [self.time_field, self.model_field, self.entity_path]
        return [*self.fields, *self.categorical, *filter(None, names)]

    @model_validator(mode="after")
    def _check_field_roles(self) -> Self:
        for name in self.periodic:
            if name in (*self.ignore, *self.categorical) or name not in (self.fields or [name]):
                raise ValueError(f"periodic names {name}, which is not a number to cluster on")
        if self.text_field in (*self.fields, *self.categorical, *self.base64_fields):
            raise ValueError(f"text_field {self.text_field} cannot also be clustered on")
        if self.periodic and self.metric == "cosine":
            raise ValueError("periodic cannot be used with metric cosine")
        if self.metric == "geo" and self.periodic.keys() & self.fields[:2]:
            raise ValueError("metric geo already wraps the longitude; remove it from periodic")
        if self.format.startswith("float32") and (
            self.entity_path or self.explode or self.periodic or self.text_field
        ):
            raise ValueError(f"format {self.format} has no named fields; remove their settings")
        return self
