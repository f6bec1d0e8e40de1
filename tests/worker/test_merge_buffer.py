from unittest.mock import Mock

import numpy as np
import pytest

from shoal.kafka.broker import FetchResult, RawRecords
from shoal.pipeline.clock import PartitionClocks
from shoal.worker.merge_buffer import MergeBuffer
from tests.support.record_streams import START_MS

ROWS = np.arange(1000)
TIMES = START_MS + 50 * ROWS
HOUR_MS, YEARS_MS = 3_600_000, 1_500_000_000_000


def merge_partitions(times_by_partition, fetch_size=1000, batch_size=10_000):
    """Return the (partition, offset) pairs of a backlog in merged order."""
    buffer, order = MergeBuffer(Mock(), PartitionClocks(), lambda _, times: times), []
    for partition in range(len(times_by_partition)):
        buffer.add_partition(partition, 0)
    for start in range(0, len(ROWS), fetch_size):
        rows = ROWS[start : start + fetch_size]
        for partition, times in enumerate(times_by_partition):
            empty, end = np.full(len(rows), None), int(rows[-1]) + 1
            records = RawRecords(
                values=empty,
                keys=empty,
                partition=rows * 0 + partition,
                offset=rows,
                time=times[rows],
            )
            fetch = FetchResult(
                records=records, nbytes=0, position=end, end_offset=1000, at_end=end == 1000
            )
            buffer.add_fetches({partition: fetch})
            while merged := buffer.pop_ready(batch_size):
                order += zip(merged.partition.tolist(), merged.offset.tolist(), strict=True)
    return order


@pytest.mark.parametrize("skew_ms", [HOUR_MS, YEARS_MS, -YEARS_MS])
@pytest.mark.parametrize(
    "is_wrong",
    [(ROWS >= 100) & (ROWS < 184), (ROWS >= 100) & (ROWS % 10 < 3)],
    ids=["run", "minority"],
)
def test_merge_with_wrong_clock_in_one_partition_delays_neither(is_wrong, skew_ms):
    order = merge_partitions([TIMES + is_wrong * skew_ms, TIMES])
    assert max(abs(index / 2 - offset) for index, (_, offset) in enumerate(order)) < 50


def test_merge_with_clock_that_goes_back_is_independent_of_fetch_and_batch_sizes():
    times = [
        TIMES + ((ROWS >= 100) & (ROWS < 400)) * YEARS_MS,
        TIMES + (ROWS >= 700) * 2 * YEARS_MS,
    ]
    order = merge_partitions(times)
    assert order[-1] == (1, 999) and order == merge_partitions(times, fetch_size=7, batch_size=3)
    assert [offset for partition, offset in order if partition == 0] == ROWS.tolist()
