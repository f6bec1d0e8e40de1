"""Converts a model's stored points when fields are added to or dropped from its layout."""

import numpy as np

from shoal.features.imputation import find_nearest_donors
from shoal.features.layout import Layout
from shoal.features.scaling import Scaling
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.numeric.indexing import find_indices, sample_evenly
from shoal.window import Window

_MAX_DONORS = 1024


class LayoutConverter:
    """Converts unscaled points. An added column gets its field's fill value, or else the median
    of the point's cluster, so that old points stay among their cluster's new ones."""

    def __init__(
        self, old: Layout, new: Layout, sample: FloatArray, window: Window, scaling: Scaling
    ) -> None:
        """`sample` holds recent points in the `new` layout, with NaN for unknown values. `window`
        and `scaling` are in the `old` layout."""
        self.source_columns = new.find_columns(old)
        self._new = new
        rows = sample_evenly(np.arange(len(window)), _MAX_DONORS)
        shared = np.pad(sample, ((0, 0), (0, 1)), constant_values=np.nan)[:, old.find_columns(new)]
        nearest = find_nearest_donors(
            scaling.transform_incomplete(np.ascontiguousarray(shared)),
            window.points[rows].astype(np.float64),
        )
        sample_ids = np.where(nearest >= 0, window.cluster[rows[nearest]], -1)
        self._ids = np.unique(sample_ids[sample_ids >= 0])
        overall = _compute_medians(sample, np.zeros(new.dims))
        medians = [_compute_medians(sample[sample_ids == id_], overall) for id_ in self._ids]
        self._fill_values = np.array([*medians, overall])  # by index in `_ids`, or -1
        for field in new.fields:
            if field.role == "number" and field.fill_value is not None:
                self._fill_values[:, new.get_columns(field)] = field.fill_value

    def convert_points(self, points: FloatArray, ids: IntArray) -> FloatArray:
        fill_values = self._fill_values[find_indices(self._ids, np.ascontiguousarray(ids))]
        converted = np.where(self.source_columns >= 0, points[:, self.source_columns], fill_values)
        return np.ascontiguousarray(converted)

    def erase_sentinels(self, points: FloatArray) -> None:
        """Replace each sentinel in converted `points` with its field's fill value, or NaN."""
        for field in self._new.fields:
            for sentinel in field.sentinels:
                column = points[:, self._new.get_columns(field)[0]]
                fill_value = np.nan if field.fill_value is None else field.fill_value
                # Scaling to float32 and back has rounded the value.
                column[np.abs(column - sentinel) <= 1e-4 * abs(sentinel)] = fill_value


def _compute_medians(sample: FloatArray, default: FloatArray) -> FloatArray:
    """Return each column's median without NaN, or `default` where it has no number."""
    counts = np.count_nonzero(~np.isnan(sample), axis=0)
    medians = np.sort(sample, axis=0)[counts // 2, np.arange(sample.shape[1])]
    return np.where(counts > 0, medians, default)
