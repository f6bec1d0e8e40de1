"""GCStream (Zhang, Zhou, Wu and Zhao): decaying grid cells that are coupled to adjacent cells.

A record adds weight to its cell and moves the cell's centroid. With coupling, it also adds weight
to the adjacent cells whose centroids are within reach, and subtracts weight from the other adjacent
cells. Cells with heavy neighborhoods are cores. Each cell joins its nearest core, and clusters with
cells within reach of each other merge. A tick is one record.

Where the paper's formulas are missing or unusable, we define the coupling coefficient, count live
cells instead of all possible ones, and change when a cell is pruned (see `_prune_cells`).
"""

import math

import numpy as np

from shoal.engines.cell_labeling import find_close_pairs, update_center
from shoal.engines.frame import compute_target_occupancy
from shoal.engines.gridded import ClusteredSummaries, GridEngine, LocatedPoints
from shoal.engines.table import Columns, build_hash_table, find_slot
from shoal.neighbors.search import compute_squared_distance
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel
from shoal.numeric.disjoint_sets import find_root, merge_sets
from shoal.settings.engines import GcStreamOptions
from shoal.settings.model import ModelSettings
from shoal.state import State
from shoal.window import Window

_DEFAULT_REACH = 1.2  # in cells
_NEW_CELL_REACH = 1.6  # in cells; see `_link_new_cells`
_PRUNE_INTERVAL = 512  # in ticks; it also keeps the gain in `_update_cells` finite


