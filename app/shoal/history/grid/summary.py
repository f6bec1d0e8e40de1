"""Maintains the grid: samples the records, refits the projection, and decays the weights."""

from collections.abc import Callable

import numpy as np

from shoal.features.layout import Layout
from shoal.history.cluster_totals import PointConverter
from shoal.history.grid.cells import Cells, Grid
from shoal.history.grid.projection import Projection
from shoal.numeric.arrays import AnyArray, FloatArray, IntArray
from shoal.numeric.indexing import hash_seq
from shoal.numeric.principal_axes import MAX_AXES
from shoal.settings.load import PipelineSettings
from shoal.state import State
from shoal.timestamps import NO_TIME

_UNSAMPLED_RECORDS = 2048  # the first records all enter the grid
_SAMPLE_STRIDE = 16  # after them, one record in this many does
_BUFFER_SIZE = 256  # records enter in batches, because each insertion sorts all the cells
_MAX_FIT_INTERVAL = 16_384  # in records
_HALF_LIFE_IN_MAX_AGES = 4


class GridSummary:
    def __init__(self, layout: Layout, settings: PipelineSettings) -> None:
        self.grid = Grid(min(layout.dims, MAX_AXES), settings.grid_cells)
        self._projection: Projection | None = None
        self._layout = layout
        self._settings = settings
        self._buffer: list[tuple[FloatArray, FloatArray, IntArray]] = []  # points, weights, ids
        self._buffered_count = 0
        self._fit_seq = self._decay_seq = 0
        self._decay_clock = NO_TIME

    @property
    def projection(self) -> Projection:
        assert self._projection, "the first step fits the projection"
        return self._projection

    @property
    def nbytes(self) -> int:
        row_count = self._buffered_count + 2 * MAX_AXES + 1  # the constant is for the projection
        cell_bytes = sum(column.nbytes for column in self.grid.cells)
        return cell_bytes + row_count * 8 * (self._layout.dims + 2)

    @property
    def is_buffer_full(self) -> bool:
        return self._buffered_count >= _BUFFER_SIZE

    def add_points(self, points: FloatArray, cluster: IntArray, first_seq: int) -> None:
        seq = np.arange(first_seq, first_seq + len(points))
        rows = np.flatnonzero((hash_seq(seq) % _SAMPLE_STRIDE == 0) | (seq < _UNSAMPLED_RECORDS))
        if len(rows):
            weights = np.where(seq[rows] < _UNSAMPLED_RECORDS, 1.0, float(_SAMPLE_STRIDE))
            self._buffer.append((points[rows], weights, cluster[rows]))
            self._buffered_count += len(rows)

    def needs_fit(self, seq: int) -> bool:
        return seq - self._fit_seq >= min(self._fit_seq, _MAX_FIT_INTERVAL)

    def fit_projection(
        self, seq: int, sample: FloatArray, get_means: Callable[[IntArray], FloatArray]
    ) -> None:
        """Fit the projection to `sample`, and convert the cells to it. `get_means` returns a point
        per cluster id, which supplies the components that the previous axes did not record."""
        previous, cells = self._projection, self.grid.cells
        projection = Projection.fit(sample, self._layout, self._settings.scale, previous)
        if previous:
            points = previous.unproject_points(cells.coordinates, get_means(cells.ids))
            self.grid.cells = cells._replace(coordinates=projection.project_points(points))
        self._projection = projection
        self._fit_seq = seq

    def change_layout(
        self,
        layout: Layout,
        convert_points: PointConverter,
        sample: FloatArray,
        get_means: Callable[[IntArray], FloatArray],
    ) -> None:
        """Convert the cells and the buffer. `sample` is in `layout`, and `get_means` is not."""
        points, weights, ids = self._concatenate_buffer()
        self._buffer = [(convert_points(points, ids), weights, ids)]
        cells, self._layout = self.grid.cells, layout
        points = self.projection.unproject_points(cells.coordinates, get_means(cells.ids))
        self._projection = Projection.fit(sample, layout, self._settings.scale, None)
        coordinates = self._projection.project_points(convert_points(points, cells.ids))
        self.grid.cells = cells._replace(coordinates=coordinates)

    def flush_buffer(self, seq: int, clock: int) -> None:
        """Decay the grid up to `seq` and `clock`, and add the buffered records to it."""
        points, weights, ids = self._concatenate_buffer()
        new_cells = Cells(self.projection.project_points(points), weights, ids)
        self.grid.add_cells(new_cells, 0.5 ** self._count_half_lives(seq, clock))
        self._buffer, self._buffered_count = [], 0
        self._decay_seq, self._decay_clock = seq, clock

    def _count_half_lives(self, seq: int, clock: int) -> float:
        max_age_ms = self._settings.max_age_ms
        if max_age_ms and self._decay_clock != NO_TIME:
            return max(clock - self._decay_clock, 0) / (_HALF_LIFE_IN_MAX_AGES * max_age_ms)
        return (seq - self._decay_seq) / self._settings.grid_half_life

    def _concatenate_buffer(self) -> list[AnyArray]:
        empty = Cells.create_empty(self._layout.dims)
        return [np.concatenate(parts) for parts in zip(empty, *self._buffer, strict=True)]

    def to_state(self) -> State:
        return {
            "projection": self._projection and self._projection.to_state(),
            "grid": self.grid.to_state(),
            "waiting": self._concatenate_buffer(),
            "marks": [self._fit_seq, self._decay_seq, self._decay_clock],
        }

    def restore_state(self, state: State) -> None:
        projection = state["projection"]
        self._projection = Projection.from_state(projection) if projection else None
        self.grid.restore_state(state["grid"])
        points, weights, ids = state["waiting"]
        self._buffer, self._buffered_count = [(points, weights, ids)], len(ids)
        self._fit_seq, self._decay_seq, self._decay_clock = state["marks"]
