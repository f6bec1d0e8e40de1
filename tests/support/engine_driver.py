"""Runs an engine one step at a time, without scaling or cluster tracking."""

import numpy as np

from shoal.engines import load_engine_class
from shoal.settings.model import ModelSettings
from shoal.timestamps import NO_TIME
from shoal.window import Window
from tests.support.blobs import generate_blobs


class EngineDriver:
    def __init__(self, engine, dims, options=None, **settings):
        model_settings = ModelSettings(engine=engine, **{engine: options or {}}, **settings)
        self.engine = load_engine_class(engine)(model_settings, dims)
        self.window = Window(dims, model_settings.window)
        self.next_seq = 0

    def run_step(self, points, cluster=-1):
        """Learn `points` as if all were labeled `cluster`, and return the engine's result."""
        count = len(points)
        clock, labels = np.full(count, NO_TIME), np.full(count, cluster)
        self.window.append_rows(points, self.next_seq, clock, labels)
        self.window.expire_rows(count)
        self.next_seq += count
        return self.engine.learn_rows(self.window, count)


def generate_random_mixture(seed, dims, count):
    """Return float32 points from four blobs with random centers and spreads, which may overlap."""
    rng = np.random.default_rng(seed)
    centers, spreads = rng.uniform(-9, 9, (4, dims)), rng.uniform(0.3, 1.5, 4)
    return generate_blobs(centers, count, rng, spreads)[0].astype(np.float32)


def build_partition(keys, groups):
    """Return the set of each group's `keys`, which is independent of the group numbering."""
    keys, groups = np.asarray(keys), np.asarray(groups)
    return {frozenset(keys[groups == group].tolist()) for group in groups}
