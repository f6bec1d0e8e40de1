"""The kernels that fill, merge, split and shrink the boxes of `aclustream`.

A box is one row of three arrays, indexed by the constants below. `shape` holds its corner and span,
in cells. `sums` holds the sum and the sum of squares of its records' coordinates, relative to the
corner so that they keep their precision far from the origin. `stats` holds its scalar statistics.
"""

import numpy as np

from shoal.engines.cell_labeling import update_center
from shoal.engines.table import find_slot
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, PointArray, kernel

CORNER, SPAN = 0, 1
SUM, SQUARE_SUM = 0, 1
COUNT, PERIOD_COUNT, TIME_SUM, TIME_SQUARE_SUM = range(4)

MIN_GROWTH_FRACTION = 0.6  # of the threshold's growth: a sparse box that grew less is dropped
_MAX_DENSITY_RATIO = 1.5  # between boxes that merge
_MAX_SHRINK_VARIANCE = 1 / 48  # over the squared span: a quarter of a uniformly filled box's
_MIN_SPLIT_OFFSET = 1 / 8  # of the mean from the midpoint, over the span


@kernel
def _compute_volume(shape: IntArray, box: int) -> int:
    volume = 1
    for axis in range(shape.shape[2]):
        volume *= shape[box, SPAN, axis]
    return volume


@kernel
def list_covered_cells(shape: IntArray, key_strides: IntArray) -> tuple[IntArray, IntArray]:
    """Return the key of every cell in the boxes, and the box that covers it."""
    cell_count = 0
    for box in range(len(shape)):
        cell_count += _compute_volume(shape, box)
    keys, owners = np.empty(cell_count, np.int64), np.empty(cell_count, np.int64)
    end = 0
    for box in range(len(shape)):
        start, end = end, end + 1
        keys[start], owners[start] = _compute_corner_key(shape, box, key_strides), box
        for axis in range(len(key_strides)):
            layer_size = end - start
            for _ in range(layer_size * (shape[box, SPAN, axis] - 1)):
                keys[end], owners[end] = keys[end - layer_size] + key_strides[axis], box
                end += 1
    return keys, owners


@kernel
def _compute_corner_key(shape: IntArray, box: int, key_strides: IntArray) -> int:
    key = 0
    for axis in range(len(key_strides)):
        key += shape[box, CORNER, axis] * key_strides[axis]
    return key


@kernel
def add_records(
    points: PointArray,
    coordinates: PointArray,
    keys: IntArray,
    seq: IntArray,
    draws: IntArray,
    draw_limit: int,
    table: IntArray,
    shape: IntArray,
    sums: FloatArray,
    stats: FloatArray,
    weight: FloatArray,
    first_seq: IntArray,
    last_seq: IntArray,
    centers: PointArray,
    variance: FloatArray,
    box_count: int,
    decay: float,
) -> int:
    """Add each record to the box that covers it. If none does, create one if the record's draw is
    under `draw_limit`. Return the new `box_count`."""
    for box in range(box_count):
        weight[box] *= decay
    for record in range(len(points)):
        slot = find_slot(table, keys[record])
        box = table[slot, 1]
        if box < 0:
            if draws[seq[record] % len(draws)] >= draw_limit:
                continue
            box, box_count = box_count, box_count + 1
            table[slot, 0], table[slot, 1] = keys[record], box
            first_seq[box], weight[box] = seq[record], 0
            stats[box], sums[box] = 0, 0
            update_center(centers, variance, box, points[record], 1.0)
            for axis in range(coordinates.shape[1]):
                shape[box, CORNER, axis] = np.floor(coordinates[record, axis])
                shape[box, SPAN, axis] = 1
        for axis in range(coordinates.shape[1]):
            offset = np.float64(coordinates[record, axis]) - shape[box, CORNER, axis]
            sums[box, SUM, axis] += offset
            sums[box, SQUARE_SUM, axis] += offset * offset
        time = np.float64(seq[record])
        stats[box, COUNT] += 1
        stats[box, PERIOD_COUNT] += 1
        stats[box, TIME_SUM] += time
        stats[box, TIME_SQUARE_SUM] += time * time
        weight[box] += 1
        last_seq[box] = seq[record]
        # The unprojected center is costly to update, so only records 1, 2, 4... of a period do so.
        period_count = np.int64(stats[box, PERIOD_COUNT])
        if centers.shape[1] > coordinates.shape[1] and period_count & (period_count - 1) == 0:
            rate = 1 / min(stats[box, COUNT], weight[box], 8)
            update_center(centers, variance, box, points[record], rate)
    return box_count


@kernel
def find_merges(
    table: IntArray,
    key_strides: IntArray,
    shape: IntArray,
    stats: FloatArray,
    threshold: float,
    max_volume: int,
) -> IntArray:
    """Return, for each dense box, the box of similar density to merge into it, or -1. The two must
    share an entire face, so that their union is a box. A box merges at most once per period."""
    sources = np.full(len(shape), -1, np.int64)
    is_paired = np.zeros(len(shape), np.bool_)
    for box in range(len(shape)):
        volume = _compute_volume(shape, box)
        density = stats[box, COUNT] / volume
        if density < threshold or volume >= max_volume:
            continue
        corner_key = _compute_corner_key(shape, box, key_strides)
        for axis in range(len(key_strides)):
            adjacent_key = corner_key + shape[box, SPAN, axis] * key_strides[axis]
            other = table[find_slot(table, adjacent_key), 1]
            if is_paired[box] or other < 0 or is_paired[other]:
                continue
            other_volume = _compute_volume(shape, other)
            other_density = stats[other, COUNT] / other_volume
            if (
                other_density >= threshold
                and max(density, other_density) <= _MAX_DENSITY_RATIO * min(density, other_density)
                and volume + other_volume <= max_volume
                and _have_equal_faces(shape, box, other, axis)
            ):
                sources[box] = other
                is_paired[box] = is_paired[other] = True
    return sources


