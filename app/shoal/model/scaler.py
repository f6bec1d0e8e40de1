"""Fits a model's feature scaling, and rescales the window when that scaling changes."""

import numpy as np

from shoal.features.imputation import impute_missing
from shoal.features.layout import Layout
from shoal.features.scaling import Scaling, fit_scaling
from shoal.model.layout_change import LayoutConverter
from shoal.numeric.arrays import FloatArray, IntArray, PointArray
from shoal.numeric.indexing import sample_evenly
from shoal.tracking.centroids import Centroids
from shoal.window import Window

_STABLE_AFTER_RECORDS = 2_000  # from then on, the scaling changes only when it no longer fits
_FIT_SAMPLE_SIZE = 512
_DONOR_COUNT, _DONOR_ROWS = 512, 4096  # imputation samples this many of that many recent rows
_MIN_VARIED_ROWS = 16  # among the last `_FIT_SAMPLE_SIZE`, for a constant column to be refitted


class WindowScaler:
    def __init__(self, window: Window, layout: Layout, mode: str) -> None:
        self.scaling: Scaling | None = None
        self.next_fit_seq = 0
        self.initial_points: FloatArray = np.empty((0, layout.dims))  # unscaled, until a first fit
        self._window, self._layout, self._mode = window, layout, mode

    def scale_points(self, points: FloatArray) -> PointArray:
        """Return `points` scaled, or zeros before the first fit."""
        if self.scaling is None:
            return np.zeros(points.shape, np.float32)
        return self.scaling.transform(points)

    def fill_missing(self, points: FloatArray, new_row_count: int) -> FloatArray:
        """Return `points` with each NaN imputed from the rows that the previous step learned, which
        are all but the last `new_row_count`."""
        rows = np.flatnonzero(np.isnan(points).any(axis=1))
        if not len(rows):
            return points
        filled, incomplete = points.copy(), points[rows]
        if self.scaling is None:
            filled[rows] = impute_missing(incomplete, self.initial_points)
            return filled
        end = len(self._window) - new_row_count
        donor_rows = sample_evenly(np.arange(max(end - _DONOR_ROWS, 0), end), _DONOR_COUNT)
        donors = self._window.points[donor_rows].astype(np.float64)
        scaled = impute_missing(self.scaling.transform_incomplete(incomplete), donors)
        estimates = self.scaling.inverse_transform(scaled.astype(np.float32))
        filled[rows] = np.where(np.isnan(incomplete), estimates, incomplete)
        return filled

    def change_layout(
        self, layout: Layout, converter: LayoutConverter, centroids: Centroids
    ) -> None:
        """Fit a scaling for `layout`, and convert the window and `centroids` to both."""
        window, previous = self._window, self.scaling
        assert previous is not None, "the caller runs a step first"
        points = converter.convert_points(previous.inverse_transform(window.points), window.cluster)
        converter.erase_sentinels(points)
        is_complete = ~np.isnan(points).any(axis=1)
        sample = points[sample_evenly(np.flatnonzero(is_complete), _FIT_SAMPLE_SIZE)]
        sample = sample if len(sample) else np.nan_to_num(points[:_FIT_SAMPLE_SIZE])
        scaling = self.scaling = fit_scaling(sample, layout, self._mode, None)
        scaled, donors = scaling.transform_incomplete(points), scaling.transform(sample)
        scaled[~is_complete] = impute_missing(scaled[~is_complete], donors.astype(np.float64))
        window.replace_points(scaled.astype(np.float32))
        self._layout, self.initial_points = layout, np.empty((0, layout.dims))

        def convert_extents(extents: PointArray, ids: IntArray) -> PointArray:
            unscaled = previous.inverse_transform(extents.reshape(-1, extents.shape[2]))
            converted = scaling.transform(converter.convert_points(unscaled, ids.repeat(2)))
            return converted.reshape(-1, 2, layout.dims)

        centroids.extents = convert_extents(centroids.extents, centroids.ids)
        centroids.reported_extents = convert_extents(centroids.reported_extents, centroids.ids)
        centroids.dead_extents = convert_extents(centroids.dead_extents, centroids.dead_ids)

    def buffer_points(self, points: FloatArray) -> None:
        self.initial_points = np.vstack([self.initial_points, points])

    def get_unscaled_rows(self, rows: IntArray) -> FloatArray:
        if self.scaling is None:
            return self.initial_points[rows]
        return self.scaling.inverse_transform(self._window.points[rows])

    def compute_distance(self, start: PointArray, end: PointArray) -> float:
        """Return the distance between two scaled points, in the input's units."""
        assert self.scaling is not None, "the first step fits the scaling"
        unscaled = self.scaling.inverse_transform(np.stack([start, end]))
        return self._layout.compute_radius(unscaled[0] - unscaled[1])

    def refit_scaling(self, seq: int, centroids: Centroids, is_final: bool) -> bool:
        """Fit the scaling to the window if that is due. If it changes, convert the window and
        `centroids` to it, and return True."""
        window, previous = self._window, self.scaling
        has_varied = self._has_constant_column_varied()
        if not (is_final or has_varied or seq >= self.next_fit_seq):
            return False
        self.next_fit_seq = seq + min(seq, max(window.length, 1_000))
        if previous is None:
            sample = self.initial_points[len(self.initial_points) - len(window) :]
        else:
            rows = sample_evenly(np.arange(len(window)), _FIT_SAMPLE_SIZE)
            if has_varied:
                rows = np.union1d(rows, np.arange(len(window))[-_FIT_SAMPLE_SIZE:])
            sample = self.get_unscaled_rows(rows)
        scaling = fit_scaling(
            sample, self._layout, self._mode, previous, seq > _STABLE_AFTER_RECORDS
        )
        self.scaling = scaling
        if previous is None:
            window.points[:], self.initial_points = scaling.transform(sample), sample[:0]
            return True
        if scaling.gain is previous.gain:
            return False

        def convert_points(points: PointArray) -> PointArray:
            return scaling.transform(previous.inverse_transform(points))

        for start in range(0, len(window), _FIT_SAMPLE_SIZE):  # in chunks, to bound temporaries
            chunk = window.points[start : start + _FIT_SAMPLE_SIZE]
            chunk[:] = convert_points(chunk)
        centroids.rescale_extents(convert_points)
        return True

    def find_misscaled_seqs(self, previous: Scaling | None) -> IntArray:
        """Return the records that differ from most of their cluster in a column that was constant
        under the `previous` scaling. They were labeled with an arbitrary gain for it."""
        window = self._window
        if previous is None or previous.spread.all():
            return window.seq[:0]
        points = window.points[:, (previous.spread == 0) & self._layout.is_measurement]
        is_varied = (points != points[0]).any(axis=1)
        _, indices, sizes = np.unique(window.cluster, return_inverse=True, return_counts=True)
        is_minority = (2 * np.bincount(indices, is_varied) < sizes)[indices]
        return window.seq[np.flatnonzero(is_varied & is_minority)]

    def _has_constant_column_varied(self) -> bool:
        """Such a column has an arbitrary gain, so it cannot wait for the next scheduled fit."""
        if self.scaling is None or self.scaling.spread.all():
            return False
        columns = np.flatnonzero((self.scaling.spread == 0) & self._layout.is_measurement)
        points = self._window.points
        varied_counts = (points[-_FIT_SAMPLE_SIZE:, columns] != points[0, columns]).sum(axis=0)
        return bool((varied_counts >= _MIN_VARIED_ROWS).any())
