import numpy as np
import pytest

from shoal.pipeline.pipeline import Pipeline
from tests.support.model_runs import generate_unit_vectors
from tests.support.record_streams import build_batch, build_settings


def generate_embeddings(seed, count, dims, topic_count=8, anisotropy=0.0):
    """Return vectors on topics that depend on `seed`, as those of one embedding model do."""
    rng = np.random.default_rng(seed)
    topics = generate_unit_vectors(rng, topic_count, dims)
    topics += anisotropy * generate_unit_vectors(rng, 1, dims)
    return topics[rng.integers(0, topic_count, count)] + 0.5 * generate_unit_vectors(
        rng, count, dims
    )


def process_vectors(*parts, metric="cosine"):
    pipeline = Pipeline(build_settings(format="float32", metric=metric), snapshots=False)
    values = [row.tobytes() for part in parts for row in part.astype("<f4")]
    return pipeline.process_batch(build_batch(pipeline, values))


@pytest.mark.parametrize(("dims", "anisotropy"), [(64, 0.0), (200, 2.0)])
def test_new_region_is_reported_once_with_remedy(dims, anisotropy):
    old, new = (generate_embeddings(seed, 1100, dims, anisotropy=anisotropy) for seed in (0, 1))
    output = process_vectors(old, new)
    assert output.embedding_changes == ["region"] and "shoal reset" in output.notices[-1].message


@pytest.mark.parametrize(("is_normalized", "expected"), [(True, ["region"]), (False, [])])
def test_new_region_under_euclidean_metric_is_reported_only_for_unit_vectors(
    is_normalized, expected
):
    vectors = np.vstack([generate_embeddings(seed, 1100, 48) for seed in (0, 1)])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) if is_normalized else 1
    assert process_vectors(vectors, metric="euclidean").embedding_changes == expected


def test_burst_on_one_new_topic_is_not_reported():
    old, burst = generate_embeddings(0, 1500, 64), generate_embeddings(1, 700, 64, topic_count=1)
    assert process_vectors(old, burst).embedding_changes == []


@pytest.mark.parametrize(("count", "expected"), [(2, []), (100, ["length"])])
def test_new_length_is_rejected_and_reported_unless_stray(count, expected):
    output = process_vectors(generate_embeddings(0, 50, 32), generate_embeddings(1, count, 48))
    assert output.embedding_changes == expected and len(output.rejections) == count
