"""Converts a validation error to one line. It never quotes values, which may be secrets."""

from difflib import get_close_matches

from pydantic import BaseModel, ValidationError

from shoal.errors import SettingsError


def get_setting_names(section: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in section.model_fields.items()]


def translate_validation_error(
    error: ValidationError, section: type[BaseModel], prefix: str = ""
) -> SettingsError:
    details = error.errors()[0]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, SettingsError):
        return cause
    name = ".".join(str(part) for part in details["loc"] if part != "engine_options")
    if details["type"] == "extra_forbidden":
        matches = get_close_matches(name, get_setting_names(section), n=1)
        remedy = f"did you mean {prefix}{matches[0]}?" if matches else "see docs/settings.md"
        return SettingsError(f"there is no setting {prefix}{name}; {remedy}")
    reason = str(cause) if cause else details["msg"][0].lower() + details["msg"][1:]
    return SettingsError(f"setting {prefix}{name}: {reason}" if name else reason)
