"""The map: a snapshot's recent points, grid cells and cluster centers, on labeled axes."""

from typing import Any

import numpy as np

from shoal.history.grid.cells import Cells
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.queries.positions import compute_aspect_ratio, convert_to_degrees
from shoal.queries.snapshot import Snapshot
from shoal.web.cluster_layout import LatticePositions, assign_positions

_AXIS_MARGIN = 0.05
_MIN_CROWDED_CLUSTERS = 8  # fewer clusters are distinguishable on any pair of axes
_OUTLIER_SPANS = 1.0  # a value this many 2%-98% spans outside that span does not extend the axis


def build_projected_chart(snapshot: Snapshot, live_ids: list[int]) -> dict[str, Any]:
    points, cells = _get_recent_points(snapshot), snapshot.summaries
    centers = _compute_centers(snapshot, points, cells, np.array(live_ids, np.int64))
    coordinates = points.append_cells(cells).append_cells(centers).coordinates
    axis_names, values = _convert_to_display_axes(snapshot, coordinates)
    layer_values = np.split(values, np.cumsum([len(points.ids), len(cells.ids)]))
    layers = zip((points, cells, centers), layer_values, strict=True)
    chart = _encode_chart(axis_names, *(layer._replace(coordinates=v) for layer, v in layers))
    if snapshot.layout.metric == "geo":
        longitude_axis, latitude_axis = chart["axes"][:2]
        longitude_axis["unit"] = latitude_axis["unit"] = "°"
        chart["aspect"] = compute_aspect_ratio(np.array(latitude_axis["range"]))
    return chart


def is_crowded(snapshot: Snapshot, live_ids: list[int]) -> bool:
    """Return whether the first two axes hold under half of the variance of the cluster means."""
    projection = snapshot.projection
    is_geo = snapshot.layout.metric == "geo"
    if projection.is_exact or is_geo or len(live_ids) < _MIN_CROWDED_CLUSTERS:
        return False
    means = snapshot.get_means(np.array(live_ids))
    projected, scaled = projection.project_points(means)[:, :2], projection.scale_points(means)
    return bool(projected.var(axis=0).sum() < scaled.var(axis=0).sum() / 2)


def build_lattice_chart(
    snapshot: Snapshot, size_by_id: dict[int, int], positions: LatticePositions
) -> dict[str, Any]:
    """Draw each cluster as a disc that grows with its size and contains its recent points."""
    projection = snapshot.projection
    ids, sizes = np.array(list(size_by_id)), np.array(list(size_by_id.values()), float)
    sites = assign_positions(ids, projection.scale_points(snapshot.get_means(ids)), positions)
    centers = Cells(np.stack([sites.real, sites.imag], axis=1), sizes, ids)
    points = _get_recent_points(snapshot)
    points = points.take_rows(np.isin(points.ids, ids))
    rows = np.argsort(ids)[np.searchsorted(np.sort(ids), points.ids)]
    offsets = (points.coordinates - projection.project_points(snapshot.get_means(points.ids)))[
        :, :2
    ]
    offsets /= np.hypot(np.hypot(*offsets.T), offsets.std() + 1e-9 if len(rows) else 1)[:, None]
    radii = 0.22 + 0.27 * np.sqrt(sizes / max(sizes.max(), 1))
    points = points._replace(coordinates=centers.coordinates[rows] + offsets * radii[rows, None])
    return _encode_chart(["", ""], points, Cells.create_empty(2), centers) | {"radii": radii}


def _get_recent_points(snapshot: Snapshot) -> Cells:
    recent = snapshot.state["recent"]
    return Cells(recent["places"].astype(float), np.ones(len(recent["ids"])), recent["ids"])


def _encode_chart(
    axis_names: list[str], points: Cells, cells: Cells, centers: Cells
) -> dict[str, Any]:
    values = points.append_cells(cells).append_cells(centers).coordinates
    layers = {"points": points, "cells": cells, "centres": centers}
    return {
        "axes": [
            {"name": name, "range": _compute_range(values[:, axis], centers.coordinates[:, axis])}
            for axis, name in enumerate(axis_names)
        ],
        **{
            name: {"ids": layer.ids, "values": layer.coordinates.T.copy()}
            for name, layer in layers.items()
        },
        "weights": cells.weights.round(1),
    }


def _compute_centers(snapshot: Snapshot, points: Cells, cells: Cells, live_ids: IntArray) -> Cells:
    """Locate each cluster by the first of these that it has: recent points, cells, its mean."""
    totals = snapshot.state["ledger"]
    means = Cells(
        snapshot.projection.project_points(totals["mean"]), totals["counts"], totals["ids"]
    )
    centers, remaining_ids = Cells.create_empty(points.coordinates.shape[1]), live_ids
    for source in (points, cells, means):
        members = source.take_rows(np.isin(source.ids, remaining_ids))
        if len(members.ids):
            group_indices = np.unique(members.ids, return_inverse=True)[1]
            centers = centers.append_cells(members.merge_groups(group_indices))
            remaining_ids = np.setdiff1d(remaining_ids, members.ids)
    return centers


def _convert_to_display_axes(
    snapshot: Snapshot, coordinates: FloatArray
) -> tuple[list[str], FloatArray]:
    """Return axis names and values: the input fields if possible, otherwise the components."""
    layout, projection = snapshot.layout, snapshot.projection
    if not projection.is_exact and layout.metric != "geo":
        names = [_format_component_name(snapshot, axis) for axis in range(coordinates.shape[1])]
        return names, coordinates.round(4)
    origins = np.tile(projection.origin, (len(coordinates), 1))
    values = projection.unproject_points(coordinates, origins)
    if layout.metric != "geo":
        return list(layout.column_names), values
    position_field = layout.fields[0]
    other_names = layout.column_names[3:] if projection.is_exact else ()
    names = [position_field.longitude_name, position_field.name, *other_names]
    return names, np.hstack([convert_to_degrees(values), values[:, 3 : 3 + len(other_names)]])


def _format_component_name(snapshot: Snapshot, axis: int) -> str:
    loadings = np.square(snapshot.projection.axes[:, axis])
    columns = [column for column in np.argsort(-loadings)[:2] if loadings[column] > 0.15]
    dominant_names = ", ".join(snapshot.layout.column_names[column] for column in columns)
    return f"component {axis + 1}" + (f" ({dominant_names})" if columns else "")


def _compute_range(values: FloatArray, centers: FloatArray) -> list[float]:
    """Return an axis range that covers `centers` and all `values` except far outliers."""
    if not len(values):
        return [0.0, 1.0]
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    tolerance = _OUTLIER_SPANS * (high - low)
    covered = np.append(values[(values >= low - tolerance) & (values <= high + tolerance)], centers)
    low, high = covered.min(), covered.max()
    margin = _AXIS_MARGIN * (high - low) or 1.0
    return [float(low - margin), float(high + margin)]
