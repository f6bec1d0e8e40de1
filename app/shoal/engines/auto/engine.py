"""The default engine. docs/method.md explains the method."""

from typing import ClassVar, Self

import numpy as np

from shoal.engines.auto.affinity import build_affinity_graph
from shoal.engines.auto.constants import CONSTANTS, Constants
from shoal.engines.auto.horizon import RUN_LOOKBACK, compute_horizons, count_run_records
from shoal.engines.auto.labeling import Members
from shoal.engines.auto.membership import find_members
from shoal.engines.auto.partition import partition_sample
from shoal.engines.auto.pinning import apply_pins
from shoal.engines.auto.planning import plan_refit
from shoal.engines.auto.sample import Retention, collect_sample, select_rows
from shoal.engines.auto.schedule import RefitSchedule
from shoal.engines.auto.storage import read_state, write_state
from shoal.engines.base import Engine, PinnedGroups, Representatives, count_noise_rows
from shoal.neighbors.graph import create_graph
from shoal.neighbors.grid_index import MAX_GRID_DIMS
from shoal.numeric.arrays import FloatArray, IntArray, PointArray
from shoal.numeric.indexing import take_or_default
from shoal.settings.base import Section
from shoal.settings.model import ModelSettings
from shoal.state import State
from shoal.window import Window

# A flat search costs in proportion to the sample's size, and a grid search does not.
_MAX_FLAT_SAMPLE, _MAX_GRID_SAMPLE = 16_384, 131_072


class Auto(Engine):
    options_class = Section
    supports_pinning = True
    constants: ClassVar[Constants] = CONSTANTS

    def __init__(self, settings: ModelSettings, dims: int) -> None:
        super().__init__(settings, dims)
        self._min_size = settings.min_cluster_size or self.default_min_cluster_size
        # The farthest neighbor that every point of the smallest cluster has within it.
        self._spacing_rank = min(max(self._min_size, 2), self.default_min_cluster_size) - 1
        self._graph = create_graph(self.constants.neighbor_count, dims)
        self._retention = retention = Retention.create_empty(dims)
        self._members = Members(retention.keys, retention.velocities, retention.keys, np.empty(0))
        self._schedule, self._run_share = RefitSchedule(), 0.0
        self._pins = PinnedGroups(retention.keys, [])

    def create_rescaled(self) -> Self:
        engine, velocities = super().create_rescaled(), np.zeros_like(self._retention.velocities)
        engine._retention = self._retention._replace(velocities=velocities)
        engine._run_share = self._run_share
        return engine

    def get_step_length(self) -> int:
        return self._schedule.step_length

    def get_noise_limit(self) -> int | None:
        return self._schedule.noise_limit

    def pin_groups(self, pins: PinnedGroups) -> None:
        self._pins = pins
        if len(pins.founders):
            self._schedule.remaining_records = 0

    def learn_rows(self, window: Window, new_row_count: int) -> Representatives | None:
        self._schedule.add_records(new_row_count, count_noise_rows(window, new_row_count))
        keys = self._retention.keys
        has_expired = 2 * np.searchsorted(keys, window.seq[0]) > len(keys)
        if not (self._schedule.is_due or has_expired):
            return None
        row_count = len(window) - int(np.searchsorted(window.seq, self._retention.seq + 1))
        run_count, probe_count = count_run_records(window.points, row_count)
        excess = run_count - probe_count * self._run_share
        self._run_share += excess / max(probe_count, RUN_LOOKBACK)
        return self._refit_clusters(window, self._run_share > self.constants.run_share)

    def flush_pending(self, window: Window) -> Representatives | None:
        self._retention = Retention.create_empty(self.dims)
        return self._refit_clusters(window, is_autocorrelated=False, is_final=True)

    def assign_points(self, points: PointArray) -> tuple[IntArray, FloatArray]:
        return self._members.label_points(points, self.constants.vote_count)

    def _refit_clusters(
        self, window: Window, is_autocorrelated: bool, is_final: bool = False
    ) -> Representatives:
        """Consecutive records of an autocorrelated stream are near copies, so their density shows
        only how long a run lasted. A sparse sample of the whole window is closer to independent."""
        constants, rank = self.constants, self._spacing_rank
        max_count = _MAX_GRID_SAMPLE if self.dims <= MAX_GRID_DIMS else _MAX_FLAT_SAMPLE
        max_count = constants.run_sample_size if is_autocorrelated else max_count
        stride = 1 << ((len(window) - 1) // max_count).bit_length()
        growth = constants.refit_fraction * (int(window.seq[-1]) - self._retention.seq)
        retention = self._retention._replace(horizons=self._retention.horizons + growth)
        selection = select_rows(window, retention, stride)
        sample, indices = collect_sample(window, selection, retention)
        edges = self._graph.update(sample.points, sample.seq)
        # In few dimensions, the widest chance gap grows with the number of points.
        max_length = max(3.0, np.sqrt(len(sample.seq)) / 3 * (self.dims <= MAX_GRID_DIMS))
        graph = build_affinity_graph(*edges, rank, constants.edge_range, float(max_length))
        groups = partition_sample(
            graph, sample, rank, retention.seq, window.length, self.settings.detail, constants
        )
        apply_pins(graph, sample.seq, groups, self._pins)
        groups, members, reaches = find_members(
            graph, sample, groups, rank, self._min_size, constants
        )
        keys, points = window.seq[selection.rows], window.points[selection.rows]
        distinct_rows, horizons = np.searchsorted(keys, sample.seq), np.full(len(reaches), np.inf)
        if not (is_autocorrelated or is_final):
            previous = take_or_default(retention.horizons, selection.groups[distinct_rows], np.inf)
            horizons = compute_horizons(
                sample, edges[0], members, len(reaches), previous, constants
            )
        representatives = Representatives(keys, points, selection.weights, members[indices])
        plan = plan_refit(window, representatives, groups[indices], horizons, constants)
        self._retention = plan.retention
        self._members = plan.place_members(representatives, distinct_rows[members >= 0], reaches)
        # The threshold grows with the sample, which bounds the cost of refits per noise record.
        noise_threshold = stride * (self._min_size + len(keys) / 1024)
        self._schedule = RefitSchedule(plan.interval, plan.noise_rate, noise_threshold)
        return representatives

    def to_state(self) -> State:
        return write_state(self._retention, self._members, self._schedule, self._run_share)

    def restore_state(self, state: State) -> None:
        self._retention, self._members, self._schedule, self._run_share = read_state(state)
