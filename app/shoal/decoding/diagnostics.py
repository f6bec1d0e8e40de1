"""Notices about the selected fields, with suggested settings."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice

from shoal.decoding import field_heuristics as heuristics
from shoal.decoding.field_selection import (
    TIME_REASON,
    FieldSelection,
    collect_numbers,
    find_record_array,
)
from shoal.decoding.records import Notice
from shoal.decoding.values import FlatRecord, format_field_name
from shoal.errors import InputError
from shoal.features.layout import Layout
from shoal.settings.fields import FieldSettings
from shoal.text import format_option, parse_number
from shoal.timestamps import format_iso_time, infer_epoch_unit, parse_field_time

_MAX_LISTED_NAMES = 60
_MAX_COMPARED_NAMES = 200
EMBEDDING_CHANGE = "embedding_change"  # the key in `Notice.fields` that holds the kind of change


def diagnose_selection(
    settings: FieldSettings, selection: FieldSelection, records: list[FlatRecord]
) -> list[Notice]:
    selected_names = [name for field in selection.layout.fields for name in field.source_names]
    log_fields = {
        "fields": _format_names(selected_names),
        "dimensions": selection.layout.dims,
        "metric": settings.metric,
    }
    if selection.excluded_fields:
        log_fields["left_out"] = _format_reasons(selection.excluded_fields)
    numeric_columns = {
        field.name: values
        for field in selection.layout.fields
        if field.role == "number" and (values := collect_numbers(field.name, records))
    }
    return [
        Notice("chose the fields to cluster on", log_fields),
        *_check_coordinates(settings, numeric_columns),
        *_check_codes(settings, numeric_columns),
        *_check_record_array(settings, records[-1]),
        *_check_unknown_names(settings, selected_names, records),
        *_check_unused_text(settings, selected_names, records),
        *_check_time_field(settings, selection, records),
    ]


def describe_revision(previous: Layout, selection: FieldSelection) -> list[Notice]:
    fields, notices = selection.layout.fields, []
    previous_sentinels = {field.name: field.sentinels for field in previous.fields}
    log_fields = {
        "added": _format_names(f.name for f in fields if f.name not in previous_sentinels),
        "left_out": _format_reasons(selection.excluded_fields),
    }
    if log_fields := {key: text for key, text in log_fields.items() if text}:
        log_fields["fields"] = _format_names(name for f in fields for name in f.source_names)
        notices.append(Notice("changed the fields to cluster on", log_fields))
    for field in fields:
        name, known = format_field_name(field.name), previous_sentinels.get(field.name, ())
        for value in sorted({*field.sentinels} ^ {*known}):
            message = (
                f"field {name} has readings near {value:.12g}, which no longer counts as missing"
                if value in known
                else f"field {name} repeats the extreme value {value:.12g}, which now counts as"
                " missing; if it is a reading, use --set missing_values=none"
            )
            notices.append(Notice(message, {}, is_warning=value not in known))
    return notices


def describe_dropped_records(reason_and_count: tuple[str, int]) -> Notice:
    return Notice(
        "some of the first records were told `warming` but do not fit the chosen fields, and are"
        " left out of the model",
        {"dropped": reason_and_count[1], "reason": reason_and_count[0]},
        is_warning=True,
    )


def describe_embedding_change(kind: str, observation: str) -> Notice:
    return Notice(
        f"{observation}, so the producer's embedding model may have changed; send each model's"
        " vectors to its own topic or model_by value, or start afresh with shoal reset",
        {EMBEDDING_CHANGE: kind},
        is_warning=True,
    )


def suggest_entity_field(name: str) -> Notice:
    return Notice(
        f"records with the same {format_field_name(name)} nearly repeat one point, so each value"
        " can become a cluster; to keep only its latest point, use"
        f" {_format_setting('entity_field', [name])}",
        {},
        is_warning=True,
    )


def suggest_missing_zero(names: list[str]) -> Notice:
    return Notice(
        f"fields that many records lack are not clustered on: {_format_names(names)}; if the"
        " producer omits zeros, use --set missing=zero",
        {},
    )


def suggest_field_name(name: str, present_names: Iterable[str]) -> str:
    """Return `; did you mean ...?` if one of `present_names` is similar to `name`, or else ``."""
    name_by_spelling: dict[str, str] = {}
    for present_name in islice(present_names, _MAX_COMPARED_NAMES):
        spelling = present_name[-100:].strip().lower()
        name_by_spelling |= {spelling.rpartition(".")[2]: present_name, spelling: present_name}
    matches = get_close_matches(name.strip().lower(), name_by_spelling, n=1, cutoff=0.7)
    if not matches or name_by_spelling[matches[0]] == name:
        return ""
    return f"; did you mean {format_field_name(name_by_spelling[matches[0]])}?"


def _format_setting(setting: str, names: Iterable[str]) -> str:
    """Return an option that can be pasted into a shell, if the command line can express it."""
    names = list(names)
    if any("," in name or not name.isprintable() or name != name.strip() for name in names):
        return f"the setting {setting} in a YAML file"
    return format_option("set", f"{setting}={','.join(names)}")


def _format_reasons(excluded_fields: dict[str, str]) -> str:
    return _format_names(f"{name} ({reason})" for name, reason in excluded_fields.items())


def _format_names(names: Iterable[str]) -> str:
    names = list(names)
    suffix = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ",".join(map(format_field_name, names[:_MAX_LISTED_NAMES])) + suffix


def _check_coordinates(
    settings: FieldSettings, numeric_columns: dict[str, list[float]]
) -> Iterator[Notice]:
    in_range = (
        name
        for name, values in numeric_columns.items()
        if abs(sorted(values)[len(values) // 2]) <= 360
    )
    if settings.metric != "geo" and (pair := heuristics.find_position_fields(in_range)):
        yield Notice(
            f"{_format_names(pair)} look like coordinates but are clustered as plain numbers; for"
            " distances on the globe use --set metric=geo"
            f" {format_option('fields', ','.join(pair))}",
            {},
            is_warning=True,
        )


def _check_codes(
    settings: FieldSettings, numeric_columns: dict[str, list[float]]
) -> Iterator[Notice]:
    if code_fields := [
        name for name, values in numeric_columns.items() if heuristics.is_code_field(name, values)
    ]:
        yield Notice(
            "fields that look like codes are clustered as magnitudes:"
            f" {_format_names(code_fields)}; leave them out, or use"
            f" {_format_setting('categorical', [*settings.categorical, *code_fields])}",
            {},
            is_warning=True,
        )


def _check_record_array(settings: FieldSettings, record: FlatRecord) -> Iterator[Notice]:
    if not (settings.explode or settings.fields) and (name := find_record_array(record)):
        yield Notice(
            f"the array {format_field_name(name)} is not clustered on; if its items are the"
            f" records, use {_format_setting('explode', [name])}",
            {},
        )


def _check_unknown_names(
    settings: FieldSettings, selected_names: list[str], records: list[FlatRecord]
) -> Iterator[Notice]:
    """Warn about field names in `settings` that no record has; a typo would otherwise be
    ignored."""
    present_names = dict.fromkeys(name for record in records for name in record)
    unknown_names = {
        "ignore": [name for name in settings.ignore if name not in present_names],
        "copy_fields": [name for name in settings.copy_fields if name not in present_names],
        "base64_fields": [name for name in settings.base64_fields if name not in present_names],
        "text_field": [
            name for name in [settings.text_field] if name and name not in present_names
        ],
        "id_field": [
            name for name in [settings.id_field or "id"] if name not in {"id", *present_names}
        ],
        "fields": [
            name
            for name in settings.fields
            if name not in present_names and not collect_numbers(name, records)
        ],
        "weights": [name for name in settings.weights if name not in selected_names],
        "periodic": [name for name in settings.periodic if name not in selected_names],
    }
    for setting, names in unknown_names.items():
        if names:
            message = f"{setting} names {_format_names(names)}, not found in the first records"
            remedy = suggest_field_name(names[0], present_names) or "; check the spelling"
            yield Notice(message + remedy, {}, is_warning=True)


def _check_unused_text(
    settings: FieldSettings, selected_names: list[str], records: list[FlatRecord]
) -> Iterator[Notice]:
    if settings.fields or settings.categorical or len(records) < 8:
        return
    handled_names = {*selected_names, *settings.ignore, *settings.copy_fields, settings.model_field}
    handled_names |= {settings.entity_path, settings.text_field}
    names = []
    for name in records[-1]:
        values = [record.get(name) for record in records]
        is_text = all(
            isinstance(value, str | bool) and parse_number(value) is None for value in values
        )
        is_unhandled = not (
            heuristics.is_label_field(name, [])
            or heuristics.has_time_name(name)
            or name in handled_names
        )
        if is_text and is_unhandled and len(set(values)) <= len(values) // 2:
            names.append(name)
        elif is_text and is_unhandled and all(map(_is_short_base64, values)):
            yield Notice(
                f"field {format_field_name(name)} is not clustered on; if it is a decimal in"
                " base64, have the producer send it as a number or as digits",
                {},
            )
    if names:
        option = _format_setting("categorical", names)
        yield Notice(f"text is not clustered on; to use it, {option}", {})


def _is_short_base64(value: object) -> bool:
    text = str(value)
    return len(text) % 4 == 0 and bool(re.fullmatch(r"[A-Za-z0-9+/]{2,11}={0,2}", text))


def _check_time_field(
    settings: FieldSettings, selection: FieldSelection, records: list[FlatRecord]
) -> Iterator[Notice]:
    record = records[-1]
    if settings.time_field:
        value, interpretation = record.get(settings.time_field), settings.time_format
        if interpretation == "auto":
            number = parse_number(value)
            interpretation = (
                "a date, UTC unless it says" if number is None else infer_epoch_unit(number)
            )
        with suppress(InputError):
            example = format_iso_time(parse_field_time(value, settings.time_format))
            log_fields = {
                "field": format_field_name(settings.time_field),
                "read_as": interpretation,
                "example": example,
            }
            yield Notice("time comes from a field", log_fields)
        return
    for name, value in record.items():
        is_text = isinstance(value, str) and parse_number(value) is None and value[-1:] != ""
        is_date_text = is_text and heuristics.has_time_name(name) and any(map(str.isdigit, value))
        if is_date_text or selection.excluded_fields.get(name) == TIME_REASON:
            option = _format_setting("time_field", [name])
            yield Notice(f"to use the records' own time, {option}", {})
            return
