"""Queries over one model's history. Each result is plain data and lists the snapshots used."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shoal.errors import ShoalError
from shoal.history.cluster_totals import NOISE_ID, Totals
from shoal.history.messages import (
    EVENT_TYPES,
    ROUTINE_EVENT_TYPES,
    Cluster,
    Event,
    get_involved_ids,
    get_new_ids,
)
from shoal.queries.macro import recluster_snapshot
from shoal.queries.snapshot import Snapshot
from shoal.queries.table import apply_events, get_latest_time, get_novel_ids
from shoal.queries.totals import subtract_totals
from shoal.settings.base import parse_duration_ms
from shoal.timestamps import parse_time

type QueryResult = dict[str, Any]
# Epoch milliseconds, or text: ISO 8601, epoch, or a duration before the newest snapshot.
type TimeSpec = int | str

_RESIZE_FACTOR = 1.25  # the size ratio above which a cluster is reported as grown or shrunk
_START_POSITION = {"time": None, "seq": 0, "number": 0}
_REPORTED_EVENT_KEYS = (
    *("number", "seq", "time", "cluster", "into", "from", "reason", "resembles"),
    *("recent_rate", "baseline_rate"),
)


class History:
    """A model's snapshots, oldest first, and its events.

    `read_events` yields the events newest first, and is consumed only as far as a query needs.
    `now_ms` is the wall-clock time from which a result's `age_ms` is computed.
    """

    def __init__(
        self,
        model: str,
        snapshots: list[Snapshot],
        read_events: Callable[[], Iterator[Event]],
        now_ms: int,
    ) -> None:
        self.model = model
        self.snapshots = snapshots
        self._read_events = read_events
        self._now_ms = now_ms

    def listing(self) -> QueryResult:
        """Return the position, ticks and cluster count of every snapshot."""
        rows = [
            snapshot.get_position()
            | {
                "ticks": [snapshot.first_tick, snapshot.tick],
                "clusters": len(snapshot.state["ids"]),
            }
            for snapshot in self.snapshots
        ]
        return self._build_header(self.snapshots[-1:]) | {"snapshots": rows}

    def at(self, when: TimeSpec | None = None) -> QueryResult:
        """Return the clusters at `when`, or the live clusters if `when` is None."""
        snapshot = self.find_snapshot(when)
        events = self._read_events_between(snapshot, None) if snapshot and when is None else []
        clusters = list(apply_events(snapshot, events).values())
        return self._build_header([snapshot] if snapshot else [], events) | {"clusters": clusters}

    def since(self, when: TimeSpec, until: TimeSpec | None = None) -> QueryResult:
        """Return the events, in brief, and the changed clusters from `when` to `until`."""
        start, end = self._find_range(self._resolve_time(when), until)
        events = self._read_events_between(start, None if until is None else end) if end else []
        before, after = apply_events(start, []), apply_events(end, events)
        header = self._build_header([start, end] if end else [], events)
        changes = _group_events_by_type(events) | _compare_clusters(before, after, events)
        return header | changes | {"clusters": list(after.values())}

    def horizon(self, length: int | str, until: TimeSpec | None = None) -> QueryResult:
        """Summarize the records of the `length` before `until`, by assigned cluster id."""
        length_ms, end = _parse_horizon_ms(length), self.find_snapshot(until)
        if end is None:
            empty: QueryResult = {"records": 0, "missing": 0, "noise": None, "clusters": []}
            return self._build_header([]) | empty
        start, _ = self._find_range(_require_time(end) - length_ms, until)
        record_count = end.seq - (start.seq if start else 0)
        totals_by_id = subtract_totals(start, end, self._read_events_between(start, end))
        rows = _describe_totals(totals_by_id, record_count, end)
        noise = rows.pop(NOISE_ID, None)
        return self._build_header([start, end]) | {
            "records": record_count,
            "missing": record_count - sum(totals.record_count for totals in totals_by_id.values()),
            "noise": noise,
            "clusters": list(rows.values()),
        }

    def macro(
        self, method: str, count: int | None = None, when: TimeSpec | None = None
    ) -> QueryResult:
        """Recluster the weighted summaries of the snapshot at `when` with an offline `method`."""
        snapshot = self.find_snapshot(when)
        clusters = recluster_snapshot(snapshot, method, count) if snapshot else []
        header = self._build_header([snapshot] if snapshot else [])
        return header | {"macro": method, "clusters": clusters}

    def find_snapshot(self, when: TimeSpec | None) -> Snapshot | None:
        """Return the snapshot for `when`, or the oldest if the pyramid has evicted that time."""
        if when is None or not self.snapshots:
            return self.snapshots[-1] if self.snapshots else None
        time_ms, oldest = self._resolve_time(when), self.snapshots[0]
        fallback = oldest if time_ms >= self._get_start_time() else None
        return self._find_covering_snapshot(time_ms) or fallback

    def _find_covering_snapshot(self, time_ms: int) -> Snapshot | None:
        """Return the latest snapshot at or before `time_ms`, or, if `time_ms` lies in an idle
        period, the snapshot that ended that period."""
        if not self.snapshots or time_ms < self._get_start_time():
            return None
        timed = [snapshot for snapshot in self.snapshots if snapshot.time is not None]
        previous = next((s for s in reversed(timed) if _require_time(s) <= time_ms), None)
        if previous and time_ms - _require_time(previous) <= previous.state["tick_ms"]:
            return previous
        covering = (s for s in timed if s.first_tick <= time_ms // s.state["tick_ms"] <= s.tick)
        return next(covering, previous)

    def _find_range(
        self, start_ms: int, until: TimeSpec | None
    ) -> tuple[Snapshot | None, Snapshot | None]:
        start, end = self._find_covering_snapshot(start_ms), self.find_snapshot(until)
        if start and (end is None or end.seq < start.seq):
            raise ShoalError("the time range ends before it starts; give --since an earlier time")
        return start, end

    def _read_events_between(self, start: Snapshot | None, end: Snapshot | None) -> list[Event]:
        """Return the events oldest first, with only each cluster's last move and last resize."""
        first_number = start.number if start else 0
        if end and end.number == first_number:
            return []
        events: dict[object, Event] = {}
        for event in self._read_events():
            number, event_type = event["number"], event["type"]
            is_in_range = number >= first_number and (end is None or number < end.number)
            if is_in_range and event_type in EVENT_TYPES:
                is_routine = event_type in ROUTINE_EVENT_TYPES
                events.setdefault((event_type, event["cluster"]) if is_routine else number, event)
            if number <= first_number:
                break
        return list(reversed(events.values()))

    def _get_start_time(self) -> int:
        _require_time(self.snapshots[-1])
        return int(self.snapshots[-1].state["started"])

    def _resolve_time(self, when: TimeSpec) -> int:
        if isinstance(when, int):
            return when
        duration = when.removeprefix("-").removesuffix(" ago")
        try:
            age_ms = 0 if when == "now" else parse_duration_ms(duration)
        except ValueError:
            return _parse_absolute_time(when)
        return (_require_time(self.snapshots[-1]) if self.snapshots else self._now_ms) - age_ms

    def _build_header(
        self, snapshots: Sequence[Snapshot | None], events: Sequence[Event] = ()
    ) -> QueryResult:
        """Return the keys that all results share. A None in `snapshots` is the model's start."""
        time_ms = get_latest_time(snapshots[-1] if snapshots else None, events)
        return {
            "model": self.model,
            "time": time_ms,
            "age_ms": None if time_ms is None else self._now_ms - time_ms,
            "snapshots": [s.get_position() if s else _START_POSITION for s in snapshots],
        }


