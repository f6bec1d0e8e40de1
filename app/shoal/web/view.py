"""Builds the response of `/api/view`: all that the page shows of one model at one time."""

from typing import Any, NamedTuple

from shoal.queries.snapshot import Snapshot
from shoal.queries.table import ClusterTable, apply_events
from shoal.web.chart import build_lattice_chart, build_projected_chart, is_crowded
from shoal.web.cluster_layout import LatticePositions
from shoal.web.cluster_list import build_cluster_rows, select_featured_ids
from shoal.web.details import build_details
from shoal.web.feed import FeedEntry, build_feed
from shoal.web.timeline import Column, IdLinks, build_timeline


class Selection(NamedTuple):
    """What the user has selected on the page."""

    seq: int | None  # selects the nearest snapshot; None selects the live clusters
    cluster_id: int | None
    force_projection: bool  # use the projected map even if it is crowded


def build_view(
    table: ClusterTable,
    model: str,
    entries: list[FeedEntry],
    selection: Selection,
    positions: LatticePositions,
) -> dict[str, Any]:
    """Build the view of `model`, which has a snapshot. `entries` are its events, newest first."""
    seq, selected_id = selection.seq, selection.cluster_id
    snapshots = table.snapshot_store.get_snapshots(model)
    snapshot = snapshots[-1] if seq is None else min(snapshots, key=lambda s: abs(s.seq - seq))
    shown_index = snapshots.index(snapshot)
    clusters = table.clusters(model) if seq is None else apply_events(snapshot, [])
    past_entries = entries if seq is None else [e for e in entries if e.number < snapshot.number]
    rows = build_cluster_rows(clusters, snapshots[: shown_index + 1], past_entries)
    columns = [Column(s.state["ids"].tolist(), s.state["sizes"].tolist()) for s in snapshots]
    links = _collect_links(entries, "split"), _collect_links(entries, "merged")
    selected_ids = [] if selected_id is None else [selected_id]
    return {
        "snapshots": [s.get_position() for s in snapshots],
        "shown": shown_index,
        "expired_seq": None if seq == snapshot.seq else seq,
        "time": table.get_time(model) if seq is None else snapshot.time,
        "clusters": rows,
        "map": _build_map(snapshot, {row["id"]: row["size"] for row in rows}, selection, positions),
        "timeline": build_timeline(columns, *links, selected_ids + select_featured_ids(rows)),
        "events": build_feed(past_entries),
        "details": None if selected_id is None else build_details(selected_id, clusters, entries),
    }


def _build_map(
    snapshot: Snapshot,
    size_by_id: dict[int, int],
    selection: Selection,
    positions: LatticePositions,
) -> dict[str, Any]:
    # A cluster has no mean until a snapshot has counted some of its records.
    totals = snapshot.totals
    located = {cluster_id: size for cluster_id, size in size_by_id.items() if cluster_id in totals}
    crowded = is_crowded(snapshot, list(located))
    if crowded and not selection.force_projection:
        return build_lattice_chart(snapshot, located, positions) | {"crowded": True}
    return build_projected_chart(snapshot, list(size_by_id)) | {"crowded": crowded}


def _collect_links(entries: list[FeedEntry], event_type: str) -> IdLinks:
    """Map each id that a split created to its parent, or that a merge ended to its successor."""
    return {
        involved_id: entry.cluster_id
        for entry in entries
        if entry.event_type == event_type
        for involved_id in entry.involved_ids
        if involved_id != entry.cluster_id
    }
