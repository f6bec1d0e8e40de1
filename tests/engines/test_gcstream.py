import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal import Clusterer
from shoal.errors import SettingsError
from tests.support.engine_driver import EngineDriver, build_partition, generate_random_mixture


@dataclass
class Cell:
    founder: int
    born_tick: int
    centroid: np.ndarray
    coupled_weight: float = 0.0
    weight: float = 0.0


class ReferenceMethod:
    """Unoptimized: every cell decays at every tick, and every pair is measured."""

    def __init__(self, **options):
        vars(self).update(options)
        self.cells, self.total_weight, self.tick = {}, 0.0, 0

    def learn_points(self, points):
        end = self.tick + len(points)
        for point in points.astype(float):
            self.add_point(point, end)
        count = len(self.cells)
        if count > self.dense:
            t_u = math.log((count - self.dense) / (count - self.sparse), self.decay)
            grace_ticks, min_weight = (
                round(max(t_u, 0.25 / (1 - self.decay))),
                self.sparse * self.compute_mean_weight(),
            )
            self.cells = {
                key: c
                for key, c in self.cells.items()
                if c.coupled_weight > min_weight or end - c.born_tick < grace_ticks
            }

    def add_point(self, point, born_tick):
        for cell in self.cells.values():
            cell.coupled_weight, cell.weight = (
                cell.coupled_weight * self.decay,
                cell.weight * self.decay,
            )
        key = tuple(np.floor(point / self.cell_size))
        cell = self.cells.setdefault(key, Cell(self.tick, born_tick, point))
        history = self.centroid_memory * cell.weight
        cell.centroid = (history * cell.centroid + point) / (history + 1)
        cell.coupled_weight, cell.weight = cell.coupled_weight + 1, cell.weight + 1
        self.total_weight, self.tick = self.total_weight * self.decay + 1, self.tick + 1
        for other_key, other in self.cells.items():
            if self.coupling and np.abs(np.subtract(other_key, key)).sum() == 1:
                gain = self.reach - math.dist(cell.centroid, other.centroid)
                other.coupled_weight = max(
                    other.coupled_weight + gain / self.cell_size / math.sqrt(len(key) + 3), 0
                )

    def compute_mean_weight(self):
        return self.total_weight / len(self.cells)

    def compute_clusters(self):
        cells = [
            c
            for c in self.cells.values()
            if c.coupled_weight > self.sparse * self.compute_mean_weight()
        ]
        distances = np.array([[math.dist(a.centroid, b.centroid) for b in cells] for a in cells])
        local_weight = (distances <= self.reach) @ [cell.coupled_weight for cell in cells]
        heaviest = np.argsort(-local_weight.round(9), kind="stable")[: self.max_cores]
        cores = [
            i
            for i in heaviest
            if local_weight[i] > min(self.dense * self.compute_mean_weight(), max(local_weight) / 2)
        ]
        group = np.array([cores[np.argmin(row[cores])] for row in distances])
        for a, b in np.argwhere(distances <= self.reach):
            group[group == group[b]] = group[a]
        has_tie = np.count_nonzero(np.isclose(local_weight, local_weight[cores[-1]])) > 1
        return build_partition([cell.founder for cell in cells], group), has_tie


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    seed=st.integers(0, 999),
    dims=st.integers(1, 3),
    options=st.fixed_dictionaries(
        {
            "cell_size": st.sampled_from([1.0, 2.0]),
            "reach": st.sampled_from([0.7, 1.3, 2.6]),
            "decay": st.sampled_from([0.95, 0.998]),
            "centroid_memory": st.sampled_from([0.87, 1.0]),
            "max_cores": st.sampled_from([2, 6, 1000]),
            "dense": st.sampled_from([1.5, 3.0]),
            "sparse": st.sampled_from([0.31, 0.83]),
            "coupling": st.booleans(),
        }
    ),
)
def test_cells_and_clusters_match_reference_implementation(seed, dims, options):
    driver = EngineDriver("gcstream", dims, options, min_cluster_size=1)
    reference = ReferenceMethod(**options)
    for points in np.split(generate_random_mixture(seed, dims, 240), [60, 90, 200]):
        driver.run_step(points)
        representatives = driver.engine.flush_pending(driver.window)
        reference.learn_points(points)
        columns, order = (
            driver.engine.columns,
            np.argsort(driver.engine.columns.get_column("founder")),
        )
        cells = list(reference.cells.values())
        assert columns["founder"][order].tolist() == [cell.founder for cell in cells]
        assert np.allclose(
            columns["pull"][order], [cell.coupled_weight for cell in cells], atol=1e-6
        )
        assert np.allclose(columns["weight"][order], [cell.weight for cell in cells])
        assert np.allclose(columns["centre"][order], [cell.centroid for cell in cells], atol=1e-4)
        expected, has_tie = reference.compute_clusters()
        assert has_tie or build_partition(representatives.key, representatives.group) == expected


def compute_coupled_weights(points, **options):
    options = {"cell_size": 1, "reach": 0.6, "decay": 0.999, "sparse": 0.01, **options}
    driver = EngineDriver("gcstream", 1, options)
    driver.run_step(np.array(points, np.float32)[:, None])
    return driver.engine.columns.get_column("pull")


def test_coupling_adds_weight_to_near_cell_and_subtracts_from_far_cell():
    points = [1.1, -0.9, 0.9, 0.9]
    near, far, _ = compute_coupled_weights(points) - compute_coupled_weights(points, coupling=False)
    assert near == pytest.approx(2 * (0.6 - 0.2) / 2, abs=0.01)
    assert far == pytest.approx(-1, abs=0.01)  # clamped to its entire weight


def test_learn_rows_returns_none_while_cores_are_unchanged():
    options = {"cell_size": 1, "max_cores": 2, "decay": 0.999}
    driver = EngineDriver("gcstream", 1, options)
    pair = np.tile(np.float32([[0.5], [9.5]]), (10, 1))
    driver.run_step(np.tile(pair, (400, 1)), cluster=0)
    assert driver.run_step(pair, cluster=0) is None
    assert driver.run_step(np.full((20, 1), 20.5, np.float32), cluster=0) is None
    assert len(driver.run_step(np.full((600, 1), 20.5, np.float32), cluster=0).key) > 0


def test_cell_count_is_limited_to_max_cells():
    options = {"cell_size": 0.01, "max_cells": 50}
    driver = EngineDriver("gcstream", 3, options)
    driver.run_step(generate_random_mixture(0, 3, 2000))
    assert driver.engine.columns.row_count == 50


def test_reach_above_eight_cells_raises_settings_error():
    with pytest.raises(SettingsError, match="raise cell_size or lower reach"):
        Clusterer(engine="gcstream", gcstream={"cell_size": 1, "reach": 100})