class GcStream(GridEngine[GcStreamOptions]):
    options_class = GcStreamOptions

    def __init__(self, settings: ModelSettings, dims: int) -> None:
        super().__init__(settings, dims)
        self.decay = self.options.decay or 1 - 1 / self.memory_length
        self.reach = _DEFAULT_REACH  # in cells
        if self.options.reach:
            self.cell_size = self.cell_size or self.options.reach / _DEFAULT_REACH
            self.reach = self.options.reach / self.cell_size
        self.total_weight = 0.0  # of all records, decayed
        self._core_founders = np.empty(0, np.int64)  # at the last offline step
        self._clustered_tick = 0
        self.columns = Columns(
            {
                "key": np.empty(0, np.int64),
                "founder": np.empty(0, np.int64),
                "last_seq": np.empty(0, np.int64),
                "born_tick": np.empty(0, np.int64),
                "pull": np.empty(0),  # the coupled weight; "weight" excludes coupling
                "weight": np.empty(0),
                "spread": np.empty(0),
                "place": np.empty((0, self.axis_count)),  # the centroid, in grid coordinates
                "centre": np.empty((0, dims), np.float32),
            }
        )

    def rebuild_summaries(self, window: Window) -> None:
        self.columns.row_count, self.total_weight = 0, 0.0
        self.insert_points(self.locate_rows(window, 0), int(window.seq[0]))

    def insert_points(self, located: LocatedPoints, oldest_seq: int) -> None:
        columns, options = self.columns, self.options
        coupling_strides = self.key_strides if options.coupling else self.key_strides[:0]
        for start in range(0, len(located.seq), _PRUNE_INTERVAL):
            chunk, old_count = located.slice_rows(start, start + _PRUNE_INTERVAL), columns.row_count
            columns.reserve_rows(len(chunk.seq))
            table = build_hash_table(
                columns.get_column("key"), np.arange(old_count), len(chunk.seq)
            )
            columns.row_count, self.total_weight = _update_cells(
                *chunk,
                table,
                columns["key"],
                columns["founder"],
                columns["last_seq"],
                columns["pull"],
                columns["weight"],
                columns["place"],
                columns["centre"],
                columns["spread"],
                old_count,
                self.total_weight,
                coupling_strides,
                (self.decay, float(options.centroid_memory), self.reach),
            )
            self.tick_count += len(chunk.seq)
            columns.get_column("born_tick")[old_count:] = self.tick_count
            self._prune_cells(oldest_seq)

    def _compute_mean_weight(self) -> float:
        """Return the paper's 1 / (N (1 - f)), in the steady state. With an estimated cell size it
        is capped, so that one cell of duplicates does not make every other cell sparse."""
        mean_weight = self.total_weight / max(self.columns.row_count, 1)
        if self.cell_size:
            return mean_weight
        return min(mean_weight, compute_target_occupancy(int(self.total_weight)))

    def _prune_cells(self, oldest_seq: int) -> None:
        """The paper deletes a cell that is not dense after t_u ticks: the time that it would need
        if every record fell in it. No cell of a stream with several clusters passes that test. We
        delete cells that are still sparse by then, and allow at least 1 / (4 (1 - decay)) ticks.
        """
        columns, options = self.columns, self.options
        coupled_weight = columns.get_column("pull")
        is_kept = columns.get_column("last_seq") >= oldest_seq
        if columns.row_count > options.dense:
            ratio = (columns.row_count - options.dense) / (columns.row_count - options.sparse)
            grace_ticks = round(
                max(math.log(ratio) / math.log(self.decay), 0.25 / (1 - self.decay))
            )
            is_new = columns.get_column("born_tick") > self.tick_count - grace_ticks
            is_kept &= is_new | (coupled_weight > options.sparse * self._compute_mean_weight())
        if np.count_nonzero(is_kept) > options.max_cells:
            by_weight = np.argsort(-coupled_weight * is_kept, kind="stable")
            is_kept[by_weight[options.max_cells :]] = False
        columns.retain_rows(is_kept)

    def cluster_summaries(self, oldest_seq: int, force: bool) -> ClusteredSummaries | None:
        columns, options = self.columns, self.options
        min_weight = options.sparse * self._compute_mean_weight()
        rows = np.flatnonzero(columns.get_column("pull") > min_weight)
        centroids = columns["place"][rows]
        pairs = find_close_pairs(centroids, np.zeros_like(centroids), self.reach)
        cores = self._select_cores(columns["pull"][rows], pairs)
        core_founders = np.sort(columns["founder"][rows[cores]])
        is_stale = self.tick_count - self._clustered_tick >= self.total_weight / 8
        if not (force or is_stale) and np.array_equal(core_founders, self._core_founders):
            return None
        self._core_founders, self._clustered_tick = core_founders, self.tick_count
        max_core_distance = np.inf if options.max_cores else 2 * self.reach
        if not self.cell_size:
            pairs = np.vstack([pairs, self._link_new_cells(rows)])
        group = _group_cells(centroids.astype(np.float32), cores, pairs, max_core_distance)
        reported = self.select_reportable(rows, group, oldest_seq)
        rows, centroids = rows[reported], centroids[reported]
        keys, owners = columns["key"][rows], np.arange(len(rows))
        return ClusteredSummaries(rows, group[reported], centroids, 0 * centroids, keys, owners)

    def _select_cores(self, weight: FloatArray, pairs: IntArray) -> IntArray:
        """Return the indices of the cells with heavy neighborhoods, heaviest first."""
        neighbor_weight = np.bincount(pairs.ravel(), weight[pairs[:, ::-1].ravel()], len(weight))
        local_weight = weight + neighbor_weight
        heaviest = np.argsort(-local_weight, kind="stable")[: self.options.max_cores]
        # The paper's threshold alone finds no core if the weights are uniform.
        paper_threshold = self.options.dense * self._compute_mean_weight()
        threshold = min(paper_threshold, local_weight.max(initial=0) / 2)
        return heaviest[local_weight[heaviest] > threshold]

    def _link_new_cells(self, rows: IntArray) -> IntArray:
        """Return extra pairs of indices into `rows` to merge. With slow decay, a new cluster's
        cells cross the sparse threshold one at a time, and it would be born in fragments. So new
        cells are also connected through sparse ones."""
        min_tick = max(
            self.tick_count - self.total_weight * 0.75, _PRUNE_INTERVAL + self.total_weight / 2
        )
        new_rows = np.flatnonzero(self.columns.get_column("born_tick") > min_tick)
        _, indices, new_indices = np.intersect1d(
            rows, new_rows, assume_unique=True, return_indices=True
        )
        if len(indices) < 2:
            return np.empty((0, 2), np.int64)
        centroids = self.columns["place"][new_rows]
        pairs = find_close_pairs(centroids, np.zeros_like(centroids), _NEW_CELL_REACH)
        group = _group_cells(centroids.astype(np.float32), np.arange(len(new_rows)), pairs, 0.0)
        _, firsts, inverse = np.unique(group[new_indices], return_index=True, return_inverse=True)
        return np.column_stack([indices, indices[firsts][inverse]])

    def to_state(self) -> State:
        return {
            **super().to_state(),
            "total": self.total_weight,
            "cores": self._core_founders,
            "clustered_tick": self._clustered_tick,
        }

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        self.total_weight, self._core_founders = state["total"], state["cores"]
        self._clustered_tick = state["clustered_tick"]


