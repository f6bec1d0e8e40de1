"""The totals of the records between two snapshots, whose layouts may differ."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from shoal.features.layout import Layout
from shoal.history.cluster_totals import Totals
from shoal.history.messages import Event, LastTotals
from shoal.queries.snapshot import Snapshot


def subtract_totals(
    start: Snapshot | None, end: Snapshot, events: list[Event]
) -> dict[int, Totals]:
    """Return the totals of the records between `start` and `end`, by cluster id, in `end`'s layout.

    An id that ended in between is absent from `end`; the event that ended it has its final totals.
    """
    earlier, later = start.totals if start else {}, end.totals
    later.update(_convert_final_totals(events, start, end))
    differences = {}
    for cluster_id, totals in sorted(later.items()):
        previous = earlier.get(cluster_id)
        if totals.record_count <= (previous.record_count if previous else 0):
            continue
        if start and previous:
            previous = _convert_layout(previous, start.layout, end.layout, totals)
        differences[cluster_id] = totals.subtract_earlier(previous) if previous else totals
    return differences


def _convert_final_totals(
    events: list[Event], start: Snapshot | None, end: Snapshot
) -> Iterator[tuple[int, Totals]]:
    """Yield the totals of the ended ids. Those in neither snapshot's layout are omitted."""
    layouts = [snapshot.layout for snapshot in (end, start) if snapshot]
    overall = Totals(1, end.projection.origin, np.zeros(end.layout.dims))
    for event in events:
        if event["type"] == "died" or event["type"] == "merged":
            for final in event["totals"]:
                mean, squares = np.array(final["mean"], float), np.array(final["squares"], float)
                totals = Totals(final["count"], mean, squares)
                if layout := next(filter(partial(_has_layout, final), layouts), None):
                    yield final["id"], _convert_layout(totals, layout, end.layout, overall)


def _has_layout(final: LastTotals, layout: Layout) -> bool:
    mean = np.array(final["mean"], float)
    is_same_width = len(mean) == layout.dims
    return is_same_width and list(final["centre"] or ()) == list(layout.describe_center(mean))


def _convert_layout(totals: Totals, source: Layout, target: Layout, defaults: Totals) -> Totals:
    """Match columns by name. One that `source` lacks takes the mean and variance of `defaults`."""
    if source.column_names == target.column_names:
        return totals
    columns = target.find_columns(source)
    default_squares = np.square(defaults.deviation) * totals.record_count
    return Totals(
        totals.record_count,
        np.where(columns >= 0, totals.mean[columns], defaults.mean),
        np.where(columns >= 0, totals.squared_deviations[columns], default_squares),
    )
