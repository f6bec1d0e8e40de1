"""The experiments of Zhang, Zhou, Wu and Zhao: three public streams, and a generated one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.papers.common import ResultTable, load_dataset, run_peer, run_stream, score_run
from shoal import Clusterer
from shoal.numeric.arrays import FloatArray, IntArray

# Centroid memory, reach and cores, as published. The daily activities take PAMAP2's.
PUBLISHED_SETTINGS = {
    "kddcup99_10pct": (0.96, 64, 6),
    "covertype": (0.97, 144, 12),
    "daily_activities": (0.87, 5, 12),
}
REACH_PER_SIDE = 0.64  # KDD's; the other two cell sizes are not given
MAX_DELAY_RECORDS = 10_000  # chosen so that about five activities overlap
LIFETIMES_S = ((0, 55), (0, 55), (54, 85), (84, 116))  # in seconds, at 1,000 records a second
NOISE_SHARE = 0.1


def run_experiments(data_directory: Path, record_count: int) -> Iterator[ResultTable]:
    for name in PUBLISHED_SETTINGS:
        yield _run_public_stream(data_directory, name, record_count)
    yield from _run_lifetime_stream()


def _run_public_stream(data_directory: Path, name: str, record_count: int) -> ResultTable:
    points, labels = load_dataset(data_directory, name, record_count)
    if name == "daily_activities":
        # In file order each block holds one activity, and any labeling of it would be pure.
        delays = np.random.default_rng(0).integers(MAX_DELAY_RECORDS, size=len(points))
        order = np.argsort(np.arange(len(points)) + delays, kind="stable")
        points, labels = points[order], labels[order]
    memory, reach, cores = PUBLISHED_SETTINGS[name]
    published = {
        "cell_size": reach / REACH_PER_SIDE,
        "reach": reach,
        "centroid_memory": memory,
        "max_cores": cores,
        "decay": 0.998,
        "axes": points.shape[1],
    }
    results = {}
    for title, scale, options in (
        ("paper's settings", "none", published),
        ("defaults", "auto", {}),
    ):
        for coupling in (True, False):
            results[f"{title}, coupling {'on' if coupling else 'off'}"] = run_stream(
                points, engine="gcstream", scale=scale, gcstream={**options, "coupling": coupling}
            )
    results |= {
        f"river {peer_name}": run_peer(peer_name, points, labels)
        for peer_name in ("DBSTREAM", "DenStream")
    }
    rows = [{"method": title, **score_run(points, labels, r)} for title, r in results.items()]
    return ResultTable(f"gcstream on the first {len(points):,} records of {name}", rows)


def _run_lifetime_stream() -> Iterator[ResultTable]:
    points, labels = generate_lifetime_stream()
    rows = []
    for title, options in (("defaults", {}), ("coupling off", {"coupling": False})):
        result = run_stream(points, engine="gcstream", gcstream=options)
        rows.append({"method": title, **score_run(points, labels, result)})
    yield ResultTable("gcstream on four clusters that come and go in 10% noise", rows)
    events = Clusterer(engine="gcstream").update(points).events
    yield ResultTable(
        f"Its births, deaths, splits and merges; the clusters live for the seconds {LIFETIMES_S}",
        [
            {"second": f"{event['seq'] / 1000:.1f}", "event": event["type"], "id": event["cluster"]}
            for event in events
            if event["type"] not in ("moved", "resized")
        ],
    )


def generate_lifetime_stream(seed: int = 0) -> tuple[FloatArray, IntArray]:
    """Generate a disc inside an open ring, then a wave, then an ellipse, in a square of side 100.

    The counts, times and noise share are the paper's. Its figure of the shapes is not available.
    """
    rng = np.random.default_rng(seed)
    times_s = np.arange(LIFETIMES_S[-1][1] * 1000) / 1000
    is_live = np.array([(start <= times_s) & (times_s < end) for start, end in LIFETIMES_S])
    labels = np.argmax(is_live * (1 + rng.random(is_live.shape)), axis=0)
    u, v = rng.random((2, len(times_s)))
    disc = np.sqrt(v) * np.exp(2j * np.pi * u)
    shapes = (
        25 + 72j + 6 * disc,
        25 + 72j + (15 + 4 * v) * np.exp(1.5j * np.pi * u),
        20 + 60 * u + 1j * (18 + 8 * np.sin(3 * np.pi * u) + 7 * v),
        75 + 70j + 14 * disc.real + 8j * disc.imag,
    )
    positions = np.choose(labels, shapes)
    points = np.column_stack([positions.real, positions.imag])
    is_noise = rng.random(len(times_s)) < NOISE_SHARE
    points[is_noise], labels[is_noise] = rng.uniform(0, 100, (is_noise.sum(), 2)), -1
    return points, labels