def _require_time(snapshot: Snapshot) -> int:
    if snapshot.time is None:
        raise ShoalError(
            "this model's records have no times; query without a time, or set time_field"
        )
    return snapshot.time


def _parse_absolute_time(text: str) -> int:
    try:
        return parse_time(text)
    except ValueError:
        raise ShoalError(
            f"cannot read {text!r} as a time; give one like 2027-01-02T15:04:05Z, 1798902245 or 10m"
        ) from None


def _parse_horizon_ms(length: int | str) -> int:
    try:
        return parse_duration_ms(f"{length}ms" if isinstance(length, int) else length)
    except ValueError as error:
        raise ShoalError(f"cannot read {length!r} as a horizon; {error}") from None


def _describe_totals(
    totals_by_id: dict[int, Totals], record_count: int, snapshot: Snapshot
) -> dict[int, dict[str, Any]]:
    live_ids = set(snapshot.state["ids"].tolist())
    return {
        cluster_id: {
            "id": cluster_id,
            "size": totals.record_count,
            "share": totals.record_count / max(record_count, 1),
            "centre": snapshot.layout.describe_center(totals.mean),
            "spread": snapshot.layout.describe_spread(totals.deviation),
            "radius": snapshot.layout.compute_radius(totals.deviation),
            "live": cluster_id in live_ids,
        }
        for cluster_id, totals in totals_by_id.items()
    }


def _group_events_by_type(events: list[Event]) -> QueryResult:
    return {
        event_type: [_abbreviate_event(event) for event in events if event["type"] == event_type]
        for event_type in EVENT_TYPES
        if event_type not in ROUTINE_EVENT_TYPES
    }


def _abbreviate_event(event: Event) -> QueryResult:
    row = {key: value for key, value in event.items() if key in _REPORTED_EVENT_KEYS}
    return row | {"novel": get_novel_ids(event)} if event["type"] in ("born", "split") else row


def _compare_clusters(
    before: dict[int, Cluster], after: dict[int, Cluster], events: list[Event]
) -> QueryResult:
    """List the clusters of `after` that grew, shrank or moved.

    A cluster that `events` created is compared with its first description.
    """
    baseline = before | {
        cluster["id"]: cluster
        for event in events
        for cluster in event["clusters"]
        if cluster["id"] in get_new_ids(event)
    }
    moves = (event for event in events if event["type"] == "moved")
    moved_ids = {cluster_id for event in moves for cluster_id in get_involved_ids(event)}
    pairs = [(baseline[new["id"]], new) for new in after.values() if new["id"] in baseline]
    sizes = [{"cluster": new["id"], "from": old["size"], "to": new["size"]} for old, new in pairs]
    return {
        "grew": [row for row in sizes if row["to"] > row["from"] * _RESIZE_FACTOR],
        "shrank": [row for row in sizes if row["from"] > row["to"] * _RESIZE_FACTOR],
        "moved": [
            {"cluster": new["id"], "from": old["centre"], "to": new["centre"]}
            for old, new in pairs
            if new["id"] in moved_ids
        ],
    }
