"""Passes each model its rows of a batch, and merges the results back into input order."""

from collections.abc import Callable
from itertools import chain
from operator import itemgetter

import numpy as np

from shoal.decoding.records import DecodedRecords, Notice
from shoal.history.messages import Event
from shoal.model.result import ModelResult, concatenate_labels
from shoal.pipeline.feeding import RowNotices
from shoal.pipeline.labels import LabeledBatch
from shoal.state import KeyedRecord


def update_groups(
    feed_model: Callable[[str, DecodedRecords], tuple[ModelResult, RowNotices]],
    groups: dict[str, list[int]],
    records: DecodedRecords,
    labeled: LabeledBatch,
) -> None:
    """Update each model with its rows, and write the results to `labeled` in input order."""
    order = np.fromiter(chain.from_iterable(groups.values()), np.int64)
    records = records.select_rows(order)
    results, start = [], 0
    events: list[tuple[int, Event]] = []
    writes: list[tuple[int, KeyedRecord]] = []
    notices: RowNotices = []
    for name, rows in groups.items():
        span = slice(start, start := start + len(rows))
        result, model_notices = feed_model(name, records.select_rows(span))
        notices += [(rows[row], notice) for row, notice in model_notices]
        results.append(result)
        events += zip(map(rows.__getitem__, result.event_rows), result.events, strict=True)
        writes += zip(map(rows.__getitem__, result.write_rows), result.writes, strict=True)
    labeled.set_rows(order, concatenate_labels(results))
    labeled.seq[order] = [
        result.first_seq + row for result in results for row in range(len(result.cluster))
    ]
    labeled.events = [event for _, event in sorted(events, key=itemgetter(0))]
    labeled.writes = [write for _, write in sorted(writes, key=itemgetter(0))]
    labeled.notices = sort_notices(notices)


def sort_notices(notices: RowNotices) -> list[Notice]:
    return [notice for _, notice in sorted(notices, key=itemgetter(0))]
