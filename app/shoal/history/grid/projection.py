"""Projects points onto at most four axes, for the grid and the map.

Up to four columns are used as the axes. More are projected onto their principal components, found
by subspace iteration in plain loops, because BLAS rounds differently on different processors. A
geographic position keeps its three axes, so that it can be drawn on a map.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shoal.features.layout import Layout
from shoal.features.scaling import Scaling, fit_scaling
from shoal.numeric.arrays import FloatArray
from shoal.numeric.principal_axes import MAX_AXES, compute_principal_axes, multiply_matrices
from shoal.state import State


@dataclass(frozen=True)
class Projection:
    """Points are scaled by the same rule as the model's, so that distances are comparable."""

    scaling: Scaling
    center: FloatArray  # (d,), scaled
    axes: FloatArray  # (d, k), orthonormal
    unit: float  # the scaled length of one axis unit: the sample's root-mean-square coordinate

    @property
    def is_exact(self) -> bool:
        return len(self.center) <= MAX_AXES

    @property
    def origin(self) -> FloatArray:
        """The center, in the input's units."""
        origin: FloatArray = self._unscale_points(self.center[None])[0]
        return origin

    @classmethod
    def fit(
        cls, points: FloatArray, layout: Layout, mode: str, previous: Projection | None
    ) -> Self:
        """The iteration starts from the axes of `previous`, so the map keeps its orientation."""
        previous_scaling = previous.scaling if previous else None
        scaling = fit_scaling(points, layout, mode, previous_scaling, is_stable=False)
        inliers = _drop_outliers(scaling.transform(points).astype(np.float64))
        center = inliers.sum(axis=0) / len(inliers)
        inliers -= center
        axes = np.eye(layout.dims, min(layout.dims, MAX_AXES))
        if layout.dims > MAX_AXES and layout.metric == "geo":
            initial_axes = previous.axes if previous else axes
            axes[3:, 3:] = compute_principal_axes(inliers[:, 3:], initial_axes[3:, 3:])
        elif layout.dims > MAX_AXES:
            axes = compute_principal_axes(inliers, previous.axes if previous else None)
        unit = float(np.sqrt(np.square(multiply_matrices(inliers, axes)).mean()))
        return cls(scaling, center, axes, unit if unit > 1e-15 else 1.0)

    def scale_points(self, points: FloatArray) -> FloatArray:
        return (self.scaling.transform(np.ascontiguousarray(points)) - self.center) / self.unit

    def project_points(self, points: FloatArray) -> FloatArray:
        scaled = self.scale_points(points)
        return scaled if self.is_exact else multiply_matrices(scaled, self.axes)

    def unproject_points(self, coordinates: FloatArray, reference_points: FloatArray) -> FloatArray:
        """Return points in the input's units that project to `coordinates`, and that equal
        `reference_points` in the directions orthogonal to the axes."""
        if not self.is_exact:
            scaled = self.scale_points(reference_points)
            residuals = coordinates - multiply_matrices(scaled, self.axes)
            coordinates = scaled + multiply_matrices(residuals, self.axes.T)
        return self._unscale_points(self.center + coordinates * self.unit)

    def _unscale_points(self, scaled: FloatArray) -> FloatArray:
        return self.scaling.inverse_transform(np.ascontiguousarray(scaled, np.float32))

    def to_state(self) -> State:
        return {
            "scaling": self.scaling.to_state(),
            "centre": self.center,
            "axes": self.axes,
            "unit": self.unit,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        scaling = Scaling.from_state(state["scaling"])
        return cls(scaling, state["centre"], state["axes"], state["unit"])


def _drop_outliers(points: FloatArray) -> FloatArray:
    """Drop the 1% of `points` farthest from the median, so that no outlier determines an axis."""
    squared_distances = np.square(points - np.sort(points, axis=0)[len(points) // 2]).sum(axis=1)
    threshold = np.sort(squared_distances)[(len(points) - 1) * 99 // 100]
    return points[np.flatnonzero(squared_distances <= threshold)]
