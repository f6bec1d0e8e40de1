"""Constructs events and snapshots without a pipeline, so that tests control every value."""

from types import SimpleNamespace

import numpy as np
import orjson

from shoal.features.layout import Field, Layout
from shoal.history.grid.projection import Projection
from shoal.history.pyramid import format_slot_key
from shoal.state import pack_state, split_chunks

START_MS = 1_700_000_000_000
TICK_MS = 10_000
WINDOW_LENGTH = 2000
PLANE_LAYOUT = Layout(("x", "y"))
GEO_LAYOUT = Layout.from_fields([Field("lat", "position", 3, longitude_name="lon")], "geo")
_POINTS_PER_CLUSTER = 40


def convert_to_position(latitude, longitude):
    latitude, longitude = np.radians([latitude, longitude])
    x, y = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude)
    return 6_371_000 * np.array([x, y, np.sin(latitude)])


def build_cluster(cluster_id, size, mean=None, deviation=1.0, layout=PLANE_LAYOUT, **values):
    """Return a description with only the keys of the first release, and `values`."""
    default_mean = (10 * (cluster_id % 5), 10 * (cluster_id // 5))
    mean = np.array(default_mean if mean is None else mean, float)
    deviations = np.full(layout.dims, deviation)
    return {
        "id": cluster_id,
        "size": size,
        "share": size / WINDOW_LENGTH,
        "rate": 1.0,
        "born_seq": 0,
        "born_time": START_MS,
        "centre": layout.describe_center(mean),
        "spread": layout.describe_spread(deviations),
        "radius": layout.compute_radius(deviations),
        "exemplars": [f"record-{cluster_id}"],
        "notes": [],
        "distinctive": [],
    } | values


def _get_mean(cluster, layout):
    center = list(cluster["centre"].values())
    return convert_to_position(*center) if layout.metric == "geo" else np.ravel(center)


class PublishedModel:
    """Accumulates one model's output. `pop_output` returns it in the form of a pipeline's."""

    def __init__(self, name="default", layout=PLANE_LAYOUT, start_ms=START_MS):
        self.name, self.layout, self.time_ms, self.start_ms = name, layout, start_ms, start_ms
        self.seq = self.event_count = self.snapshot_count = 0
        self.events, self.writes, self.counts = [], [], {}

    def pop_output(self):
        output = SimpleNamespace(events=self.events, writes=self.writes)
        self.events, self.writes = [], []
        return output

    def add_event(self, event_type, *clusters, **values):
        """Without `clusters`, the event has only the header and `values`."""
        event = {"model": self.name, "number": self.event_count, "seq": self.seq}
        event |= {"time": self.time_ms, "type": event_type}
        if clusters:
            event |= {"cluster": clusters[0]["id"], "clusters": list(clusters)}
        if event_type == "born":
            event |= {"warm_up": False, "resembles": None, "founders": []}
        self.events.append(event | values)
        self.event_count += 1
        return self.events[-1]

    def add_snapshot(self, clusters, record_count=200):
        """Advance by one tick, in which each cluster receives its `recent_rate` of the records."""
        self.seq, self.time_ms = self.seq + record_count, self.time_ms + TICK_MS
        for cluster in clusters:
            added_count = round(record_count * cluster.get("recent_rate", cluster["share"]))
            self.counts[cluster["id"]] = self.counts.get(cluster["id"], 0) + added_count
        state = {"model": self.name, "time": self.time_ms, "started": self.start_ms}
        state |= {"seq": self.seq, "number": self.event_count, "tick_ms": TICK_MS}
        state |= {"ticks": [self.time_ms // TICK_MS] * 2, **self._build_summaries(clusters)}
        for index, chunk in enumerate(split_chunks(pack_state(state))):
            self.writes.append((format_slot_key(self.name, self.snapshot_count, index), chunk))
        self.snapshot_count += 1

    def evict_snapshot(self, index):
        self.writes.append((format_slot_key(self.name, index, 0), None))

    def _build_summaries(self, clusters):
        ids = np.array([cluster["id"] for cluster in clusters])
        means = np.array([_get_mean(cluster, self.layout) for cluster in clusters])
        deviations = np.array([[c["radius"] / np.sqrt(self.layout.dims)] for c in clusters])
        noise = np.random.default_rng(0).normal(size=(_POINTS_PER_CLUSTER, *means.shape))
        points = (means + deviations * noise).reshape(-1, self.layout.dims)
        projection = Projection.fit(points, self.layout, "none", None)
        coordinates = projection.project_points(points).astype(np.float32)
        counts = np.array([self.counts[cluster_id] for cluster_id in ids])
        return {
            "layout": self.layout.to_state(),
            "clusters": orjson.dumps(clusters),
            "ids": ids,
            "sizes": np.array([cluster["size"] for cluster in clusters], float),
            "ledger": {"ids": ids, "counts": counts, "mean": means, "squares": 0 * means},
            "projection": projection.to_state(),
            "grid": {"places": coordinates[: len(ids)], "weights": np.ones(len(ids)), "ids": ids},
            "boxes": None,
            "recent": {"places": coordinates, "ids": np.tile(ids, _POINTS_PER_CLUSTER)},
        }
