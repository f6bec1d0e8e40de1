"""The details of the selected cluster."""

from collections.abc import Iterator
from typing import Any

from shoal.history.messages import Cluster
from shoal.queries.quantities import (
    format_coordinate,
    format_distance,
    format_number,
    get_position_fields,
)
from shoal.web.feed import FeedEntry, build_feed

_MAX_FIELD_ROWS = 60

type FieldRow = tuple[str, str, str]  # the name, center and spread, as displayed


def build_details(
    cluster_id: int, clusters: dict[int, Cluster], entries: list[FeedEntry]
) -> dict[str, Any]:
    feed = build_feed([e for e in entries if not e.is_routine and cluster_id in e.involved_ids])
    details: dict[str, Any] = {"id": cluster_id, "events": feed, "cluster": None}
    if (cluster := clusters.get(cluster_id)) is None:
        return details
    fields = sorted(_list_field_rows(cluster), key=lambda row: row[0] not in cluster["distinctive"])
    description = {key: value for key, value in cluster.items() if key not in ("centre", "spread")}
    description["fields"] = fields[:_MAX_FIELD_ROWS]
    description["radius"] = format_distance(cluster["radius"], cluster)
    return details | {"cluster": description}


def _list_field_rows(cluster: Cluster) -> Iterator[FieldRow]:
    """A long vector gets rows for its distinctive columns only."""
    position_fields = get_position_fields(cluster)
    for name, center in cluster["centre"].items():
        spread: Any = cluster["spread"].get(name)
        if name in position_fields:
            yield name, format_coordinate(center, cluster), ""
        elif not isinstance(center, list):
            yield _format_field_row(name, center, spread)
        else:
            for index, values in enumerate(zip(center, spread, strict=True)):
                column_name = f"{name}[{index}]"
                if len(center) <= _MAX_FIELD_ROWS or column_name in cluster["distinctive"]:
                    yield _format_field_row(column_name, *values)


def _format_field_row(name: str, center: object, spread: float | None) -> FieldRow:
    if not isinstance(center, float) or spread is None:
        return name, "" if center is None else str(center), ""
    return name, format_number(center, spread), f"± {format_number(spread)}"
