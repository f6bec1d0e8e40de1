"""Loads all settings. Precedence rises from the YAML file to `SHOAL_*` variables, then flags."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ValidationError, model_validator

from shoal.errors import SettingsError
from shoal.settings.base import Section, SettingClass
from shoal.settings.connection import ConnectionSettings
from shoal.settings.engines import ENGINE_OPTIONS
from shoal.settings.fields import FieldSettings
from shoal.settings.history import HistorySettings
from shoal.settings.model import ModelSettings
from shoal.settings.validation import get_setting_names, translate_validation_error
from shoal.settings.worker import WorkerSettings

_VARIABLE_PREFIX = "SHOAL_"
_ENGINES_WITHOUT_REMOVAL = ("gcstream", "aclustream", "single-pass")  # they keep summaries


class PipelineSettings(ModelSettings, FieldSettings, HistorySettings):
    """The settings on which output depends."""

    @model_validator(mode="after")
    def _check_entity_engine(self) -> Self:
        if self.entity_field and self.engine in _ENGINES_WITHOUT_REMOVAL:
            raise ValueError(
                f"engine {self.engine} cannot remove a point, which entity_field needs; use another"
            )
        return self


OPERATIONAL_SETTINGS = frozenset(
    PipelineSettings.select_values(PipelineSettings.model_fields, SettingClass.OPERATIONAL)
)


class Settings(PipelineSettings, ConnectionSettings, WorkerSettings):
    def get_pipeline_settings(self) -> PipelineSettings:
        return PipelineSettings(**self.model_dump(include=set(PipelineSettings.model_fields)))


def validate_settings[SectionT: Section](
    section: type[SectionT], values: Mapping[str, Any]
) -> SectionT:
    try:
        return section.model_validate(dict(values))
    except ValidationError as error:
        raise translate_validation_error(error, section) from None


def load_settings(
    config: Path | None = None,
    environment: Mapping[str, str] | None = None,
    assignments: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
) -> Settings:
    """Each of `assignments` is `key=value`. Flags whose value is None are ignored."""
    values: dict[str, Any] = {}
    for key, value in chain(
        _read_file(config).items() if config else (),
        _read_environment(environment or {}),
        map(_parse_assignment, assignments),
    ):
        _set_value(values, str(key), value)
    values |= {key: value for key, value in (flags or {}).items() if value is not None}
    return validate_settings(Settings, values)


def _read_file(path: Path) -> dict[Any, Any]:
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        # The library's message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        location = f" at line {mark.line + 1}" if mark else ""
        raise SettingsError(f"{path} is not valid YAML{location}") from None
    if not isinstance(values, dict):
        raise SettingsError(f"{path} must hold settings as `key: value` lines")
    return values


def _read_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """`SHOAL_SKNN__K` is `sknn.k`, and `SHOAL_KAFKA__SASL_USERNAME` is `kafka.sasl.username`."""
    known_names = [*get_setting_names(Settings), *ENGINE_OPTIONS]
    engine_names = {name.replace("-", "_"): name for name in ENGINE_OPTIONS}
    for variable, value in sorted(environment.items()):
        name, _, subkey = variable.removeprefix(_VARIABLE_PREFIX).lower().partition("__")
        name = engine_names.get(name, name)
        if name in ("kafka", "schema_registry"):
            subkey = subkey.replace("_", ".")
        # A close match is passed on, so that validation reports the typo. Any other variable
        # belongs to another program: Kubernetes sets SHOAL_PORT.
        if variable.startswith(_VARIABLE_PREFIX) and get_close_matches(
            name, known_names, cutoff=0.8
        ):
            yield f"{name}.{subkey}" if subkey else name, value


def _parse_assignment(assignment: str) -> tuple[str, str]:
    key, separator, value = assignment.partition("=")
    if not separator:
        raise SettingsError("--set takes key=value, such as --set window=10000")
    return key.strip(), value


def _set_value(values: dict[str, Any], key: str, value: Any) -> None:
    """Only the first dot in `key` nests, as Kafka properties and field paths contain dots."""
    name, _, subkey = key.partition(".")
    if not subkey:
        values[name] = None if value == "" else value
    elif isinstance(section := values.get(name) or {}, dict):
        values[name] = {**section, subkey: value}
    else:
        raise SettingsError(f"setting {name} has no nested keys, so {key} cannot be set")
