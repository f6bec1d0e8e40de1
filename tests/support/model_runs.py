"""Runs small synthetic streams through a `Clusterer`."""

from dataclasses import dataclass

import numpy as np

from shoal import Clusterer

LIFECYCLE_TYPES = ("born", "died", "split", "merged")


def shuffle_rows(rng, *parts):
    return rng.permutation(np.vstack(parts))


def generate_unit_vectors(rng, count, dims):
    vectors = rng.normal(size=(count, dims))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@dataclass
class ModelRun:
    model: Clusterer
    cluster: np.ndarray
    score: np.ndarray
    events: list

    def get_lifecycle_events(self, after_seq=0):
        return [
            event
            for event in self.events
            if event["type"] in LIFECYCLE_TYPES and event["seq"] > after_seq
        ]

    def get_lifecycle_types(self, after_seq=0):
        return [event["type"] for event in self.get_lifecycle_events(after_seq)]

    def get_live_ids(self):
        return [cluster["id"] for cluster in self.model.clusters]


def run_model(*parts, times=None, model=None, **settings):
    model = model or Clusterer(**settings)
    result = model.update(np.vstack(parts), times)
    return ModelRun(model, result.cluster, result.score, result.events)
