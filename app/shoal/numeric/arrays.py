"""Array type aliases, and the decorator that compiles every numba kernel."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from shoal.numeric.kernel_cache import enable_cache

type PointArray = NDArray[np.float32]  # shape (n, d), scaled: the input of engines
type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type AnyArray = NDArray[Any]


def sum_by_group(group_indices: IntArray, weights: FloatArray, group_count: int) -> FloatArray:
    """Return the sum of `weights` in each group. Group index -1 is excluded."""
    sums = np.bincount(group_indices + 1, weights, group_count + 1)
    return sums[1:].astype(np.float64, copy=False)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache a function. Fast-math and threads are off, as both change the rounding."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        enable_cache(dispatcher)
    return cast(Function, dispatcher)
