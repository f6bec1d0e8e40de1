"""ACluStream (Zhu, Yin and Xie, 2006): disjoint grid-aligned boxes that merge, split and shrink.

A record is added to the box that covers it, or creates one with some probability. After each period
the density threshold grows, adjacent dense boxes of similar density merge, and sparse boxes are
split, shrunk or dropped. A box that was dense survives some idle periods, so a periodic cluster
reuses its boxes.

The paper does not specify the offline step. Ours finds the modes of the boxes' recent density, and
keeps two modes separate if the saddle between them is significantly lower than both.
"""

import numpy as np

from shoal.engines import boxes
from shoal.engines.base import Representatives
from shoal.engines.cell_labeling import find_close_pairs
from shoal.engines.frame import compute_target_occupancy
from shoal.engines.gridded import ClusteredSummaries, GridEngine, LocatedPoints
from shoal.engines.table import Columns, build_hash_table
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel
from shoal.numeric.disjoint_sets import find_root
from shoal.numeric.indexing import hash_seq
from shoal.settings.engines import ACluStreamOptions
from shoal.settings.model import ModelSettings
from shoal.state import State
from shoal.window import Window

_DEFAULT_DENSITY_FRACTION = 0.25  # of a typical cell's records
_DRAWS = hash_seq(~np.arange(8191))  # pseudo-random numbers, indexed by seq modulo a prime
_NEIGHBOR_DISTANCE = 1.75  # between boxes, in cells
_MAX_SADDLE_RATIO = 0.6  # to the mean density of the lower mode
_MIN_SADDLE_DEPTH = 1.2  # in standard deviations


class ACluStream(GridEngine[ACluStreamOptions]):
    options_class = ACluStreamOptions
    max_pending_steps = 8

    def __init__(self, settings: ModelSettings, dims: int) -> None:
        super().__init__(settings, dims)
        self.period = self.options.period or max(self.memory_length, 16)
        self._period_start_tick = 0
        self._total_weight = 0.0  # of all records, decayed
        self._box_table: IntArray | None = None  # from cell key to box; built on demand
        self.columns = Columns(
            {
                "founder": np.empty(0, np.int64),
                "last_seq": np.empty(0, np.int64),
                "weight": np.empty(0),
                "spread": np.empty(0),
                "shape": np.empty((0, 2, self.axis_count), np.int64),
                "sums": np.empty((0, 2, self.axis_count)),
                "tally": np.empty((0, 4)),  # `stats` in `boxes`
                "centre": np.empty((0, dims), np.float32),
            }
        )

    @property
    def _dense_fraction(self) -> float:
        """The fraction of all records that makes a cell dense."""
        if self.options.min_density:
            return self.options.min_density / self.period
        record_count = max(min(self.tick_count, self.memory_length), 1)
        return _DEFAULT_DENSITY_FRACTION * compute_target_occupancy(record_count) / record_count

    def rebuild_summaries(self, window: Window) -> None:
        """Run the paper's initial density clustering: every buffered record is counted, and the
        dense cells become boxes."""
        self.columns.row_count, self._box_table = 0, None
        self._period_start_tick, self._total_weight = 0, 0.0
        located = self.locate_rows(window, max(len(window) - self.memory_length, 0))
        self._add_records(located, 1.0, len(located.seq))
        if self.tick_count >= min(self.period, self.memory_length):
            self._end_period()
        self._box_table = None

    def insert_points(self, located: LocatedPoints, oldest_seq: int) -> None:
        while len(located.seq):
            remaining_ticks = self._period_start_tick + self.period - self.tick_count
            chunk = located.slice_rows(0, remaining_ticks)
            self._add_records(chunk, self.options.start_probability, remaining_ticks)
            if len(located.seq) < remaining_ticks:
                return
            self._end_period()
            located = located.slice_rows(remaining_ticks, len(located.seq))

    def _get_box_table(self, spare_capacity: int) -> IntArray:
        if self._box_table is None:
            cells = boxes.list_covered_cells(self.columns.get_column("shape"), self.key_strides)
            self._box_table = build_hash_table(*cells, spare_capacity)
        return self._box_table

    def _add_records(
        self, located: LocatedPoints, start_probability: float, remaining_ticks: int
    ) -> None:
        """`remaining_ticks` in this period bounds the number of boxes that the table may gain."""
        columns, record_count, memory_length = self.columns, len(located.seq), self.memory_length
        table = self._get_box_table(remaining_ticks)
        columns.reserve_rows(record_count)
        self.tick_count += record_count
        is_decaying = self.tick_count > memory_length
        decay = memory_length / (memory_length + record_count) if is_decaying else 1.0
        self._total_weight = self._total_weight * decay + record_count
        columns.row_count = boxes.add_records(
            *located,
            _DRAWS,
            int(start_probability * 2**31),
            table,
            columns["shape"],
            columns["sums"],
            columns["tally"],
            columns["weight"],
            columns["founder"],
            columns["last_seq"],
            columns["centre"],
            columns["spread"],
            columns.row_count,
            decay,
        )

    def _end_period(self) -> None:
        """Merge dense boxes, and split, shrink or drop sparse ones."""
        columns, options = self.columns, self.options
        shape, sums, stats, weight = map(columns.get_column, ("shape", "sums", "tally", "weight"))
        threshold = self._dense_fraction * self.tick_count
        growth = self._dense_fraction * (self.tick_count - self._period_start_tick)
        sources = boxes.find_merges(
            self._get_box_table(0), self.key_strides, shape, stats, threshold, options.max_volume
        )
        last_seq, centers, variance = columns["last_seq"], columns["centre"], columns["spread"]
        boxes.apply_merges(sources, shape, sums, stats, weight, last_seq, centers, variance)
        is_kept = boxes.prune_sparse_boxes(shape, sums, stats, weight, threshold, growth)
        if np.count_nonzero(is_kept) > options.max_boxes:
            by_weight = np.argsort(-(weight + 1) * is_kept, kind="stable")
            is_kept[by_weight[options.max_boxes :]] = False
        columns.retain_rows(is_kept)
        self._period_start_tick, self._box_table = self.tick_count, None

    def cluster_summaries(self, oldest_seq: int, force: bool) -> ClusteredSummaries | None:
        columns = self.columns
        spans = columns.get_column("shape")[:, boxes.SPAN]
        density = columns.get_column("weight") / spans.prod(axis=1)
        density[columns.get_column("last_seq") < oldest_seq] = 0
        min_density = boxes.MIN_GROWTH_FRACTION * self._dense_fraction * self._total_weight
        rows = np.flatnonzero((density >= min(min_density, density.max(initial=0))) & (density > 0))
        rows = rows[np.argsort(-density[rows], kind="stable")]
        centroids, extents = self._compute_centroids(rows), (spans[rows] - 1) / 2
        group = group_by_mode(
            density[rows], find_close_pairs(centroids, extents, _NEIGHBOR_DISTANCE)
        )
        reported = self.select_reportable(rows, group, oldest_seq)
        rows = rows[reported]
        if self.axis_count == self.dims:
            columns["centre"][rows], columns["spread"][rows] = self._compute_centers(rows), 0
        keys, owners = boxes.list_covered_cells(columns["shape"][rows], self.key_strides)
        return ClusteredSummaries(
            rows, group[reported], centroids[reported], extents[reported], keys, owners
        )

    def _compute_centroids(self, rows: IntArray) -> FloatArray:
        """Return the mean of each box's records, in grid coordinates."""
        columns = self.columns
        offsets = columns["sums"][rows, boxes.SUM] / columns["tally"][rows, boxes.COUNT, None]
        centroids: FloatArray = offsets + columns["shape"][rows, boxes.CORNER]
        return centroids

    def _compute_centers(self, rows: IntArray) -> PointArray:
        """Return the mean of each box's records, unprojected and in scaled units."""
        assert self.frame is not None
        if self.axis_count < self.dims:
            return self.columns["centre"][rows]
        return (self._compute_centroids(rows) * self.frame.cell_size).astype(np.float32)

    def get_summaries(self) -> Representatives | None:
        if self.frame is None:
            return None
        columns = self.columns
        return Representatives(
            key=columns.get_column("founder").copy(),
            points=self._compute_centers(np.arange(columns.row_count)),
            weight=columns.get_column("tally")[:, boxes.COUNT].copy(),
            group=np.full(columns.row_count, -1),
        )

    def to_state(self) -> State:
        return {
            **super().to_state(),
            "tidied_tick": self._period_start_tick,
            "total": self._total_weight,
        }

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        self._period_start_tick, self._total_weight = state["tidied_tick"], state["total"]
        self._box_table = None


