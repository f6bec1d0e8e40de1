"""The sliding window: the most recent records, oldest first."""

from collections.abc import Sequence

import numpy as np

from shoal.numeric.arrays import AnyArray, BoolArray, IntArray, PointArray
from shoal.numeric.indexing import hash_seq
from shoal.state import State
from shoal.timestamps import NO_TIME

UNPUBLISHED = -2  # in the `published` column
_OPTIONAL_COLUMNS = {"texts": (object, None), "published": (np.int64, UNPUBLISHED)}  # and defaults


class Window:
    """Columns that grow at the end and expire from the start, exposed as contiguous views.

    Rows expire only in `expire_rows`, which the model calls at the end of each step. If the period
    `max_age_ms` holds more than `length` records, one in `stride` is kept, chosen by hash of seq.
    A window of entities has `max_entities` as its only limit on rows, and is never sampled.
    """

    def __init__(
        self,
        dims: int,
        length: int,
        max_age_ms: int | None = None,
        optional_columns: Sequence[str] = (),
    ) -> None:
        self.length = length
        self.stride = 1
        self.max_entities: int | None = None
        self._max_age_ms = max_age_ms
        self._start = self._end = 0
        self._columns: dict[str, AnyArray] = {
            "points": np.empty((0, dims), np.float32),
            "seq": np.empty(0, np.int64),
            "clock": np.empty(0, np.int64),
            "cluster": np.empty(0, np.int64),
            "score": np.empty(0, np.float32),
            "record_ids": np.empty(0, object),
            "copied_fields": np.empty(0, object),
        }
        self._optional_columns = optional_columns
        self._columns |= {
            name: np.empty(0, _OPTIONAL_COLUMNS[name][0]) for name in optional_columns
        }

    def __len__(self) -> int:
        return self._end - self._start

    @property
    def points(self) -> PointArray:
        return self._get_column("points")

    @property
    def seq(self) -> IntArray:
        return self._get_column("seq")

    @property
    def clock(self) -> IntArray:
        return self._get_column("clock")

    @property
    def cluster(self) -> IntArray:
        """The cluster id that each record was assigned, or -1."""
        return self._get_column("cluster")

    @property
    def score(self) -> AnyArray:
        """Each record's outlier score on arrival, or NaN."""
        return self._get_column("score")

    @property
    def record_ids(self) -> AnyArray:
        """Each record's id, or None."""
        return self._get_column("record_ids")

    @property
    def copied_fields(self) -> AnyArray:
        """Each record's copied fields as JSON, or None."""
        return self._get_column("copied_fields")

    @property
    def texts(self) -> AnyArray:
        """Optional: each record's normalized `text_field`, or None."""
        return self._get_column("texts")

    @property
    def published(self) -> IntArray:
        """Optional: the cluster id that was last written to the members topic for each record."""
        return self._get_column("published")

    def has_column(self, name: str) -> bool:
        return name in self._columns

    def _get_column(self, name: str) -> AnyArray:
        return self._columns[name][self._start : self._end]

    def append_rows(
        self,
        points: PointArray,
        first_seq: int,
        clock: IntArray,
        cluster: IntArray,
        record_ids: Sequence[str | None] | None = None,
        copied_fields: Sequence[bytes | None] | None = None,
        texts: Sequence[str | None] | None = None,
    ) -> None:
        row_count = len(points)
        if self._end + row_count > len(self._columns["seq"]):
            self._reallocate_columns(slice(None), spare_capacity=row_count + len(self))
        rows = slice(self._end, self._end + row_count)
        columns = self._columns
        columns["points"][rows] = points
        columns["seq"][rows] = np.arange(first_seq, first_seq + row_count)
        columns["clock"][rows] = clock
        columns["cluster"][rows] = cluster
        columns["score"][rows] = np.nan
        if record_ids is not None:
            columns["record_ids"][rows] = record_ids
        if copied_fields is not None:
            columns["copied_fields"][rows] = copied_fields
        for name in self._optional_columns:
            columns[name][rows] = _OPTIONAL_COLUMNS[name][1]
        if texts is not None and "texts" in columns:
            columns["texts"][rows] = texts
        self._end += row_count

    def drop_last_rows(self, row_count: int) -> None:
        self._end -= row_count
        for name in ("record_ids", "copied_fields"):
            self._columns[name][self._end : self._end + row_count] = None

    def _reallocate_columns(self, kept_rows: slice | BoolArray, spare_capacity: int) -> None:
        for name, column in self._columns.items():
            kept = self._get_column(name)[kept_rows]
            capacity = len(kept) + spare_capacity
            self._columns[name] = np.empty((capacity, *column.shape[1:]), column.dtype)
            self._columns[name][: len(kept)] = kept
        self._start, self._end = 0, len(kept)

    @property
    def max_row_count(self) -> int:
        return self.max_entities or self.length

    def replace_points(self, points: PointArray) -> None:
        """Replace the points of all rows, possibly with another number of columns."""
        self.release_capacity()
        self._columns["points"] = points

    def remove_rows(self, rows: IntArray) -> None:
        """Remove the distinct, ascending `rows`, by moving the rows before them forward."""
        end = int(rows[-1]) + 1 if len(rows) else 0
        kept_rows = np.delete(np.arange(end), rows)
        for name in self._columns if len(kept_rows) else ():
            column = self._get_column(name)
            column[len(rows) : end] = column.take(kept_rows, axis=0)
        self._start += len(rows)

    def expire_rows(self, new_row_count: int) -> None:
        """Drop old rows. Only `max_age_ms` can expire any of the last `new_row_count` rows."""
        now = int(self.clock[-1])
        is_timed = self._max_age_ms is not None and now != NO_TIME
        if self.max_entities or not is_timed:
            self._start = max(self._start, self._end - max(self.max_row_count, new_row_count))
        if self._max_age_ms is None or not is_timed:
            return
        # The first two records arrive before the clock starts, so they get its first value.
        first_timed_row = np.searchsorted(self.clock, NO_TIME, side="right")
        self.clock[:first_timed_row] = self.clock[first_timed_row]
        self._start += int(np.searchsorted(self.clock, now - self._max_age_ms))
        if not self.max_entities:
            self._downsample_rows(max(len(self) - new_row_count, 0))

    def _downsample_rows(self, old_row_count: int) -> None:
        seq = self.seq
        seq_span = int(seq[-1] - seq[0]) + 1
        self.stride = 1 << (-(-seq_span // self.length) - 1).bit_length()
        is_kept = hash_seq(seq) % self.stride == 0
        is_kept[old_row_count:] = True
        if not is_kept.all():
            self._reallocate_columns(is_kept, spare_capacity=len(self) - old_row_count)

    def correct_clock(self, end_seq: int, clock: IntArray, now: int) -> None:
        """Give `clock` to the records just before `end_seq`, and limit all times to `now`."""
        first_row = np.searchsorted(self.seq, end_seq - len(clock))
        self.clock[first_row:] = clock[self.seq[first_row:] - end_seq]
        self.clock[:] = np.minimum.accumulate(np.minimum(self.clock, now)[::-1])[::-1]

    def release_capacity(self) -> None:
        self._reallocate_columns(slice(None), spare_capacity=0)

    def to_state(self) -> State:
        return {
            "stride": self.stride,
            "points": self.points.copy(),
            "seq": self.seq.copy(),
            "clock": self.clock.copy(),
            "cluster": self.cluster.copy(),
            "score": self.score.copy(),
            "name": self.record_ids.tolist(),
            "note": [fields and fields.decode() for fields in self.copied_fields],
            **({"texts": self.texts.tolist()} if self.has_column("texts") else {}),
            **({"published": self.published.copy()} if self.has_column("published") else {}),
        }

    def restore_state(self, state: State) -> None:
        self.stride, self._start, self._end = state["stride"], 0, len(state["seq"])
        self._columns = {
            "points": state["points"].copy(),
            "seq": state["seq"].copy(),
            "clock": state["clock"].copy(),
            "cluster": state["cluster"].copy(),
            "score": np.array(state.get("score", [np.nan] * self._end), np.float32),
            "record_ids": np.array(state["name"], object),
            "copied_fields": np.array([text and text.encode() for text in state["note"]], object),
        }
        for name in self._optional_columns:  # absent if its setting was off
            dtype, default = _OPTIONAL_COLUMNS[name]
            self._columns[name] = np.array(state.get(name, [default] * self._end), dtype)
