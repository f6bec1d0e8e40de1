"""The models of one task: routes records to them, and expires and evicts them.

Models are created, expired and evicted at records that depend only on the log. A batch is split at
those records, and within a segment each model receives all of its records in one call.
"""

from collections import deque
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shoal.decoding.formats import RejectionReasons
from shoal.decoding.records import DecodedRecords, Notice, Revision
from shoal.decoding.router import DEFAULT_MODEL, group_rows_by_model
from shoal.migration import StateFormat
from shoal.model.model import Model, build_marker
from shoal.model.result import ModelResult
from shoal.numeric.arrays import IntArray
from shoal.pipeline.dispatch import sort_notices, update_groups
from shoal.pipeline.feeding import (
    RowNotices,
    apply_revision,
    feed_keyed_model,
    feed_model,
    predict_records,
)
from shoal.pipeline.labels import LabeledBatch
from shoal.pipeline.memory_budget import MemoryBudget
from shoal.pipeline.stream_clock import HISTORY_LENGTH, Correction, StreamClock
from shoal.settings.base import parse_duration_ms
from shoal.settings.fields import KEY
from shoal.settings.load import PipelineSettings
from shoal.state import State
from shoal.timestamps import NO_TIME

MEMORY_CHECK_INTERVAL = 4096  # records between checks of `memory_mb`
_EXPIRY_CHECK_COUNT = 100  # checks for idle models per `expire_after`
# A model is idle once it has had no record for both this period and this many records per model.
_IDLE_MS, _IDLE_RECORDS_PER_MODEL = 3_600_000, 8
# Rejection reasons are published and hashed into each transaction's digest: do not reword these.
MAX_MODELS_REASON = "the task has max_models models already; raise it, or check model_by"
_MEMORY_REASON = "the task's models fill memory_mb already; raise it, or check model_by"


def _add_memory_budget(state: State) -> State:
    budget = {"is_exhausted": False, "halving_count": 0, "enforced_mb": 0}
    return state | {"budget": budget, "recent_names": []}


_FORMAT = StateFormat(
    "the stored models", [_add_memory_budget, lambda state: state | {"clocks": []}]
)


class _LastActivity(NamedTuple):
    """The position in the task's input, and the time, of a model's latest record."""

    position: int
    time: int


class _DroppedModel(NamedTuple):
    """The counters from which a dropped model continues if it is created again."""

    seq: int = 0
    event_count: int = 0
    has_marker: bool = False  # a published marker listed it, so later markers must list it too