@kernel
def _have_equal_faces(shape: IntArray, box: int, other: int, normal_axis: int) -> bool:
    for axis in range(shape.shape[2]):
        for field in (CORNER, SPAN):
            if axis != normal_axis and shape[box, field, axis] != shape[other, field, axis]:
                return False
    return True


@kernel
def apply_merges(
    sources: IntArray,
    shape: IntArray,
    sums: FloatArray,
    stats: FloatArray,
    weight: FloatArray,
    last_seq: IntArray,
    centers: PointArray,
    variance: FloatArray,
) -> None:
    """Merge box `sources[box]` into each box, and set the source's count to 0."""
    for box in range(len(sources)):
        source = sources[box]
        if source < 0:
            continue
        for axis in range(shape.shape[2]):
            offset = shape[source, CORNER, axis] - shape[box, CORNER, axis]
            _move_corner(shape, sums, stats[source, COUNT], source, axis, -offset)
            sums[box, SUM, axis] += sums[source, SUM, axis]
            sums[box, SQUARE_SUM, axis] += sums[source, SQUARE_SUM, axis]
            shape[box, SPAN, axis] = offset + shape[source, SPAN, axis]
        if centers.shape[1] > shape.shape[2]:
            max_variance = max(variance[box], variance[source])
            variance[box] = max_variance
            update_center(centers, variance, box, centers[source], 0.5)
            variance[box] += max_variance / 2
        for column in range(stats.shape[1]):
            stats[box, column] += stats[source, column]
        weight[box] += weight[source]
        last_seq[box] = max(last_seq[box], last_seq[source])
        stats[source, COUNT] = 0


@kernel
def _move_corner(
    shape: IntArray, sums: FloatArray, count: float, box: int, axis: int, offset: int
) -> None:
    sums[box, SQUARE_SUM, axis] += offset * (offset * count - 2 * sums[box, SUM, axis])
    sums[box, SUM, axis] -= offset * count
    shape[box, CORNER, axis] += offset


@kernel
def prune_sparse_boxes(
    shape: IntArray,
    sums: FloatArray,
    stats: FloatArray,
    weight: FloatArray,
    threshold: float,
    growth: float,
) -> BoolArray:
    """Split, shrink or drop each box under `threshold`, and reset the period counts. Return which
    boxes are kept. `threshold` and its `growth` over the period are in records per cell."""
    is_kept = np.empty(len(shape), np.bool_)
    for box in range(len(shape)):
        volume, count = _compute_volume(shape, box), stats[box, COUNT]
        is_dense = count >= threshold * volume
        is_growing = stats[box, PERIOD_COUNT] >= MIN_GROWTH_FRACTION * growth * volume
        is_kept[box] = count > 0 and (is_dense or is_growing)
        stats[box, PERIOD_COUNT] = 0
        if is_kept[box] and not is_dense and volume > 1:
            _shrink_box(shape, sums, stats, weight, box)
    return is_kept


@kernel
def _shrink_box(
    shape: IntArray, sums: FloatArray, stats: FloatArray, weight: FloatArray, box: int
) -> None:
    """On each axis of low variance, shrink `box` to two standard deviations around the mean. On the
    first axis of high variance and an off-center mean, split it and keep the half with the mean."""
    count = stats[box, COUNT]
    for axis in range(shape.shape[2]):
        span, mean = shape[box, SPAN, axis], sums[box, SUM, axis] / count
        variance = max(sums[box, SQUARE_SUM, axis] / count - mean * mean, 0.0)
        if span > 1 and variance <= _MAX_SHRINK_VARIANCE * span * span:
            low = min(max(int(np.floor(mean - 2 * np.sqrt(variance))), 0), span - 1)
            high = min(max(int(np.floor(mean + 2 * np.sqrt(variance))), low), span - 1)
            _move_corner(shape, sums, count, box, axis, low)
            shape[box, SPAN, axis] = high - low + 1
        elif span > 1 and abs(mean - span / 2) > _MIN_SPLIT_OFFSET * span:
            # The fraction of the records in the kept half, if each half is uniformly filled.
            fraction = min(0.5 + 2 * abs(mean - span / 2) / span, 1.0)
            half_span = (span + 1) // 2
            shape[box, CORNER, axis] += span - half_span if mean > span / 2 else 0
            shape[box, SPAN, axis] = half_span
            sums[box, SUM, axis] = count * half_span / 2
            sums[box, SQUARE_SUM, axis] = count * half_span * half_span / 3
            for scaled_axis in range(shape.shape[2]):
                sums[box, SUM, scaled_axis] *= fraction
                sums[box, SQUARE_SUM, scaled_axis] *= fraction
            for column in range(stats.shape[1]):
                stats[box, column] *= fraction
            weight[box] *= fraction
            return
