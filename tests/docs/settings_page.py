"""Writes docs/settings.md from the code. `make docs` runs it."""

from collections import defaultdict
from pathlib import Path

from pydantic_core import to_jsonable_python

from shoal.settings.connection import RESERVED_PROPERTIES, ConnectionSettings
from shoal.settings.engines import ENGINE_OPTIONS
from shoal.settings.fields import FieldSettings
from shoal.settings.history import HistorySettings
from shoal.settings.model import ModelSettings
from shoal.settings.worker import WorkerSettings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
SECTIONS = {
    "Connection and monitoring": ConnectionSettings,
    "Worker": WorkerSettings,
    "Records": FieldSettings,
    "Model": ModelSettings,
    "Snapshots": HistorySettings,
}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_INTRODUCTION = """\
# Settings

<!-- Written from the code by `make docs`. -->

Only `input` is required. A later source overrides an earlier one:

| Source | Plain | Nested |
|---|---|---|
| The YAML file of `--config` | `window: 4096` | `sknn: {k: 12}` |
| Variables | `SHOAL_WINDOW=4096` | `SHOAL_SKNN__K=12` |
| `--set` | `--set window=4096` | `--set sknn.k=12` |
| Flags such as `--input` | `--input flows` | |

Lists are separated by commas, and an empty value unsets. A duration is a number and a unit:
`80ms`, `30s`, `15m`, `2h`, `14d` or `1w`. The settings of records, the model, snapshots and engines
determine the output, so a deployment changes them only through `shoal reset`.
"""
_KAFKA_SECTION = """\
## The `kafka` section

It takes any librdkafka property, such as `linger.ms` or [those of TLS and SASL](deployment.md),
except these:

| Refused | Because |
|---|---|"""


def _escape_cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def _format_default(field):
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    if value in (None, [], {}):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _format_range(field):
    limits = [
        (sign, getattr(rule, name))
        for name, sign in _BOUNDS.items()
        for rule in field.metadata
        if hasattr(rule, name)
    ]
    return ", ".join(f"{sign} {limit:,.10g}" for sign, limit in limits)


def _format_table(title, section, prefix=""):
    rows = [
        f"| `{prefix}{field.alias or name}` | {_format_default(field)} | {_format_range(field)} "
        f"| {_escape_cell(field.description or '')} |"
        for name, field in section.model_fields.items()
        if name != "engine_options"
    ]
    header = [f"## {title}", "", "| Setting | Default | Range | Meaning |", "|---|---|---|---|"]
    return [*header, *rows, ""] if rows else []


def render_page():
    lines = [_INTRODUCTION]
    for title, section in SECTIONS.items():
        lines += _format_table(title, section)
    for engine, section in ENGINE_OPTIONS.items():
        lines += _format_table(f"Engine `{engine}`", section, f"{engine}.")
    keys_by_reason = defaultdict(list)
    for key, (allowed_values, reason) in RESERVED_PROPERTIES.items():
        keys_by_reason[reason].append(
            f"`{key}`" + (f" (unless `{allowed_values[0]}`)" if allowed_values else "")
        )
    rows = (
        f"| {', '.join(keys)} | {reason[0].upper()}{reason[1:]} |"
        for reason, keys in keys_by_reason.items()
    )
    return "\n".join([*lines, _KAFKA_SECTION, *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
