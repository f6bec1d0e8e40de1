"""Settings of one clustering."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator, model_validator

from shoal.settings.base import Duration, Section, SettingClass, parse_duration_ms
from shoal.settings.engines import ENGINE_OPTIONS
from shoal.settings.validation import translate_validation_error


class ModelSettings(Section):
    engine: Annotated[str, SettingClass.MODEL] = "auto"
    """The clustering method. An engine's own settings are nested under its name, as in `sknn.k`."""
    window: Annotated[int, SettingClass.MODEL] = Field(8192, ge=32, le=1_000_000)
    """How many recent records the clusters are drawn from."""
    max_age: Annotated[Duration | None, SettingClass.MODEL] = None
    """Make the window cover this period of stream time instead, by sampling if it must."""
    min_cluster_size: Annotated[int | None, SettingClass.MODEL] = Field(None, ge=1)
    """The smallest cluster worth reporting, in records of the window. Unset, the engine decides."""
    detail: Annotated[float, SettingClass.MODEL] = Field(0, ge=-3, le=3)
    """Above 0 gives finer clusters and below 0 coarser ones, with the default engine."""
    scale: Annotated[Literal["auto", "standard", "none"], SettingClass.MODEL] = "auto"
    """`auto` equalizes fields that differ in spread and compresses heavy tails; `standard` divides
    each field by its standard deviation; `none` keeps the records' own units."""
    engine_options: Annotated[dict[str, dict[str, Any]], SettingClass.MODEL] = Field(
        default_factory=dict
    )

    @property
    def max_age_ms(self) -> int | None:
        return parse_duration_ms(self.max_age) if self.max_age else None

    @model_validator(mode="before")
    @classmethod
    def _gather_engine_options(cls, values: dict[str, Any]) -> dict[str, Any]:
        options = {name: values[name] for name in ENGINE_OPTIONS if name in values}
        other_values = {key: value for key, value in values.items() if key not in options}
        return {**other_values, "engine_options": {**values.get("engine_options", {}), **options}}

    @field_validator("engine")
    @classmethod
    def _check_engine(cls, name: str) -> str:
        if name not in ENGINE_OPTIONS:
            raise ValueError(f"choose one of {', '.join(ENGINE_OPTIONS)}")
        return name

    @field_validator("engine_options")
    @classmethod
    def _check_options(cls, by_engine: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        validated = {}
        for name, options in by_engine.items():
            section = ENGINE_OPTIONS[name]
            try:
                validated[name] = section(**options).model_dump(mode="json", exclude_defaults=True)
            except ValidationError as error:
                raise translate_validation_error(error, section, prefix=f"{name}.") from None
        return validated
