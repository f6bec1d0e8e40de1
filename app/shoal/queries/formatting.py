"""Formats events, times and centers as text. Control characters from records are escaped."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from shoal.history.messages import EVENT_TYPES, Event, get_ended_ids, get_new_ids
from shoal.queries.quantities import (
    format_coordinate,
    format_distance,
    format_number,
    get_position_fields,
)
from shoal.queries.table import get_novel_ids
from shoal.text import escape_control_characters

MAX_CLOCK_SKEW_MS = 5000  # a time less far ahead of the clock counts as the present
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DURATION_UNITS = (("years", 31_557_600), ("d", 86_400), ("h", 3600), ("min", 60))
_MAX_FIELDS = 4
_MAX_KEYWORDS = 5
_MAX_TEXT_LENGTH = 70


def format_time(time_ms: int | None) -> str:
    if time_ms is None:
        return "no time"
    try:
        return f"{_EPOCH + timedelta(milliseconds=time_ms):%Y-%m-%d %H:%M:%S}Z"
    except OverflowError:
        return f"{time_ms} ms"


def format_duration(duration_ms: int) -> str:
    """Format `duration_ms` in the largest unit of which it holds at least two."""
    seconds = max(duration_ms, 0) / 1000
    for unit, unit_seconds in _DURATION_UNITS:
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.0f} s"


def format_age(age_ms: int, suffix: str) -> str:
    """Format `age_ms` with `suffix`, such as "ago", unless the time is in the future."""
    if age_ms < -MAX_CLOCK_SKEW_MS:
        return f"{format_duration(-age_ms)} ahead of the clock"
    return f"{format_duration(age_ms)} {suffix}"


def format_ids(cluster_ids: Iterable[int]) -> str:
    *leading, last = [str(cluster_id) for cluster_id in cluster_ids] or ["none"]
    return f"{', '.join(leading)} and {last}" if leading else last


def format_center(cluster: Mapping[str, Any]) -> str:
    """Format at most `_MAX_FIELDS` fields, preferring distinctive ones. Omit long vectors."""
    center, priority_fields = cluster["centre"], cluster.get("distinctive", ())
    names = [
        name
        for name, value in center.items()
        if not isinstance(value, list) or len(value) <= _MAX_FIELDS
    ]
    if len(names) > _MAX_FIELDS:
        names = list(dict.fromkeys([*(name for name in priority_fields if name in names), *names]))
    assignments = [
        f"{escape_control_characters(name)}={_format_field(cluster, name)}"
        for name in names[:_MAX_FIELDS]
    ]
    return " ".join(assignments) + (" ..." if len(names) > _MAX_FIELDS else "")


def summarize_cluster(cluster: Mapping[str, Any]) -> str:
    """Return one line with the cluster's keywords, if any, and a summary of its records."""
    keywords = _truncate_text(", ".join(cluster.get("keywords", [])[:_MAX_KEYWORDS]))
    return f"{keywords and f'[{keywords}]'} {summarize_records(cluster)}".strip()


def summarize_records(cluster: Mapping[str, Any]) -> str:
    """Return one line with the first exemplar's copied text, if any, and the cluster's center."""
    center = format_center(cluster)
    copied_fields: dict[str, Any] = next(iter(cluster.get("notes", ())), {})
    if text := " ".join(value for value in copied_fields.values() if isinstance(value, str)):
        return f'"{_truncate_text(text)}" {center}'.strip()
    exemplars = ", ".join(cluster.get("exemplars", ()))
    return center or (exemplars and f"like {_truncate_text(exemplars)}")


def describe_surge(rates: Mapping[str, Any]) -> str:
    return f"from {rates['baseline_rate']:.1%} to {rates['recent_rate']:.1%} of records"


def describe_novelty(novel_ids: list[int], event_type: str) -> str:
    """Return a suffix for a birth or a split. That of a split names the novel clusters."""
    if not novel_ids:
        return ""
    return " (novel)" if event_type == "born" else f" (novel: {format_ids(novel_ids)})"


def describe_event(event: Event) -> str:
    """Describe `event` in one line, without its time or type."""
    if event["type"] not in EVENT_TYPES:
        return "(an event type of a newer release)"
    novelty = describe_novelty(get_novel_ids(event), event["type"])
    subject = f"cluster {event['cluster']}"
    if event["type"] == "died":
        return f"{subject} ({escape_control_characters(event['reason'])})"
    if event["type"] == "split":
        ids = format_ids([event["cluster"], *get_new_ids(event)])
        return _append_summary(f"{subject} into {ids}{novelty}", event["clusters"][-1])
    if event["type"] == "merged":
        ended_ids = get_ended_ids(event)
        return (
            f"cluster{'s' * (len(ended_ids) > 1)} {format_ids(ended_ids)} into {event['cluster']}"
        )
    cluster = event["clusters"][0]
    if event["type"] == "resized":
        return f"{subject} from {event['previous_size']:,} to {cluster['size']:,} records"
    if event["type"] == "surged":
        return _append_summary(f"{subject} {describe_surge(event)}", cluster)
    if event["type"] == "moved":
        distance = format_distance(event["distance"], cluster)
        return _append_summary(f"{subject} by {distance}", cluster)
    resemblance = "" if event["resembles"] is None else f", resembles {event['resembles']}"
    return _append_summary(f"{subject}{novelty}, {cluster['size']:,} records{resemblance}", cluster)


def format_event(event: Event) -> str:
    model = "" if event["model"] == "default" else f"[{escape_control_characters(event['model'])}] "
    position = f"record {event['seq']:>9,}" if event["time"] is None else format_time(event["time"])
    event_type = escape_control_characters(event["type"])
    return f"{position}  {event_type:<7}  {model}{describe_event(event)}"


def _append_summary(text: str, cluster: Mapping[str, Any]) -> str:
    return f"{text}: {summarize_cluster(cluster)}".rstrip(": ")


def _format_field(cluster: Mapping[str, Any], name: str) -> str:
    value, spread = cluster["centre"][name], cluster.get("spread", {}).get(name)
    if name in get_position_fields(cluster):
        return format_coordinate(value, cluster)
    if isinstance(value, list):
        pairs = zip(value, spread or [None] * len(value), strict=True)
        return f"({', '.join(format_number(*pair) for pair in pairs)})"
    if isinstance(value, dict):
        return f"({format_center({'centre': value})})"
    return _truncate_text(format_number(value, spread))


def _truncate_text(text: str) -> str:
    if len(text) > _MAX_TEXT_LENGTH:
        text = text[: _MAX_TEXT_LENGTH - 3] + "..."
    return escape_control_characters(text)
