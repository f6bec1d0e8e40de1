"""Times Shoal and its peers. Each labels a block of records and then learns from it.

The timer counts the CPU time of all threads, and runs only during the learner's calls.
"""

import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from numba.core import event
from threadpoolctl import threadpool_limits

from bench.options import CACHE_DIRECTORY
from bench.processes import run_command
from bench.river_peer import create_dbstream, label_then_learn
from bench.tables import MIN_ARI
from shoal import Clusterer
from shoal.evaluation.measures import block_rand
from shoal.numeric.arrays import FloatArray, IntArray

BLOCK_SIZE = 500
_COMPILATION_RECORDS = 12_000
_HDBSCAN_WINDOW = 2000
_MOA_DIRECTORY = Path(__file__).parent / "moa"


@dataclass(frozen=True)
class LabeledStream:
    name: str
    points: FloatArray
    labels: IntArray
    min_ari: float = MIN_ARI

    @property
    def peer_points(self) -> FloatArray:
        """The peers do not scale fields, so KDD is standardized for them before timing."""
        if self.name != "KDD":
            return self.points
        deviation = self.points.std(axis=0)
        return (self.points - self.points.mean(axis=0)) / np.where(deviation > 0, deviation, 1)


@dataclass(frozen=True)
class Timing:
    rate: float  # records per CPU second
    ari: float  # adjusted Rand index


def time_learner[Block](
    learn_block: Callable[[Block], Sequence[int] | IntArray],
    blocks: Iterable[Block],
    labels: IntArray,
) -> Timing:
    predictions, cpu_s = [], 0.0
    faiss.omp_set_num_threads(1)
    with threadpool_limits(1):
        for block in blocks:
            start = time.process_time()
            predictions.append(learn_block(block))
            cpu_s += time.process_time() - start
    ari = block_rand(labels, np.concatenate(predictions), skip=min(2000, len(labels) // 2))
    return Timing(len(labels) / cpu_s, ari)


def split_blocks(points: FloatArray, size: int = BLOCK_SIZE) -> Iterable[FloatArray]:
    return (points[start : start + size] for start in range(0, len(points), size))


def time_shoal(
    stream: LabeledStream, batch_size: int = BLOCK_SIZE, untimed_count: int = 0, **settings: Any
) -> Timing:
    """Time `Clusterer`, after it has learned the first `untimed_count` records."""
    Clusterer(**settings).update(stream.points[:_COMPILATION_RECORDS])
    model = Clusterer(**settings)
    for block in split_blocks(stream.points[:untimed_count], 5000):
        model.update(block)
    blocks = split_blocks(stream.points[untimed_count:], batch_size)
    labels = stream.labels[untimed_count:]
    with event.install_recorder("numba:compiler_lock") as compilations:
        timing = time_learner(lambda block: model.update(block).cluster, blocks, labels)
    if compilations.buffer:  # a kernel was compiled or loaded during the measurement
        return time_shoal(stream, batch_size, untimed_count, **settings)
    return timing


def time_river(stream: LabeledStream) -> Timing:
    model = create_dbstream(stream.name)
    blocks = (
        [dict(enumerate(point)) for point in block.tolist()]
        for block in split_blocks(stream.peer_points)
    )
    return time_learner(lambda block: label_then_learn(model, block), blocks, stream.labels)


def time_hdbscan(stream: LabeledStream) -> Timing:
    """Refit fast-hdbscan for each block, on a window that ends with that block."""
    import numba
    from fast_hdbscan import fast_hdbscan

    numba.set_num_threads(1)
    points = stream.peer_points

    def label_block(start: int) -> IntArray:
        window_start = max(0, start + BLOCK_SIZE - _HDBSCAN_WINDOW)
        window = points[window_start : start + BLOCK_SIZE]
        # Weights keep it on its k-d tree above 30 dimensions, where it would need pynndescent.
        weights = np.ones(len(window), np.float32) if window.shape[1] > 30 else None
        labels: IntArray = fast_hdbscan(window, min_cluster_size=25, sample_weights=weights)[0]
        return labels[start - window_start :]

    label_block(0)  # compiles before the measurement
    return time_learner(label_block, range(0, len(points), BLOCK_SIZE), stream.labels)


def time_clustree(stream: LabeledStream) -> Timing:
    """Run MOA's ClusTree in a Java process, given the number of classes above 1% of the stream."""
    jar_directory = CACHE_DIRECTORY / "moa"
    if not any(jar_directory.glob("moa-*.jar")):
        goal = ("dependency:copy-dependencies", f"-DoutputDirectory={jar_directory}")
        run_command("mvn", "--quiet", "--batch-mode", "--file", _MOA_DIRECTORY / "pom.xml", *goal)
    class_sizes = np.bincount(stream.labels[stream.labels >= 0])
    class_count = int((class_sizes > len(stream.labels) / 100).sum())
    java = ("java", "-XX:+UseSerialGC", "-cp", jar_directory / "*")
    with tempfile.NamedTemporaryFile() as file:
        stream.peer_points.astype(">f8").tofile(file.name)
        arguments = (file.name, *stream.points.shape, class_count)
        stdout = run_command(*java, _MOA_DIRECTORY / "TimeClusTree.java", *arguments)
    cpu_s, *predictions = stdout.split()
    ari = block_rand(stream.labels, np.array(predictions, np.int64))
    return Timing(len(predictions) / float(cpu_s), ari)