@kernel
def _update_cells(
    points: PointArray,
    coordinates: PointArray,
    keys: IntArray,
    seq: IntArray,
    table: IntArray,
    cell_keys: IntArray,
    first_seq: IntArray,
    last_seq: IntArray,
    coupled_weight: FloatArray,
    weight: FloatArray,
    centroids: FloatArray,
    centers: PointArray,
    variance: FloatArray,
    cell_count: int,
    total_weight: float,
    key_strides: IntArray,
    parameters: tuple[float, float, float],
) -> tuple[int, float]:
    """Return the new `cell_count` and `total_weight`. Instead of decaying every cell at each tick,
    give each record a larger gain than the last, and divide by the final gain at the end."""
    decay, centroid_memory, reach = parameters
    gain = 1.0
    for record in range(len(points)):
        gain /= decay
        total_weight += gain
        slot = find_slot(table, keys[record])
        if table[slot, 1] < 0:
            table[slot, 0], table[slot, 1] = keys[record], cell_count
            cell_keys[cell_count], first_seq[cell_count] = keys[record], seq[record]
            coupled_weight[cell_count], weight[cell_count], centroids[cell_count] = 0, 0, 0
            cell_count += 1
        cell = table[slot, 1]
        rate = gain / (centroid_memory * weight[cell] + gain)
        for axis in range(coordinates.shape[1]):
            centroids[cell, axis] += rate * (coordinates[record, axis] - centroids[cell, axis])
        update_center(centers, variance, cell, points[record], rate)
        weight[cell] += gain
        coupled_weight[cell] += gain
        last_seq[cell] = seq[record]
        _apply_coupling(
            table, cell_keys[cell], cell, key_strides, centroids, coupled_weight, gain, reach
        )
    for cell in range(cell_count):
        coupled_weight[cell] /= gain
        weight[cell] /= gain
    return cell_count, total_weight / gain


@kernel
def _apply_coupling(
    table: IntArray,
    key: int,
    cell: int,
    key_strides: IntArray,
    centroids: FloatArray,
    coupled_weight: FloatArray,
    gain: float,
    reach: float,
) -> None:
    max_distance = np.sqrt(len(key_strides) + 3.0)  # between centroids of cells that share a face
    for stride in key_strides:
        for adjacent_key in (key - stride, key + stride):
            adjacent = table[find_slot(table, adjacent_key), 1]
            if adjacent >= 0:
                square = 0.0
                for axis in range(len(key_strides)):
                    difference = centroids[cell, axis] - centroids[adjacent, axis]
                    square += difference * difference
                change = gain * (reach - np.sqrt(square)) / max_distance
                coupled_weight[adjacent] = max(coupled_weight[adjacent] + change, 0.0)


@kernel
def _group_cells(
    centroids: PointArray, cores: IntArray, pairs: IntArray, max_core_distance: float
) -> IntArray:
    """Return each cell's group: that of its nearest core, merged along `pairs`. A cell with no core
    within `max_core_distance` gets -1."""
    parent = np.arange(len(centroids))
    is_assigned = np.zeros(len(centroids), np.bool_)
    for core in cores:
        is_assigned[core] = True
    for cell in range(len(centroids)):
        if not is_assigned[cell]:
            nearest, min_square = -1, max_core_distance * max_core_distance
            for core in cores:
                square = compute_squared_distance(centroids[cell], centroids[core])
                if square < min_square:
                    nearest, min_square = core, square
            if nearest >= 0:
                is_assigned[cell] = True
                merge_sets(parent, cell, nearest)
    for pair in range(len(pairs)):
        if is_assigned[pairs[pair, 0]] and is_assigned[pairs[pair, 1]]:
            merge_sets(parent, pairs[pair, 0], pairs[pair, 1])
    group = np.empty(len(centroids), np.int64)
    for cell in range(len(centroids)):
        group[cell] = find_root(parent, cell) if is_assigned[cell] else -1
    return group
