from itertools import batched

import numpy as np
import pytest

from shoal import Clusterer
from tests.support.record_streams import START_MS, generate_xy_records, run_pipeline


@pytest.mark.parametrize(("item_count", "batch_size"), [(1, 50), (7, 1), (100, 3)])
def test_exploded_items_get_same_labels_as_separate_records(item_count, batch_size):
    records = generate_xy_records(700, seed=item_count)
    messages = [{"body": {"rows": items}} for items in batched(records, item_count, strict=True)]
    result = run_pipeline(
        messages, times=np.zeros(700)[::item_count], batch_size=batch_size, explode="body.rows"
    )
    assert result.cluster_ids == run_pipeline(records, times=np.zeros(700)).cluster_ids
    locations = [(item["offset"], item["item_index"]) for item in result.assignments]
    assert locations == [divmod(row, item_count) for row in range(700)]
    assert Clusterer(explode="body.rows").update(messages).cluster.shape == (700,)


def test_explode_gives_one_outcome_per_item_or_unusable_record():
    good, too_many = {"x": 1, "y": 2}, {"m": [{}] * 10_001}
    messages = [{"m": [good, 5, {"x": True, "y": 1}, good]}, {"m": []}, {"m": 3}, b"{", None]
    messages += [too_many, b'{"m":[{"x":Infinity,"y":1},{"x":1,"y":2}]}']
    result = run_pipeline(messages, explode="m", fields="x,y")
    accepted = [(item["offset"], item["item_index"]) for item in result.assignments]
    rejected = [(item["offset"], item["item_index"]) for item in result.rejections]
    assert accepted == [(0, 0), (0, 3), (6, 1)]
    assert rejected == [(0, 1), (0, 2), *((offset, None) for offset in range(1, 6)), (6, 0)]
    assert [item["value"] for item in result.rejections[1:3]] == ['{"x":true,"y":1}', '{"m":[]}']
    assert "infinite" in result.rejection_reasons[6]


def test_exploded_items_inherit_named_fields_unless_they_have_them():
    items = [{"x": 1}, {"x": 2, "at": START_MS + 5, "tags": {"site": "b"}}]
    message = {"at": START_MS, "tags": {"site": "a"}, "points": items}
    result = run_pipeline([message], explode="points", time_field="at", model_by="tags.site")
    outcomes = [(item["model"], item["time"]) for item in result.assignments]
    assert outcomes == [("a", START_MS), ("b", START_MS + 5)]


@pytest.mark.parametrize("envelope", [{}, {"count": 2}])
def test_array_of_records_without_explode_names_that_setting(envelope):
    result = run_pipeline([envelope | {"my rows": generate_xy_records(2)}] * 20)
    assert "--set 'explode=my rows'" in f"{result.rejection_reasons.get(0)} {result.notice_text}"
