"""Formats query results as lines of text."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from shoal.history.messages import ROUTINE_EVENT_TYPES
from shoal.queries.formatting import (
    describe_novelty,
    describe_surge,
    format_age,
    format_center,
    format_duration,
    format_event,
    format_ids,
    format_time,
    summarize_cluster,
)
from shoal.queries.history import QueryResult
from shoal.queries.quantities import format_distance, format_number
from shoal.text import escape_control_characters

_CHANGE_TYPES = ("born", "died", "split", "merged", "surged", "grew", "shrank", "moved")
_MAX_CHANGES_PER_TYPE = 20  # the JSON output is not limited


def format_listing(result: QueryResult) -> Iterator[str]:
    snapshots = result["snapshots"]
    subject = f"{len(snapshots)} snapshots, the newest data"
    yield _format_heading(result | {"snapshots": snapshots[-1:]}, subject)
    rows = [
        [format_time(s["time"]), f"{s['seq']:,}", f"{s['number']:,}", str(s["clusters"]), ""]
        for s in snapshots
    ]
    yield from _format_table(["time", "records", "events", "clusters", ""], rows)


def format_clusters(result: QueryResult) -> Iterator[str]:
    yield _format_heading(result, _format_cluster_count(result))
    yield from _format_cluster_table(result)


def format_horizon(result: QueryResult) -> Iterator[str]:
    yield _format_heading(result, f"{result['records']:,} records")
    rows = [
        [*_format_size_cells(row), "live" if row["live"] else "ended", summarize_cluster(row)]
        for row in _sort_clusters_by_size(result)
    ]
    if result["noise"]:
        rows.append([*_format_size_cells(result["noise"] | {"id": "none"}), "", ""])
    yield from _format_table(["cluster", "records", "share", "radius", "state", "centre"], rows)
    if result["missing"]:
        yield f"{result['missing']:,} records are unaccounted for: the model restarted meanwhile."


def format_macro_clusters(result: QueryResult) -> Iterator[str]:
    subject = f"{_format_cluster_count(result)} by {result['macro']} (approximate)"
    yield _format_heading(result, subject)
    rows = [
        [*_format_size_cells(cluster), format_ids(cluster["covers"]), summarize_cluster(cluster)]
        for cluster in result["clusters"]
    ]
    yield from _format_table(["group", "weight", "share", "radius", "covers", "centre"], rows)


def format_changes(result: QueryResult) -> Iterator[str]:
    yield _format_heading(result, "changes")
    changes_by_type = {name: result[name] for name in _CHANGE_TYPES if result[name]}
    for change_type, changes in changes_by_type.items():
        if (omitted_count := len(changes) - _MAX_CHANGES_PER_TYPE) > 0:
            yield f"{change_type:<7} {omitted_count:,} more; --json has them all"
        for change in changes[-_MAX_CHANGES_PER_TYPE:]:
            yield f"{change_type:<7} {_describe_change(change_type, change, result)}"
    if result["snapshots"]:
        prefix = "" if changes_by_type else "Nothing changed. "
        yield f"{prefix}At the end: {_format_cluster_count(result)}."
        yield from _format_cluster_table(result)


def format_lineage(result: QueryResult) -> Iterator[str]:
    for is_routine, events in groupby(result["events"], lambda e: e["type"] in ROUTINE_EVENT_TYPES):
        lines = [format_event(event) for event in events]
        if is_routine and len(lines) > 5:
            lines[2:-2] = [f"{'':<20}  ... {len(lines) - 4:,} more moves and changes of size"]
        yield from lines
    age = ""
    if result["time"] is not None:
        age = f" (as of {format_time(result['time'])}, {format_age(result['age_ms'], 'ago')})"
    yield f"Cluster {result['cluster']} {_describe_status(result)}{age}."
    yield from _format_cluster_table(result)


def _describe_status(lineage: QueryResult) -> str:
    cluster_id, successor_ids = lineage["cluster"], [row["id"] for row in lineage["clusters"]]
    other_ids = format_ids(successor for successor in successor_ids if successor != cluster_id)
    if cluster_id in successor_ids:
        return "is alive" + (f", and has split off {other_ids}" if len(successor_ids) > 1 else "")
    if not successor_ids:
        return "is dead, and no cluster carries it on"
    if any(e["type"] == "died" and e["cluster"] == cluster_id for e in lineage["events"]):
        return f"is dead; what split off from it lives on in {other_ids}"
    return f"lives on in {other_ids}"


def _format_heading(result: QueryResult, subject: str) -> str:
    model = f"Model {escape_control_characters(result['model'])}"
    if not result["snapshots"]:
        return f"{model} has no snapshot that early. The first comes with its 16th record."
    positions = [
        f"the snapshot of {format_time(position['time'])} (record {position['seq']:,})"
        if position["seq"]
        else "the beginning"
        for position in result["snapshots"]
    ]
    suffix = " and later events" * (result["time"] != result["snapshots"][-1]["time"])
    age = "" if result["time"] is None else f"; {format_age(result['age_ms'], 'old')}"
    return f"{model}: {subject} from {' to '.join(positions)}{suffix}{age}."


def _format_cluster_count(result: QueryResult) -> str:
    return f"{len(result['clusters'])} cluster{'s' * (len(result['clusters']) != 1)}"


def _describe_change(change_type: str, change: dict[str, Any], result: QueryResult) -> str:
    subject = f"cluster {change['cluster']}"
    if change_type in ("grew", "shrank"):
        return f"{subject} from {change['from']:,} to {change['to']:,} records"
    if change_type == "moved":
        cluster = next(row for row in result["clusters"] if row["id"] == change["cluster"])
        start, end = (format_center(cluster | {"centre": change[key]}) for key in ("from", "to"))
        return f"{subject} from {start} to {end}" if start else subject
    detail = f" into {format_ids(change['into'])}" if change_type == "split" else ""
    detail += f" from {format_ids(change['from'])}" if change_type == "merged" else ""
    detail += f" {describe_surge(change)}" if change_type == "surged" else ""
    detail += describe_novelty(change.get("novel", []), change_type)
    return f"{subject}{detail} at {format_time(change['time'])}"


def _format_cluster_table(result: QueryResult) -> Iterator[str]:
    has_growth = any(cluster.get("growth") is not None for cluster in result["clusters"])
    rows = []
    for cluster in _sort_clusters_by_size(result):
        rate = "" if cluster["rate"] is None else format_number(cluster["rate"])
        growth = "" if cluster.get("growth") is None else f"{cluster['growth']:.1f}x"
        has_age = None not in (cluster["born_time"], result["time"])
        age = format_duration(result["time"] - cluster["born_time"]) if has_age else ""
        cells = [*_format_size_cells(cluster), rate, *[growth] * has_growth, age]
        rows.append([*cells, summarize_cluster(cluster)])
    header = ["cluster", "size", "share", "radius", "per s", *["growth"] * has_growth, "age"]
    return _format_table([*header, "centre"], rows)


def _sort_clusters_by_size(result: QueryResult) -> list[dict[str, Any]]:
    return sorted(result["clusters"], key=lambda cluster: -cluster["size"])


def _format_size_cells(cluster: dict[str, Any]) -> list[str]:
    """Return the id, size, share and radius cells, with which every cluster row starts."""
    radius = format_distance(cluster["radius"], cluster)
    return [str(cluster["id"]), f"{cluster['size']:,}", f"{cluster['share']:.1%}", radius]


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Right-align every column except the last, which is text of any length."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, *rows] if rows else []:
        cells = [cell.rjust(width) for cell, width in zip(row[:-1], widths, strict=False)]
        yield "  ".join([*cells, row[-1]]).rstrip()
