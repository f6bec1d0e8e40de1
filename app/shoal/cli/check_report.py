"""Formats the result of a dry run: fields, scaling, time range and rejections."""

from collections.abc import Iterator

import numpy as np

from shoal.features.layout import Field, Layout
from shoal.features.scaling import fit_scaling
from shoal.kafka.admin_plan import Finding
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.pipeline.dry_run import DryRunResult
from shoal.queries.formatting import format_time
from shoal.queries.quantities import format_number
from shoal.settings.load import Settings
from shoal.timestamps import NO_TIME

_MAX_LISTED_FIELDS = 60
_MAX_LISTED_REASONS = 8


def describe_sample(settings: Settings, result: DryRunResult) -> Iterator[str]:
    if result.layout is None or not len(result.points):
        return
    dims = result.layout.dims
    yield f"Fields: {dims} dimension{'s' * (dims > 1)}, {settings.metric} distance"
    rows = list(_describe_fields(result.layout, result.points, settings.scale))
    width = max(len(name) for name, _ in rows[:_MAX_LISTED_FIELDS])
    yield from (f"  {name:<{width}}  {text}" for name, text in rows[:_MAX_LISTED_FIELDS])
    if len(rows) > _MAX_LISTED_FIELDS:
        yield f"  and {len(rows) - _MAX_LISTED_FIELDS} more"
    for notice in result.notices:
        if "left_out" in notice.fields:
            yield f"Left out: {notice.fields['left_out'].replace('),', '), ')}"
    origin = f"field {settings.time_field}" if settings.time_field else "Kafka's timestamps"
    yield f"Time: {origin}, {_describe_time_range(result.times)}"
    yield f"Rejected: {result.rejection_counts.total():,}"
    for notice in result.notices:
        if not notice.is_warning and not notice.fields:
            yield f"hint: {notice.message}"


def is_mostly_rejected(result: DryRunResult) -> bool:
    return result.layout is None or result.rejection_counts.total() > len(result.times)


def check_sample(result: DryRunResult) -> Iterator[Finding]:
    yield from (
        Finding(notice.message, is_fatal=False) for notice in result.notices if notice.is_warning
    )
    for reason, count in result.rejection_counts.most_common(_MAX_LISTED_REASONS):
        yield Finding(f"{count:,} would be rejected: {reason}", is_fatal=False)
    if is_mostly_rejected(result):
        yield Finding("most of the sample cannot be used; set `format`, `fields` or `missing`")


def _describe_fields(layout: Layout, points: FloatArray, mode: str) -> Iterator[tuple[str, str]]:
    scaling = fit_scaling(points, layout, mode, previous=None, is_stable=False)
    has_log_tail = np.abs(scaling.transform(points)).max(axis=0) > scaling.knee
    low, high = np.quantile(points, (0.01, 0.99), axis=0).tolist()
    column = 0
    for field in layout.fields:
        if field.role == "number":
            scale = _describe_scaling(float(scaling.gain[column]), bool(has_log_tail[column]))
            scale = "on a logarithmic scale" if scaling.log_offset[column] else scale
            text = f"mostly {format_number(low[column])} to {format_number(high[column])}; {scale}"
        else:
            text = _describe_multicolumn_field(field)
        yield ", ".join(field.source_names), text
        column += field.width


def _describe_scaling(gain: float, has_log_tail: bool) -> str:
    text = "in its own units" if gain == 1 else f"divided by {format_number(1 / gain)}"
    return f"{text}, with a logarithmic tail" if has_log_tail else text


def _describe_multicolumn_field(field: Field) -> str:
    if field.role == "category":
        values = ", ".join(str(value) for value in field.categories[:5])
        return f"a category: {values}{', ...' * (len(field.categories) > 5)}"
    if field.role == "periodic":
        return f"periodic, with period {format_number(field.period)}"
    return f"a vector of {field.width}" if field.role == "vector" else "a position, in meters"


def _describe_time_range(times: IntArray) -> str:
    valid_times = times[times != NO_TIME]
    if not len(valid_times):
        return "absent, so the window is bounded by record count only"
    return f"from {format_time(int(valid_times.min()))} to {format_time(int(valid_times.max()))}"
