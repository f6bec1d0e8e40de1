"""The base class and the field types of all settings."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_UNIT_MS = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


class SettingClass(Enum):
    """What a change to a setting requires. Declare it as `Annotated[int, SettingClass.MODEL]`."""

    OPERATIONAL = "operational"  # applies to existing models at the next start
    MODEL = "model"  # the stored points stay valid, but must be clustered again
    SPACE = "space"  # the stored points are invalid; the class of a setting that declares none


class Section(BaseModel):
    """A group of settings. Each attribute's docstring is its entry in docs/settings.md."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @classmethod
    def get_setting_class(cls, name: str) -> SettingClass:
        metadata = cls.model_fields[name].metadata if name in cls.model_fields else ()
        declared = (item for item in metadata if isinstance(item, SettingClass))
        return next(declared, SettingClass.SPACE)

    @classmethod
    def select_values(
        cls, values: Mapping[str, Any], setting_class: SettingClass
    ) -> dict[str, Any]:
        """Return the items of `values` that are settings of `setting_class`."""
        return {
            name: value
            for name, value in values.items()
            if cls.get_setting_class(name) is setting_class
        }


def parse_duration_ms(text: str) -> int:
    """Return the milliseconds in a duration such as `90s`, `15m` or `1.5h`."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,9})?) ?(ms|[smhdw])", str(text).strip())
    if not match:
        raise ValueError("give a number and a unit (ms, s, m, h, d or w), such as 15m")
    return round(float(match[1]) * _UNIT_MS[match[2]])


def _validate_duration(text: object) -> object:
    if parse_duration_ms(str(text)) <= 0:
        raise ValueError("give a duration above zero")
    return text


def _split_names(value: object) -> object:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


Duration = Annotated[str, BeforeValidator(_validate_duration)]  # read with `parse_duration_ms`
NameList = Annotated[tuple[str, ...], BeforeValidator(_split_names), Field(default=())]