@kernel
def group_by_mode(density: FloatArray, pairs: IntArray) -> IntArray:
    """Group boxes, given in descending order of `density`, by the density mode of each.

    A box joins its densest neighbor. If it is also adjacent to another mode, it is the highest
    saddle between the two, and they merge unless it is significantly below the lower mode's mean
    density. The mean is used because the peak of a long ridge exceeds its saddles by chance alone.
    """
    # For each box, a linked list of the pairs that connect it to a denser box.
    first_pair, next_pair = np.full(len(density), -1, np.int64), np.empty(len(pairs), np.int64)
    parent = np.arange(len(density))
    density_sums, box_counts = density.copy(), np.ones(len(density))
    for pair in range(len(pairs)):
        sparser, denser = max(pairs[pair, 0], pairs[pair, 1]), min(pairs[pair, 0], pairs[pair, 1])
        next_pair[pair], first_pair[sparser] = first_pair[sparser], pair
        parent[sparser] = min(parent[sparser], denser)
    for box in range(len(density)):
        mode, pair, saddle = find_root(parent, box), first_pair[box], density[box]
        if mode != box:
            density_sums[mode] += saddle
            box_counts[mode] += 1
        while pair >= 0:
            other_mode = find_root(parent, min(pairs[pair, 0], pairs[pair, 1]))
            if other_mode != mode:
                higher, lower = min(mode, other_mode), max(mode, other_mode)
                mean = density_sums[lower] / box_counts[lower]
                min_depth = _MIN_SADDLE_DEPTH * np.sqrt(mean)
                if saddle > _MAX_SADDLE_RATIO * mean or mean - saddle < min_depth:
                    parent[lower] = mode = higher
                    density_sums[higher] += density_sums[lower]
                    box_counts[higher] += box_counts[lower]
            pair = next_pair[pair]
    for box in range(len(density)):
        parent[box] = find_root(parent, box)
    return parent
