"""The experiments of Gao, Zhang and Zou: `sndstream` on two public streams."""

from collections.abc import Iterator
from pathlib import Path

from bench.papers.common import ResultTable, load_dataset, run_peer, run_stream, score_run
from bench.papers.gcstream import generate_lifetime_stream
from bench.papers.shapes import SNDSTREAM_PAPER_OPTIONS

MIN_SHARED = {"kddcup99_10pct": 4, "covertype": 6}
WINDOW_SIZES = 500, 1_000, 2_000  # the paper's sizes are in figures that are not available


def run_experiments(data_directory: Path, record_count: int) -> Iterator[ResultTable]:
    for name, min_shared in MIN_SHARED.items():
        points, labels = load_dataset(data_directory, name, record_count)
        published = {
            "sndstream": SNDSTREAM_PAPER_OPTIONS | {"min_shared": min_shared},
            "scale": "none",
        }
        results = {
            f"paper's settings, window {size:,}": run_stream(
                points, engine="sndstream", window=size, **published
            )
            for size in WINDOW_SIZES
        }
        results["defaults"] = run_stream(points, engine="sndstream")
        results |= {
            f"river {peer_name}": run_peer(peer_name, points, labels)
            for peer_name in ("DBSTREAM", "DenStream")
        }
        rows = [{"method": title, **score_run(points, labels, r)} for title, r in results.items()]
        yield ResultTable(f"sndstream on the first {len(points):,} records of {name}", rows)
    points, labels = generate_lifetime_stream()
    result = run_stream(points, engine="sndstream")
    row = {"method": "defaults", **score_run(points, labels, result)}
    yield ResultTable("sndstream on four clusters that come and go in 10% noise", [row])
