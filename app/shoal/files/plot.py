"""A plot of a file's clusters: a scatter plot, and each cluster's share of the rows over time."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from shoal.errors import ShoalError
from shoal.features.layout import Layout
from shoal.files.labeling import LabeledRows
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.pipeline.pipeline import Pipeline
from shoal.queries.positions import compute_aspect_ratio, convert_to_degrees

_FORMATS = ("png", "svg", "pdf")
_MAX_ROWS = 20_000
_MAX_BYTES = 50_000_000
_MAX_ANNOTATED_CLUSTERS = 20
_NOISE_COLOR = "#c4c4c4"


def require_analysis_extra(purpose: str) -> None:
    if not (find_spec("matplotlib") and find_spec("sklearn")):
        raise ShoalError(f"{purpose} needs an extra; install shoal[analysis]")


def get_image_format(path: Path) -> str:
    require_analysis_extra("--plot")
    if (suffix := path.suffix.lower()[1:]) not in _FORMATS:
        raise ShoalError(f"cannot write a plot to {path}; use the extension .png, .svg or .pdf")
    return suffix


def create_figure(title: str, width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure


class ClusterPlot:
    """Keeps an evenly spaced sample of the rows, doubling `stride` when the sample is too large."""

    def __init__(self, image_format: str) -> None:
        self.image_format = image_format
        self.stride = 1
        self.sample: list[tuple[int, list[int], bytes]] = []  # row, its items' clusters, record

    def add_rows(self, labeled_rows: LabeledRows) -> None:
        first_row, values = labeled_rows.first_row, labeled_rows.values
        for index in range(-first_row % self.stride, len(values), self.stride):
            self.sample.append((first_row + index, labeled_rows.get_clusters(index), values[index]))
        while (
            len(self.sample) > _MAX_ROWS or sum(len(entry[2]) for entry in self.sample) > _MAX_BYTES
        ):
            self.sample, self.stride = self.sample[::2], 2 * self.stride

    def write_image(self, pipeline: Pipeline, title: str, image: BinaryIO) -> None:
        decoded_rows, points = pipeline.decode_points([record for _, _, record in self.sample])
        if not len(decoded_rows) or pipeline.layout is None:
            raise ShoalError("no row was accepted, so there is nothing to plot")
        rows = np.array([row for row, _, _ in self.sample])[decoded_rows]
        item_clusters = [iter(clusters) for _, clusters, _ in self.sample]
        cluster = np.array([next(item_clusters[index], -1) for index in decoded_rows])
        title_suffix = f" (one row in {self.stride})" if self.stride > 1 else ""
        figure = create_figure(title + title_suffix, 13, 6)
        scatter_axes, share_axes = figure.subplots(1, 2, width_ratios=(3, 2))
        colors = _assign_colors(cluster)
        projected, axis_names = _project_to_plane(points, rows, pipeline.layout)
        _draw_scatter(scatter_axes, projected, axis_names, cluster, colors)
        if pipeline.layout.metric == "geo":
            scatter_axes.set_aspect(compute_aspect_ratio(projected[:, 1]), adjustable="datalim")
            scatter_axes.ticklabel_format(useOffset=False)
        _draw_shares(share_axes, rows, cluster, colors)
        figure.savefig(image, format=self.image_format)


def _assign_colors(cluster: IntArray) -> dict[int, Any]:
    """Return a color by cluster id, largest cluster first, so those get the saturated colors."""
    from matplotlib import colormaps

    shades = colormaps["tab20"].colors  # type: ignore[attr-defined]
    palette = [shade for shade in (*shades[::2], *shades[1::2]) if len(set(shade)) > 1]
    ids, sizes = np.unique(cluster[cluster >= 0], return_counts=True)
    order = ids[np.argsort(-sizes, kind="stable")].tolist()
    return {cluster_id: palette[rank % len(palette)] for rank, cluster_id in enumerate(order)}


def _project_to_plane(
    points: FloatArray, rows: IntArray, layout: Layout
) -> tuple[FloatArray, tuple[str, ...]]:
    if layout.metric == "geo":
        position = layout.fields[0]
        return convert_to_degrees(points), (
            f"{position.longitude_name} (°)",
            f"{position.name} (°)",
        )
    names = layout.column_names
    if len(names) == 1:
        return np.column_stack([rows, points]), ("row", *names)
    if len(names) == 2:
        return points, names
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale

    # arcsinh compresses outliers, which would otherwise dominate the axis ranges.
    compressed = np.arcsinh(scale(points - points[0]))
    projected = (
        PCA(2, random_state=0).fit_transform(compressed) if compressed.any() else compressed[:, :2]
    )
    return projected, (f"first principal component of {len(names)} dimensions", "second")


def _draw_scatter(
    axes: Any,
    projected: FloatArray,
    names: tuple[str, ...],
    cluster: IntArray,
    colors: dict[int, Any],
) -> None:
    style = {"s": np.clip(20_000 / len(projected), 3, 30), "linewidths": 0, "rasterized": True}
    is_clustered = cluster >= 0
    axes.scatter(*projected[~is_clustered].T, color=_NOISE_COLOR, **style)
    axes.scatter(
        *projected[is_clustered].T,
        c=[colors[cluster_id] for cluster_id in cluster[is_clustered]],
        **style,
    )
    for cluster_id in list(colors)[:_MAX_ANNOTATED_CLUSTERS]:
        members = projected[cluster == cluster_id]
        anchor = members[np.abs(members - np.median(members, axis=0)).sum(axis=1).argmin()]
        box = {
            "boxstyle": "round",
            "facecolor": "white",
            "edgecolor": colors[cluster_id],
            "alpha": 0.85,
        }
        axes.annotate(str(cluster_id), anchor, ha="center", va="center", fontsize=9, bbox=box)
    axes.set_title(f"Clusters: {len(colors)}. Gray records are in none", fontsize=10)
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1], parse_math=False)


def _draw_shares(axes: Any, rows: IntArray, cluster: IntArray, colors: dict[int, Any]) -> None:
    edges = np.linspace(rows[0], rows[-1] + 1, np.clip(len(rows) // 100, 10, 80) + 1)
    totals = np.maximum(np.histogram(rows, edges)[0], 1)
    lower_edge = np.zeros(len(totals))
    for cluster_id in [*sorted(colors), -1]:
        upper_edge = lower_edge + np.histogram(rows[cluster == cluster_id], edges)[0] / totals
        axes.stairs(
            upper_edge,
            edges,
            baseline=lower_edge,
            fill=True,
            color=colors.get(cluster_id, _NOISE_COLOR),
        )
        lower_edge = upper_edge
    axes.set(xlabel="row", xlim=edges[[0, -1]], ylim=(0, 1))
    axes.set_title("Each cluster's share of the rows", fontsize=10)
