"""Principal axes by subspace iteration, rounded identically on every processor."""

import numpy as np

from shoal.numeric.arrays import FloatArray, kernel
from shoal.numeric.indexing import hash_seq

MAX_AXES = 4
_ITERATIONS = 5


def compute_principal_axes(centered: FloatArray, initial_axes: FloatArray | None) -> FloatArray:
    """Return orthonormal columns that approximate the leading principal axes of `centered`.

    There are as many as `initial_axes` has, or `MAX_AXES` if it is None.
    """
    dims = centered.shape[1]
    seeds = (hash_seq(np.arange(dims * MAX_AXES)) % 1024).reshape(dims, MAX_AXES) / 512 - 1
    axes = _orthonormalize_columns(seeds) if initial_axes is None else initial_axes
    transposed = np.ascontiguousarray(centered.T)
    for _ in range(_ITERATIONS):
        product = multiply_matrices(transposed, multiply_matrices(centered, axes))
        # Adding a little of the previous axes keeps the rank full when the points' rank is lower.
        axes = _orthonormalize_columns(product + axes * 1e-6 * (1 + np.abs(product).max()))
    return axes


def _orthonormalize_columns(columns: FloatArray) -> FloatArray:
    """Apply modified Gram-Schmidt."""
    rows = columns.T.copy()
    for index, row in enumerate(rows):
        for previous_row in rows[:index]:
            row -= (row * previous_row).sum() * previous_row
        row /= np.sqrt(np.square(row).sum())
    return rows.T.copy()


def multiply_matrices(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return `left @ right` without BLAS, whose rounding depends on the processor."""
    return _multiply_rows(np.ascontiguousarray(left, np.float64), np.ascontiguousarray(right.T))


@kernel
def _multiply_rows(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return `left @ right.T`."""
    product = np.empty((len(left), len(right)))
    width = left.shape[1]
    for left_row in range(len(left)):
        for right_row in range(len(right)):
            # Four independent sums are faster than one, and their order is fixed.
            sum_0 = sum_1 = sum_2 = sum_3 = 0.0
            for column in range(0, width - 3, 4):
                sum_0 += left[left_row, column] * right[right_row, column]
                sum_1 += left[left_row, column + 1] * right[right_row, column + 1]
                sum_2 += left[left_row, column + 2] * right[right_row, column + 2]
                sum_3 += left[left_row, column + 3] * right[right_row, column + 3]
            for column in range(width - width % 4, width):
                sum_0 += left[left_row, column] * right[right_row, column]
            product[left_row, right_row] = (sum_0 + sum_1) + (sum_2 + sum_3)
    return product
