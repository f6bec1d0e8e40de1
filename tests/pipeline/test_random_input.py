"""Combines the input features at random, on streams whose fields come and go."""

import numpy as np
import pytest

from shoal.state import pack_state
from tests.support.record_streams import START_MS, generate_points, run_pipeline

SETTING_CHOICES = [
    [{}, {"entity_field": "key"}, {"entity_field": "unit"}],
    [{}, {"model_by": "tenant"}, {"model_by": "tenant", "max_models": 2, "expire_after": "20s"}],
    [{}, {"missing": "zero"}, {"missing": "typical"}, {"missing_values": "-1"}],
    [{}, {"max_age": "30s"}, {"window": 64}],
    [{}, {"categorical": "kind"}, {"periodic": {"b": 24}}, {"metric": "cosine"}],
    [{}, {}, {"engine": "sknn"}, {"scale": "standard"}],
]


def generate_unruly_records(rng, count):
    records = []
    starts, ends = rng.integers(-count, count, 5), rng.integers(count // 3, 2 * count, 5)
    for row, (a, b, c) in enumerate(generate_points(count, 3, rng.integers(99)).tolist()):
        values = {
            "b": b,
            "c": 2**c,
            "serial": 10**6 + row % 9 * 7919,
            "total": 5 * row,
            "v": [a, b],
        }
        spans = zip(values.items(), starts, ends, strict=True)
        record = {"a": a} | {
            name: value for (name, value), start, end in spans if start <= row < end
        }
        if rng.random() < 0.15:
            record[str(rng.choice(list(record)))] = [None, -999, -1, "NA", True][rng.integers(5)]
        tenant = (row // 150 + int(rng.random() < 0.1)) % 3
        record |= {"unit": f"u{rng.integers(60)}", "tenant": tenant, "kind": "ab"[row > count / 2]}
        records.append(None if rng.random() < 0.03 else record)
    return records


@pytest.mark.parametrize("seed", range(8))
def test_random_settings_give_one_outcome_each_independently_of_batching(seed):
    rng, settings = np.random.default_rng(seed), {}
    for choices in SETTING_CHOICES:
        settings |= choices[rng.integers(len(choices))]
    records = generate_unruly_records(rng, 700)
    settings["keys"] = [b"u%d" % unit for unit in rng.integers(0, 60, 700)]
    settings["times"] = START_MS + 200 * np.arange(700)
    expected = run_pipeline(records, **settings)
    offsets = [outcome["offset"] for outcome in expected.assignments + expected.rejections]
    assert sorted(offsets) == list(range(700))
    result = run_pipeline(records, batch_size=int(rng.integers(5, 90)), restart=True, **settings)
    assert result == expected
    assert pack_state(result.pipeline.to_state()) == pack_state(expected.pipeline.to_state())
    result.pipeline.flush()
