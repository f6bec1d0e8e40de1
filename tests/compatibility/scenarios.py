"""The settings and input streams behind the golden output and the stored deployments.

Recorded files depend on every byte generated here, so add a scenario instead of changing one.
Only `Random.random` and basic arithmetic are used, as their results are the same on every
Python version and processor.
"""

import struct
from collections.abc import Callable
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

import orjson

RECORD_COUNT = 1200
START_MS = 1_700_000_000_000
INTERVAL_MS = 50

_INVALID_RECORD_PERIOD = 29
_INVALID_DOCUMENTS = [b"not JSON", None, b"", b"[1, 2]", b"{}", b'{"x": 1', b"\xff\xfe", b"null"]
_INVALID_FIELD_VALUES = [None, "", "many", True, [1], {"a": 1}, 1e300, "NaN", "-inf", "\x1b[2J"]


class InputRecord(NamedTuple):
    partition: int
    key: bytes
    value: bytes | None
    time: int


class Scenario(NamedTuple):
    generate_value: Callable[[Random, int], dict | bytes]  # takes the record's index
    settings: dict
    partition_count: int = 1

    def generate_records(self):
        """Return the whole stream, in which invalid records of many kinds recur from the start."""
        rng, records = Random(0), []
        for index in range(RECORD_COUNT):
            value = self.generate_value(rng, index)
            if index % _INVALID_RECORD_PERIOD == 7:
                value = _corrupt_value(value, index // _INVALID_RECORD_PERIOD)
            encoded = orjson.dumps(value) if isinstance(value, dict) else value
            partition, time = index % self.partition_count, START_MS + INTERVAL_MS * index
            records.append(InputRecord(partition, b"k%d" % (index % 3), encoded, time))
        return records


def _corrupt_value(value, number):
    variant, kind = divmod(number, 4)
    if kind == 0:
        return _INVALID_DOCUMENTS[variant % len(_INVALID_DOCUMENTS)]
    if isinstance(value, bytes):
        return [value[:-1], bytes(len(value)), value[4:] + struct.pack("<f", 1e999)][kind - 1]
    field_names = [name for name in value if name != "id"]
    field_name = field_names[(variant + kind) % len(field_names)]
    if kind == 1:
        return {name: item for name, item in value.items() if name != field_name}
    return value | {
        field_name: _INVALID_FIELD_VALUES[(variant + kind) % len(_INVALID_FIELD_VALUES)]
    }


def _choose_item(rng, items):
    return items[int(rng.random() * len(items))]


def _sample_point(rng, centers, spread=1.0):
    """Return a point near one of `centers`, or in 2% of calls an outlier."""
    scale = 2 * spread * (8 if rng.random() < 0.02 else 1)
    return [
        round(mean + scale * (rng.random() + rng.random() + rng.random() - 1.5), 4)
        for mean in _choose_item(rng, centers)
    ]


def _build_centers(dims):
    return [[20 * ((axis + cluster) % 3 == 0) for axis in range(dims)] for cluster in range(3)]


def _generate_evolving(rng, index):
    """One cluster splits and merges again, one ends and one starts."""
    separation = 12 * min(max(min(index - 200, 950 - index), 0) / 150, 1)
    third_center = (0, 40) if index < 500 else (40, 40)
    x, y = _sample_point(rng, [(-separation, 0), (separation, 0), third_center])
    return {"id": f"r{index}", "x": x, "y": y, "title": f"récord {index}"}


def _generate_high_dimensional(rng, index):
    *vector, level = _sample_point(rng, _build_centers(11))
    heavy_tailed = round(1 / (1.001 - rng.random()))
    return {"id": index, "vector": vector, "sensor": {"level": level * 1000}, "bytes": heavy_tailed}


def _generate_multi_tenant(rng, index):
    """One tenant stops and expires, and the last ones exceed `max_models`."""
    tenants = ["a", "b/2", 7] if index < 300 else ["a", "b/2"] if index < 1100 else "acdef"
    x, y = _sample_point(rng, [(0, 0), (30, 0)])
    return {"id": f"r{index}", "x": x, "y": y, "tenant": _choose_item(rng, tenants)}


def _generate_categorical(rng, index):
    x, y = _sample_point(rng, [(0, 0), (30, 0)])
    protocol = _choose_item(rng, ["tcp", "udp", 17] if index < 700 else ["tcp", "udp", "sctp"])
    return {"id": f"r{index}", "x": x, "y": str(y), "protocol": protocol}


def _generate_geographic(rng, index):
    latitude, longitude = _sample_point(rng, [(48.8, 2.3), (51.5, -0.1), (50.8, 4.4)], 0.05)
    return {"id": f"r{index}", "lat": latitude + 90 * (index % 200 == 199), "lon": longitude}


def _generate_embedding(rng, index):
    return struct.pack("<32f", *_sample_point(rng, _build_centers(32)))


def _generate_timestamped(rng, index):
    """Times come in several formats; some are late, far in the future or ambiguous."""
    time_ms = START_MS + 200 * index + {31: -60_000, 67: 10**10}.get(index % 100, 0)
    parsed = datetime.fromtimestamp(time_ms // 1000, UTC)
    formats = [time_ms, time_ms / 1000, parsed.isoformat(), f"{parsed:%Y/%m/%d %H:%M:%S}"]
    time = "03/04/2024" if index % 100 == 90 else _choose_item(rng, formats)
    x, y = _sample_point(rng, [(0, 0), (30, index / 100), (0, 30)])
    return {"id": f"r{index}", "x": x, "y": y, "at": time}


SCENARIOS = {
    "evolving": Scenario(_generate_evolving, {"copy_fields": "title"}, partition_count=2),
    "high-dimensional": Scenario(_generate_high_dimensional, {}),
    "model-by": Scenario(
        _generate_multi_tenant,
        {"model_by": "tenant", "max_models": 4, "expire_after": "30s", "fields": "x,y"},
    ),
    "categorical": Scenario(
        _generate_categorical,
        {
            "categorical": "protocol",
            "max_categories": 3,
            "weights": {"x": 2},
            "missing": "typical",
            "tasks": "per_partition",
        },
        partition_count=2,
    ),
    "geo": Scenario(_generate_geographic, {"metric": "geo", "fields": "lat,lon"}),
    "cosine": Scenario(_generate_embedding, {"metric": "cosine", "format": "float32"}),
    "time-field": Scenario(_generate_timestamped, {"time_field": "at", "max_age": "50s"}),
}