class ModelManager:
    def __init__(
        self, settings: PipelineSettings, partition: int | None, first_id: int, snapshots: bool
    ) -> None:
        self._settings, self._snapshots = settings, snapshots
        self._name_suffix = "" if partition is None else f"@{partition}"
        self._budget = MemoryBudget(settings)
        self.models: dict[str, Model] = {}
        self._last_activity: dict[str, _LastActivity] = {}
        self._clocks: dict[str, StreamClock] = {}  # under `model_by`: each model's own
        self._dropped: dict[str, _DroppedModel] = {}
        self._min_id = first_id  # greater than every id of every dropped model
        self._position = 0  # records dispatched so far
        self._expiry_period = NO_TIME  # the period in which idle models were last checked
        self._recent_names: deque[str] = deque(maxlen=HISTORY_LENGTH)  # one per record
        self._changed_names: dict[str, None] = {}  # an ordered set: the markers to publish
        self._next_id = first_id  # covers every model that is not in `_changed_names`
        self._cluster_counts: dict[str, int] = {}  # as of `pop_changed_markers` or the restore
        self._cluster_count = 0  # their sum
        self.apply_settings(settings)

    @property
    def next_id(self) -> int:
        changed = (self.models[name] for name in self._changed_names if name in self.models)
        return max([self._min_id, self._next_id, *(model.next_id for model in changed)])

    @property
    def cluster_count(self) -> int:
        return self._cluster_count + sum(
            self._count_clusters(name) - self._cluster_counts.get(name, 0)
            for name in self._changed_names
        )

    def _count_clusters(self, name: str) -> int:
        return len(self.models[name].live_ids) if name in self.models else 0

    def apply_settings(self, settings: PipelineSettings) -> None:
        """Switch to other operational settings, with the same result as a save and a restore."""
        self._settings = self._budget.settings = settings
        self._expiry_ms = parse_duration_ms(settings.expire_after) if settings.expire_after else 0
        self._expiry_period_ms = max(1, self._expiry_ms // _EXPIRY_CHECK_COUNT)
        for name in self.models:
            self._restore_model(self.models[name].to_state())

    def get_model_names(self, records: DecodedRecords) -> list[str]:
        """Return each record's model name, or a single name for all records."""
        names, suffix = records.model_names, self._name_suffix
        if names is None:
            return [DEFAULT_MODEL + suffix]
        return [name + suffix for name in names] if suffix else names

    def get_bare_name(self, name: str) -> str:
        """Return the model name `name` without its partition."""
        return name.removesuffix(self._name_suffix)

    def get_bare_names(self) -> set[str]:
        return set(map(self.get_bare_name, self.models))

    def get_or_create_model(self, name: str) -> Model:
        """Return the model `name`, which the caller is about to change."""
        self._changed_names[name] = None
        if name not in self.models:
            model = Model(name, None, self._settings, self._min_id, self._snapshots)
            model.set_window_length(self._budget.window_length)
            model.seq, model.event_count, _ = self._dropped.pop(name, _DroppedModel())
            self.models[name] = model
            self._last_activity[name] = _LastActivity(self._position, NO_TIME)
        return self.models[name]

    def learn_records(
        self, records: DecodedRecords, clock: IntArray
    ) -> tuple[LabeledBatch, RejectionReasons]:
        """Label and learn, evicting models as needed. Rows whose model would exceed `max_models`
        or `memory_mb` are not labeled; their reasons are returned."""
        if records.model_names is None:
            return self._update_single_model(records, clock), {}
        parts = []
        reasons: RejectionReasons = {}
        for start, stop in pairwise(self._find_segment_bounds(clock)):
            parts.append(self._enforce_limits(int(clock[start])))
            rows = slice(start, stop)
            segment = records.select_rows(rows)
            capacity, reason = (
                max(0, self._settings.max_models - len(self.models)),
                MAX_MODELS_REASON,
            )
            if self._budget.is_exhausted:
                capacity, reason = 0, _MEMORY_REASON
            part, rejected = self._dispatch_records(segment, clock[rows], capacity)
            parts.append(part)
            reasons |= {start + row: reason for row in rejected}
        return LabeledBatch.concatenate_batches(parts), reasons

    def _update_single_model(self, records: DecodedRecords, clock: IntArray) -> LabeledBatch:
        names = self.get_model_names(records)
        result, notices = feed_model(self.get_or_create_model(names[0]), records, clock)
        labeled = LabeledBatch.from_result(names, result)
        labeled.notices = sort_notices(notices)
        labeled.record_ids, labeled.copied_fields = records.record_ids, records.copied_fields
        return labeled

    def _update_keyed_model(
        self, name: str, records: DecodedRecords
    ) -> tuple[ModelResult, RowNotices]:
        model = self.get_or_create_model(name)
        if name not in self._clocks:
            self._clocks[name] = (
                StreamClock()
                if model.clock == NO_TIME
                else StreamClock.create_at(model.clock, model.seq, 1)  # migrated from format 1
            )
        return feed_keyed_model(model, records, self._clocks[name])

    def apply_revision(self, bare_name: str, revision: Revision) -> LabeledBatch:
        model = self.get_or_create_model(bare_name + self._name_suffix)
        result, notices = apply_revision(model, revision)
        side_outputs = LabeledBatch.from_result([], result)
        side_outputs.notices = sort_notices(notices)
        return side_outputs

    def remove_entities(self, entities: list[str]) -> LabeledBatch:
        """Remove `entities` from every model, because a tombstone has no fields to name one."""
        side_outputs = LabeledBatch.create_warming([])
        for entity in entities:
            names = [entity + self._name_suffix] if self._settings.model_by == KEY else self.models
            for name in names:
                if name in self.models and (result := self.models[name].remove_entity(entity)):
                    self._changed_names[name] = None
                    side_outputs.add_side_outputs(LabeledBatch.from_result([], result))
        return side_outputs

    def predict_records(self, records: DecodedRecords, next_seqs: dict[str, int]) -> LabeledBatch:
        """Label without learning. `seq` continues from `next_seqs`, which is updated."""
        names = self.get_model_names(records)
        if records.model_names is None:
            names *= len(records)
        labeled = LabeledBatch.create_warming(names)
        labeled.record_ids, labeled.copied_fields = records.record_ids, records.copied_fields
        for name, rows in group_rows_by_model(names, range(len(names))).items():
            if name in self.models:
                part = records if len(rows) == len(records) else records.select_rows(np.array(rows))
                labeled.set_rows(rows, predict_records(self.models[name], part))
            labeled.seq[rows] = next_seqs.get(name, 0) + np.arange(len(rows))
            next_seqs[name] = next_seqs.get(name, 0) + len(rows)
        return labeled

    def correct_clocks(self, correction: Correction) -> None:
        """Apply a confirmed change of the task's stream time to the single model's window or,
        under `model_by`, to the idle periods."""
        now, clocks = correction.time, correction.earlier_clocks
        if not self._settings.model_by:
            for model in self.models.values():
                model.correct_clock(clocks, now)
            return
        names = list(self._recent_names)
        count = min(len(names), len(clocks))
        groups, clocks = (
            group_rows_by_model(names[len(names) - count :], range(count)),
            clocks[len(clocks) - count :],
        )
        for name in self.models if correction.is_rewind else groups.keys() & self.models.keys():
            activity = self._last_activity[name]
            time = int(clocks[groups[name][-1]]) if name in groups else min(activity.time, now)
            self._last_activity[name] = activity._replace(time=time)

    def flush(self) -> LabeledBatch:
        self._changed_names |= dict.fromkeys(self.models)
        parts = [LabeledBatch.from_result([], model.flush()) for model in self.models.values()]
        return LabeledBatch.concatenate_batches(parts)

    def drop_models(self, names: list[str], reason: str, clock: int) -> LabeledBatch:
        side_outputs = LabeledBatch.create_warming([])
        for name in names:
            model = self.models.pop(name)
            self._changed_names[name] = None
            result = model.retire_clusters(reason, clock)
            side_outputs.add_side_outputs(LabeledBatch.from_result([], result))
            self._min_id = max(self._min_id, model.next_id)
            self._dropped[name] = _DroppedModel(model.seq, model.event_count)
            del self._last_activity[name]
            self._clocks.pop(name, None)
        for name in list(self._dropped)[: -self._settings.max_models] if names else ():
            if self._dropped.pop(name).has_marker:
                self._changed_names[name] = None
        return side_outputs

    def get_markers(self) -> State:
        markers = {name: self._get_marker(name) for name in [*self._dropped, *self.models]}
        models = {name: marker for name, marker in markers.items() if marker}
        return {"floor": self._min_id, "models": models}

    def pop_changed_markers(self) -> State:
        models = {name: self._get_marker(name) for name in self._changed_names}
        self._next_id, self._cluster_count = self.next_id, self.cluster_count
        for name in models:
            self._cluster_counts.pop(name, 0)
            if name in self.models:
                self._cluster_counts[name] = self._count_clusters(name)
        self._changed_names = {}
        return {"floor": self._min_id, "models": models}

    def invalidate_ids(self, markers: State, clock: int) -> LabeledBatch:
        """End every id in the published `markers`, and give the live clusters unused ids."""
        side_outputs, published = LabeledBatch.create_warming([]), markers["models"]
        self._min_id = max(self._min_id, markers["floor"])
        for name in published | self.models:
            marker = published.get(name) or self._build_empty_marker(name)
            marker = marker | {"next_id": max(marker["next_id"], markers["floor"])}
            is_live = name in self.models
            model = self.get_or_create_model(name)
            model.clock = model.clock if is_live else clock
            side_outputs.events += model.invalidate_ids(marker)
            side_outputs.writes += model.publish_members(is_forced=True)
            if not is_live:
                self._min_id = max(self._min_id, marker["next_id"])
                self._dropped[name] = _DroppedModel(model.seq, model.event_count, has_marker=True)
                del self.models[name], self._last_activity[name]
        return side_outputs

    def to_state(self) -> State:
        state = {
            "counters": [self._min_id, self._position, self._expiry_period],
            "models": [model.to_state() for model in self.models.values()],
            "seen": [list(self._last_activity[name]) for name in self.models],
            "dormant": [[name, *counters] for name, counters in self._dropped.items()],
            "budget": self._budget.to_state(),
            "recent_names": list(self._recent_names),
            "clocks": [[name, self._clocks[name].to_state()] for name in sorted(self._clocks)],
        }
        return _FORMAT.add_version(state)

    def restore_state(self, state: State) -> None:
        state = _FORMAT.upgrade_state(state)
        self._min_id, self._position, self._expiry_period = map(int, state["counters"])
        self._budget.restore_state(state["budget"])
        self._recent_names.extend(state["recent_names"])
        self._clocks = {name: StreamClock.from_state(clock) for name, clock in state["clocks"]}
        for model_state, activity in zip(state["models"], state["seen"], strict=True):
            model = self._restore_model(model_state)
            self._last_activity[model.name] = _LastActivity(*activity)
            self._next_id = max(self._next_id, model.next_id)
            self._cluster_counts[model.name] = len(model.live_ids)
        self._cluster_count = sum(self._cluster_counts.values())
        self._dropped = {name: _DroppedModel(*counters) for name, *counters in state["dormant"]}

    def _restore_model(self, state: State) -> Model:
        model = Model.from_state(state, self._settings, self._snapshots)
        model.set_window_length(self._budget.window_length)
        self.models[model.name] = model
        return model

    def _get_marker(self, name: str) -> State | None:
        if name in self.models:
            return self.models[name].get_marker()
        if dropped := self._dropped.get(name):
            # Its next id is that of `floor`, which changes without this marker.
            return (
                build_marker(dropped.seq, dropped.event_count, 0, [])
                if dropped.has_marker
                else None
            )
        return None

    def _build_empty_marker(self, name: str) -> State:
        """Return the marker of a model that has no live ids."""
        seq, event_count, _ = self._dropped.get(name, _DroppedModel())
        return build_marker(seq, event_count, self._min_id, [])

    def _find_segment_bounds(self, clock: IntArray) -> list[int]:
        """Return the rows before which a memory or expiry check is due, with 0 and `len(clock)`."""
        first_check = -self._position % MEMORY_CHECK_INTERVAL
        bounds = {0, len(clock), *range(first_check, len(clock), MEMORY_CHECK_INTERVAL)}
        if self._expiry_ms:
            bounds.update((np.flatnonzero(np.diff(clock // self._expiry_period_ms)) + 1).tolist())
        return sorted(bounds)

    def _enforce_limits(self, clock: int) -> LabeledBatch:
        """Apply `expire_after` and `memory_mb` before the next record, if their checks are due."""
        side_outputs, period = LabeledBatch.create_warming([]), clock // self._expiry_period_ms
        is_memory_due = self._position % MEMORY_CHECK_INTERVAL == 0 or self._budget.has_changed
        if self._expiry_ms and clock != NO_TIME and period != self._expiry_period:
            self._expiry_period = period
            expired = self._find_expired_models(clock)
            side_outputs.add_side_outputs(self.drop_models(expired, "expired", clock))
            is_memory_due |= self._budget.is_exhausted
        if not is_memory_due:
            return side_outputs
        if evicted := self._find_excess_models(clock):
            side_outputs.add_side_outputs(self.drop_models(evicted, "evicted", clock))
            message = (
                "memory_mb is exceeded, so models idle for over an hour were evicted; raise it"
            )
            side_outputs.notices.append(Notice(message, {"models": len(evicted)}, is_warning=True))
        resized = self._budget.resize_windows(self.models.values())
        self._changed_names |= dict.fromkeys(event["model"] for event in resized.events)
        side_outputs.add_side_outputs(resized)
        return side_outputs

    def _find_expired_models(self, clock: int) -> list[str]:
        activities = self._last_activity
        for name, activity in activities.items():
            if activity.time == NO_TIME:  # idle time counts from the first known stream time
                activities[name] = _LastActivity(activity.position, clock)
        return [name for name, last in activities.items() if clock - last.time >= self._expiry_ms]

    def _find_excess_models(self, clock: int) -> list[str]:
        """Return the idle models to evict, longest idle first, until the rest fit `memory_mb`."""
        excess_bytes, names = self._budget.get_excess_bytes(self.models.values()), []
        max_position = self._position - _IDLE_RECORDS_PER_MODEL * len(self.models)
        for name in sorted(self.models, key=self._last_activity.__getitem__):
            position, time = self._last_activity[name]
            if excess_bytes > 0 and position < max_position and NO_TIME < time <= clock - _IDLE_MS:
                names.append(name)
                excess_bytes -= self.models[name].nbytes
        return names

    def _dispatch_records(
        self, records: DecodedRecords, clock: IntArray, capacity: int
    ) -> tuple[LabeledBatch, list[int]]:
        """Create up to `capacity` models. Return the labels, and the rows that have no model."""
        names = self.get_model_names(records)
        groups, rejected_rows = group_rows_by_model(names, range(len(names))), []
        for name in [name for name in groups if name not in self.models][capacity:]:
            rejected_rows += groups.pop(name)
        labeled = LabeledBatch.create_warming(names)
        labeled.record_ids, labeled.copied_fields = records.record_ids, records.copied_fields
        if groups:
            update_groups(self._update_keyed_model, groups, records, labeled)
        times = clock.tolist()
        for name, rows in groups.items():
            self._last_activity[name] = _LastActivity(self._position + rows[-1], times[rows[-1]])
        self._position += len(records)
        self._recent_names.extend(names[-HISTORY_LENGTH:])
        return labeled.drop_rows(rejected_rows), sorted(rejected_rows)
