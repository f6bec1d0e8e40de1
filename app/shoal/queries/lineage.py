"""Traces a cluster id through splits, merges and deaths to its live successors."""

from collections.abc import Iterable
from typing import NamedTuple

from shoal.history.messages import ROUTINE_EVENT_TYPES, Event, get_ended_ids, get_involved_ids


class Lineage(NamedTuple):
    events: list[Event]  # the id's own events, and its successors' splits, merges and deaths
    successor_ids: list[int]  # live ids, including the traced id if it is live


def trace_lineage(cluster_id: int, events_since_birth: Iterable[Event], seq: int = -1) -> Lineage:
    """Trace `cluster_id` through the events from its birth on, keeping only the related ones.

    Clusters that split off at or before `seq` are not successors.
    """
    events, successor_ids = [], {cluster_id}
    for event in events_since_birth:
        involved_ids = get_involved_ids(event)
        if successor_ids.isdisjoint(involved_ids):
            continue
        if cluster_id in involved_ids or event["type"] not in ROUTINE_EVENT_TYPES:
            events.append(event)
        if event["type"] == "merged":
            successor_ids.add(event["cluster"])
        elif event["type"] == "split" and event["cluster"] in successor_ids and event["seq"] > seq:
            successor_ids.update(event["into"])
        successor_ids.difference_update(get_ended_ids(event))
        if not successor_ids:
            break
    return Lineage(events, sorted(successor_ids))
