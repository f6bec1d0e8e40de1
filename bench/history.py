"""`python -m bench.history`: response times of `shoal history` and the page after a month.

The pipeline clusters two simulated streams, and its snapshots and events go to topics with the
settings of topics.yaml. Commands are timed as new processes, and the page in headless Chromium.
CPU time is also reported where possible, because other load on the machine affects it less.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import click
import numpy as np
from confluent_kafka.admin import AdminClient

from bench.options import DEFAULT_BROKERS
from bench.processes import time_shoal_command
from bench.topic import delete_topics
from shoal.kafka.topics import Topics, load_topic_specs
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.settings.connection import ConnectionSettings
from shoal.testing import SCRIPTED_SETTINGS, scripted_stream
from shoal.web.server import serve_page
from tests.support.blobs import generate_blob_records
from tests.support.browser import launch_chromium
from tests.support.pipeline_runs import PipelineRun, Publisher

MONTH_MS = 30 * 86_400_000
QUERIES = ("", "--list", "--at 20d", "--since 30d", "--horizon 1h", "--horizon 30d")

type Workload = tuple[list[dict[str, Any]], dict[str, Any]]  # records and settings


def generate_times(count: int) -> IntArray:
    """Spread times over the last 30 days. The last hour is dense, to fill the pyramid."""
    now_ms = time.time_ns() // 10**6
    sparse_times = np.linspace(now_ms - MONTH_MS, now_ms - 3_600_000, count - 7200)
    return np.append(sparse_times, np.linspace(now_ms - 3_599_500, now_ms, 7200)).astype(np.int64)


def generate_evolving_workload() -> Workload:
    times = generate_times(48_000).tolist()
    pairs = zip(islice(scripted_stream(), len(times)), times, strict=True)
    return [record | {"time": time_ms} for record, time_ms in pairs], SCRIPTED_SETTINGS


def generate_many_cluster_workload() -> Workload:
    """Generate 500 clusters. Records come in bursts, to keep the snapshots to a few hundred."""
    times = np.repeat(generate_times(40_000)[::200], 200)
    grid_points = 30 * np.indices((25, 20)).reshape(2, -1).T
    centers = grid_points + np.random.default_rng(0).uniform(0, 10, (500, 2))
    settings = {"engine": "single-pass", "single-pass": {"threshold": 8}, "scale": "none"}
    return generate_blob_records(times, centers), settings


@contextmanager
def publish_workload(brokers: str, workload: Workload) -> Iterator[ConnectionSettings]:
    """Cluster `workload` into temporary topics, and yield the settings that read them."""
    records, settings = workload
    name = f"bench-history-{time.time_ns()}"
    publisher = Publisher(brokers, name, load_topic_specs(name)[Topics(name).snapshots].preferred)
    try:
        run, snapshot_bytes = PipelineRun(**settings), 0
        for start in range(0, len(records), 2000):
            outputs = run.feed_records(records[start : start + 2000])
            publisher.publish_outputs(outputs)
            for output in outputs:
                snapshot_bytes += sum(len(write.value or b"") for write in output.writes)
                output.writes.clear()
        counts = f"{run.pipeline.cluster_count} clusters, {len(run.events):,} events"
        print(f"{counts}, {snapshot_bytes / 1e6:.0f} MB of snapshots written")
        yield ConnectionSettings(brokers=brokers, name=name)
    finally:
        delete_topics(AdminClient({"bootstrap.servers": brokers}), prefix=f"{name}.")


def time_queries(connection: ConnectionSettings, repeat_count: int) -> None:
    flags = "--brokers", connection.brokers, "--name", connection.name
    for query in QUERIES:
        timing = time_shoal_command("history", *flags, *query.split(), repeat_count=repeat_count)
        print(f"  shoal history {query:<14} {timing.wall_s:5.2f} s  (CPU {timing.cpu_s:.2f} s)")


def print_page_timing(title: str, seconds: FloatArray) -> None:
    print("  {:<28} {:5.2f} s  (CPU: page {:.2f} s, server {:.2f} s)".format(title, *seconds))


def time_page(connection: ConnectionSettings) -> None:
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 760})
        page.set_default_timeout(120_000)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def read_clocks() -> FloatArray:
            """Return the wall clock, the page's CPU time and the server's CPU time."""
            metrics = session.send("Performance.getMetrics")["metrics"]
            page_cpu_s = next(m["value"] for m in metrics if m["name"] == "TaskDuration")
            return np.array([time.perf_counter(), page_cpu_s, time.process_time()])

        start = read_clocks()
        with serve_page(connection, port=0) as url:
            print_page_timing("server reads the topics", (ready := read_clocks()) - start)
            page.goto(url)
            page.wait_for_selector("body[data-shown]")
            print_page_timing("page opens", read_clocks() - ready)
            snapshots = page.evaluate("fetch('api/view').then((r) => r.json())")["snapshots"]
            durations = []
            for index in range(len(snapshots) - 2, len(snapshots) - 12, -1):
                start, seq = read_clocks(), snapshots[index]["seq"]
                page.locator("#slider").fill(str(index))
                page.wait_for_function(f"() => document.body.dataset.shown == {seq}")
                durations.append(read_clocks() - start)
            print_page_timing("a move of the slider", np.median(durations, axis=0))


@click.command(help=__doc__)
@click.option("--brokers", default=DEFAULT_BROKERS, show_default=True)
@click.option("--repeats", "repeat_count", default=3, show_default=True, help="Runs per command.")
def main(brokers: str, repeat_count: int) -> None:
    for generate_workload in (generate_evolving_workload, generate_many_cluster_workload):
        with publish_workload(brokers, generate_workload()) as connection:
            time_queries(connection, repeat_count)
            time_page(connection)


if __name__ == "__main__":
    main()
