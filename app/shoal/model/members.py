"""The current cluster of each record in the window, and the writes that publish its changes.

Changes are found by comparing the window's `cluster` column with its `published` column, so they
do not depend on how the labels changed. If several rows have one id, the newest is the member.
"""

import numpy as np
import orjson

from shoal.history.messages import Member, format_member_prefix
from shoal.numeric.arrays import IntArray
from shoal.state import KeyedRecord
from shoal.window import UNPUBLISHED, Window

_RETIRED = UNPUBLISHED - 1  # in `published`: the row was superseded or removed


class MemberRecord(KeyedRecord):
    """A record for the members topic."""

    __slots__ = ()


class MemberTable:
    """A view of `window`. Only `get_members` works if the window has no `published` column."""

    def __init__(self, model: str, window: Window) -> None:
        self._model, self._window = model, window
        self._key_prefix = format_member_prefix(model)

    def get_members(self, live_ids: IntArray) -> dict[str, Member]:
        rows = np.arange(len(self._window))
        if self._window.has_column("published"):
            rows = rows[self._window.published != _RETIRED]
        members = self._build_members(rows, self._get_labels(live_ids))
        return {member["id"]: member for member in members}

    def publish_new_rows(self, row_count: int) -> list[MemberRecord]:
        """Return one write for each of the last `row_count` rows, as it is labeled now."""
        window = self._window
        return self._publish_rows(np.arange(len(window) - row_count, len(window)), window.cluster)

    def retire_superseded_rows(self) -> None:
        """Call this before `publish_changes`, and before the window is sampled, which can remove
        the newer of two rows."""
        record_ids = self._window.record_ids.tolist()
        latest_rows = dict(zip(record_ids, range(len(record_ids)), strict=True))
        if len(latest_rows) < len(record_ids):
            is_latest = ~self._window.record_ids.astype(bool)
            is_latest[list(latest_rows.values())] = True
            self._window.published[~is_latest] = _RETIRED

    def publish_changes(self, live_ids: IntArray, is_forced: bool = False) -> list[MemberRecord]:
        """Return a write for each member whose label changed or, if `is_forced`, for all."""
        labels, published = self._get_labels(live_ids), self._window.published
        is_due = ((labels != published) | is_forced) & (published != _RETIRED)
        return self._publish_rows(np.flatnonzero(is_due), labels)

    def delete_member(self, seq: int) -> list[MemberRecord]:
        """Return a tombstone for the record `seq`, if it is in the window."""
        window = self._window
        members = self._build_members(np.flatnonzero(window.seq == seq), window.cluster)
        for member in members:
            window.published[(window.record_ids == member["id"]) | (window.seq == seq)] = _RETIRED
        return [MemberRecord(self._format_key(member["id"]), None) for member in members]

    def _get_labels(self, live_ids: IntArray) -> IntArray:
        """The window keeps the id of a dead cluster, whose records are now in none."""
        cluster = self._window.cluster
        return np.where(np.isin(cluster, live_ids), cluster, -1)

    def _publish_rows(self, rows: IntArray, labels: IntArray) -> list[MemberRecord]:
        self._window.published[rows] = labels[rows]
        return [
            MemberRecord(self._format_key(member["id"]), orjson.dumps(member))
            for member in self._build_members(rows, labels)
        ]

    def _build_members(self, rows: IntArray, labels: IntArray) -> list[Member]:
        window = self._window
        columns = window.record_ids[rows].tolist(), labels[rows].tolist(), window.seq[rows].tolist()
        return [
            {
                "model": self._model,
                "id": record_id or f"#{seq}",
                "cluster": None if cluster < 0 else cluster,
                "seq": seq,
            }
            for record_id, cluster, seq in zip(*columns, strict=True)
        ]

    def _format_key(self, record_name: str) -> bytes:
        return (self._key_prefix + record_name).encode()
