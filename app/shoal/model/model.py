"""One clustering: points in; labels, events and snapshots out.

Points are labeled against the model as of the previous step, and learned at the next step. Step
boundaries depend only on `seq` and stream time, so batching does not affect the output.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from shoal.engines import load_engine_class
from shoal.engines.base import Representatives
from shoal.features.layout import Layout
from shoal.features.scaling import Scaling
from shoal.history.messages import Cluster, Event, EventHeader, Member, get_ended_ids, get_live_ids
from shoal.history.recorder import HistoryRecorder
from shoal.migration import StateFormat
from shoal.model.alerts import AlertDetector, Alerts
from shoal.model.entities import EntityIndex, get_max_entities
from shoal.model.keywords import KeywordRanker
from shoal.model.layout_change import LayoutConverter
from shoal.model.members import MemberTable
from shoal.model.monitor import WindowMonitor
from shoal.model.result import ModelResult, ModelWarning
from shoal.model.scaler import WindowScaler
from shoal.model.step_schedule import MIN_STEP_LENGTH, StepSchedule
from shoal.numeric.arrays import FloatArray, IntArray, PointArray
from shoal.numeric.indexing import sample_evenly, take_or_default
from shoal.settings.load import PipelineSettings
from shoal.state import KeyedRecord, State
from shoal.timestamps import NO_TIME, get_time_or_none
from shoal.tracking.description import ClusterDescriber
from shoal.tracking.events import EventBuilder
from shoal.tracking.surges import Surge
from shoal.tracking.tracker import ClusterTracker
from shoal.window import Window

_WARM_UP_RECORDS = 100  # after these, a record in no cluster is noise even if no cluster exists
_PLACEHOLDER_LAYOUT = Layout(("",))


def _add_entities_and_held_records(state: State) -> State:
    """The pipeline's migration supplies `layout`, which all models shared."""
    return state | {"entities": None, "held_clocks": [], "held_bytes": 0, "next_warning": 0}


def _add_alerts(state: State) -> State:
    return state | {"alerts": {"surges": [], "bursts": [], "resume_seq": 0}}


_FORMAT = StateFormat("the stored model", [_add_entities_and_held_records, _add_alerts])


class Model:
    """A model that has no layout yet can only hold records; `set_layout` ends that phase."""

    def __init__(
        self,
        name: str,
        layout: Layout | None,
        settings: PipelineSettings,
        first_id: int = 0,
        snapshots: bool = True,
    ) -> None:
        self.name, self.settings, self._snapshots = name, settings, snapshots
        self.seq = self.event_count = 0
        self.clock = NO_TIME
        self._is_warm = False
        self._entities = EntityIndex() if settings.entity_field else None
        self._held_clocks: list[int] = []
        self._held_bytes = 0
        self._monitor = WindowMonitor()
        self._create_parts(layout, settings.window, first_id)

    def _create_parts(self, layout: Layout | None, window_length: int, first_id: int) -> None:
        self.has_layout, settings = layout is not None, self.settings
        self.layout = layout = layout or _PLACEHOLDER_LAYOUT
        columns = ["texts"] * bool(settings.text_field) + ["published"] * settings.members
        self._window = Window(layout.dims, window_length, settings.max_age_ms, columns)
        self._members = MemberTable(self.name, self._window)
        self._schedule = StepSchedule(self._window)
        self._scaler = WindowScaler(self._window, layout, settings.scale)
        self._engine = load_engine_class(settings.engine)(settings, layout.dims)
        self._tracker = ClusterTracker(self._window, layout.dims, first_id)
        self._alerts = AlertDetector(self._window, self._tracker)
        self._recorder = HistoryRecorder(self.name, layout, settings, self._snapshots)
        self.set_window_length(window_length)

    @property
    def next_id(self) -> int:
        return self._tracker.id_tracker.next_id

    @property
    def live_ids(self) -> list[int]:
        live_ids: list[int] = self._tracker.live_ids.tolist()
        return live_ids

    @property
    def oldest_seq(self) -> int:
        """The labels of the records before this one can no longer change."""
        return int(self._window.seq[0]) if len(self._window) else 0

    @property
    def nbytes(self) -> int:
        """An estimate of memory use that depends only on the input log."""
        dims, tracker = self.layout.dims, self._tracker
        centroid_points = 4 * len(tracker.live_ids) + 2 * len(tracker.centroids.dead_ids)
        row_bytes = 12 * dims + 600  # the window with its spare capacity, and the engine
        row_bytes += 500 * bool(self.settings.text_field)
        window_bytes = len(self._window) * row_bytes + self._held_bytes
        return 8_000 + window_bytes + centroid_points * 4 * dims + self._recorder.nbytes

    def update(
        self,
        points: FloatArray,
        clock: IntArray,
        record_ids: Sequence[str | None] | None = None,
        copied_fields: Sequence[bytes | None] | None = None,
        entities: Sequence[str] | None = None,
        has_missing: bool = False,
        texts: Sequence[str | None] | None = None,
    ) -> ModelResult:
        """Label and learn unscaled `points`, which are finite or, with `has_missing`, NaN. `clock`
        is the stream time after each."""
        result, schedule = ModelResult.allocate_rows(self.seq, len(points)), self._schedule
        start = 0
        while start < len(points):
            capacity, chunk = self._take_chunk(points[start:], clock[start:], has_missing)
            scaled, break_index = self._scaler.scale_points(chunk), capacity
            if is_fitted := self._scaler.scaling is not None:
                break_index = self._engine.find_step_break(
                    self._window, schedule.new_row_count, scaled
                )
            row_count = min(len(scaled), break_index + 1)
            rows = slice(start, start + row_count)
            self._label_rows(scaled[:row_count], result, rows)
            if is_fitted and (
                rows_to_limit := schedule.count_rows_to_noise_limit(
                    self._engine, result.cluster[rows]
                )
            ):
                capacity = row_count = rows_to_limit
                rows = slice(start, start + row_count)
            self._window.append_rows(
                scaled[:row_count], self.seq, clock[rows], result.cluster[rows],
                None if record_ids is None else record_ids[rows],
                None if copied_fields is None else copied_fields[rows],
                None if texts is None else texts[rows],
            )  # fmt: skip
            row_count, surges, needs_refit = self._check_alerts(result.score[rows], break_index)
            rows = slice(start, start + row_count)
            if self.settings.members:
                result.add_row_writes(start, self._members.publish_new_rows(row_count))
            chunk = chunk[:row_count]
            if not is_fitted:
                self._scaler.buffer_points(chunk)
            if entities and self._entities is not None:
                self._entities.add_records(entities[rows], self.seq)
            start += row_count
            schedule.new_row_count += row_count
            self.clock = int(clock[start - 1])
            if break_index < row_count:
                self._break_step(chunk, result, rows)
            else:
                self._record_points(chunk, result.cluster[rows])
                if surges:
                    result.add_side_outputs(start - 1, self._report_surges(surges), [])
                if row_count == capacity or needs_refit:
                    result.add_side_outputs(start - 1, *self._run_step())
        return result

    def _check_alerts(self, scores: FloatArray, break_index: int) -> Alerts:
        """Check the appended rows, which have `scores`, and drop those after the first alert. The
        row at `break_index` has no label yet, so it is not checked."""
        window, row_count = self._window, len(scores)
        window.score[-row_count:] = scores
        end_row, first_row = len(window) - (break_index < row_count), len(window) - row_count
        alerts = self._alerts.check_rows(
            range(first_row, end_row),
            first_row - self._schedule.new_row_count,
            self._engine,
        )
        if alerts is None:
            return Alerts(row_count, [], False)
        window.drop_last_rows(row_count - alerts.row_count)
        return alerts

    def _report_surges(self, surges: list[Surge]) -> list[Event]:
        builder = self._create_event_builder()
        for surge in surges:
            builder.add_surged(surge.cluster, surge.recent_rate, surge.baseline_rate)
        return self._complete_events(builder, {surge.cluster: surge.length for surge in surges})

    def _take_chunk(
        self, points: FloatArray, clock: IntArray, has_missing: bool
    ) -> tuple[int, FloatArray]:
        """Return how many more records the step takes, and at most that many `points`, complete."""
        if self._scaler.scaling is not None:
            capacity = length = self._schedule.get_capacity(self._engine, self.seq, clock)
        else:  # until the first step, each row is a donor for the next
            capacity = MIN_STEP_LENGTH - self._schedule.new_row_count
            length = 1 if has_missing else capacity
        return capacity, self.fill_missing(points[:length]) if has_missing else points[:length]

    def _break_step(self, points: FloatArray, result: ModelResult, rows: slice) -> None:
        """Run a step early, so that the last of `points`, which are `rows` of `result`, is learned
        before it is labeled."""
        earlier, last = slice(rows.start, rows.stop - 1), slice(rows.stop - 1, rows.stop)
        self._record_points(points[:-1], result.cluster[earlier])
        result.add_side_outputs(last.start, *self._run_step())
        self._label_rows(self._scaler.scale_points(points[-1:]), result, last)
        self._window.cluster[-1] = result.cluster[last.start]
        result.add_side_outputs(last.start, [], self.publish_members())
        self._record_points(points[-1:], result.cluster[last])

    def _record_points(self, points: FloatArray, cluster: IntArray) -> None:
        self._recorder.add_points(points, cluster, self.seq)
        self.seq += len(points)

    def predict(self, points: FloatArray) -> ModelResult:
        result = ModelResult.allocate_rows(self.seq, len(points))
        self._label_rows(self._scaler.scale_points(self.fill_missing(points)), result, slice(None))
        return result

    def fill_missing(self, points: FloatArray) -> FloatArray:
        return self._scaler.fill_missing(points, self._schedule.new_row_count)

    def hold_records(
        self, clock: IntArray, entities: Sequence[str] | None, byte_count: int
    ) -> ModelResult:
        """Label records as `warming` and give them a seq, before their points are known."""
        result = self.predict(np.zeros((len(clock), 1)))
        if entities and self._entities is not None:
            self._entities.add_records(entities, self.seq)
        self._held_clocks += clock.tolist()
        self._held_bytes += byte_count
        self.seq, self.clock = self.seq + len(clock), int(clock[-1])
        return result

    def set_layout(self, layout: Layout) -> IntArray:
        """Set the first layout, and return the stream times of the held records. The caller must
        then pass each of them to `update` or `skip_records`."""
        clock, self._held_clocks, self._held_bytes = np.array(self._held_clocks, np.int64), [], 0
        self.seq -= len(clock)
        self._create_parts(layout, self._window.length, self.next_id)
        return clock

    def change_layout(self, layout: Layout, sample: FloatArray) -> ModelResult:
        """Convert the model to `layout` and learn the window again, which keeps the ids. `sample`
        holds recent points in `layout`, with NaN for unknown values."""
        result = ModelResult.allocate_rows(self.seq, 0)
        if self._scaler.scaling is None:
            result.add_side_outputs(0, *self._run_step())
        assert self._scaler.scaling is not None
        converter = LayoutConverter(self.layout, layout, sample, self._window, self._scaler.scaling)
        self._scaler.change_layout(layout, converter, self._tracker.centroids)
        self.layout = layout
        self.set_window_length(self._window.length)
        self._recorder.change_layout(
            layout, converter.source_columns, converter.convert_points, self
        )
        self._engine = type(self._engine)(self.settings, layout.dims)
        result.add_side_outputs(0, *self._run_step(is_engine_new=True))
        return result

    def remove_entity(self, entity: str) -> ModelResult | None:
        """Remove `entity`. Once enough are gone, run a step, as no record may follow."""
        assert self._entities is not None
        seq = self._entities.remove_entity(entity)
        result = ModelResult.allocate_rows(self.seq, 0)
        if self.settings.members and seq is not None:
            result.add_side_outputs(0, [], self._members.delete_member(seq))
        is_due = self._schedule.is_due_after_removals(self._entities.removal_count)
        if is_due and self._scaler.scaling is not None:
            result.add_side_outputs(0, *self._run_step())
            return result
        return result if result.writes else None

    def get_members(self) -> dict[str, Member]:
        """Return the current cluster of each record in the window, by its id."""
        return self._members.get_members(self._tracker.live_ids)

    def publish_members(self, is_forced: bool = False) -> list[KeyedRecord]:
        """Return the writes for the labels that changed or, if `is_forced`, for all."""
        return self._publish_labels(self._tracker.live_ids, is_forced)

    def _publish_labels(self, live_ids: IntArray, is_forced: bool = False) -> list[KeyedRecord]:
        if not self.settings.members:
            return []
        self._members.retire_superseded_rows()
        return [*self._members.publish_changes(live_ids, is_forced)]

    def flush(self) -> ModelResult:
        """Learn all pending rows, and report every change without a confirmation delay."""
        result = ModelResult.allocate_rows(self.seq, 0)
        if len(self._window):
            result.add_side_outputs(0, *self._run_step(is_final=True))
            self._is_warm = True
        return result

    def correct_clock(self, clock: IntArray, now: int) -> None:
        """Apply a confirmed change of stream time to `now`. `clock` holds the corrected times of
        this model's latest records."""
        self._window.correct_clock(self.seq, clock, now)
        if self._held_clocks:
            held_count = len(self._held_clocks)
            corrected = [*self._held_clocks[: max(held_count - len(clock), 0)], *clock.tolist()]
            self._held_clocks = [min(time, now) for time in corrected[-held_count:]]
        self.clock = int(clock[-1]) if len(clock) else min(self.clock, now)
        self._schedule.step_clock = min(self._schedule.step_clock, now)

    def set_window_length(self, length: int) -> None:
        """Set the length that the window has from the next step on. It is not stored."""
        self._window.length = length
        if self._entities is not None:
            max_entities = get_max_entities(self.settings.window, self.layout.dims)
            self._window.max_entities = max_entities * length // self.settings.window

    def trim_window(self) -> ModelResult:
        """Run a step now if the window exceeds its length, and free the expired rows."""
        result = ModelResult.allocate_rows(self.seq, 0)
        if len(self._window) > self._window.max_row_count:
            result.add_side_outputs(0, *self._run_step())
            self._window.release_capacity()
        return result

    def take_snapshot(self) -> list[KeyedRecord]:
        """Return the writes of a snapshot that is not due. The model must have run a step."""
        return self._recorder.take_snapshot(self.seq, self.clock, self.event_count, self)

    def clear_copied_fields(self) -> None:
        """Remove all text that was copied from records."""
        self._window.copied_fields[:] = None
        if self.settings.text_field:
            self._window.texts[:] = None
        self._recorder.clear_descriptions()

    def skip_records(self, count: int) -> None:
        self.seq += count

    def _label_rows(self, points: PointArray, result: ModelResult, rows: slice) -> None:
        ids = self._tracker.id_tracker.representative_ids
        if self._is_warm and len(ids) and len(points):
            result.fill_labels(rows, ids, *self._engine.assign_points(points))
        else:
            result.cluster[rows] = result.nearest[rows] = -1
            result.score[rows] = 1.0 if self._is_warm else np.nan
        result.warming[rows] = not self._is_warm

    def _assign_ids(self, points: PointArray) -> IntArray:
        """Label window rows after a birth or a split, either of which ends the warm-up."""
        self._is_warm = True
        result = ModelResult.allocate_rows(0, len(points))
        self._label_rows(points, result, slice(None))
        return result.cluster

    def _run_step(
        self, is_final: bool = False, is_engine_new: bool = False
    ) -> tuple[list[Event], list[KeyedRecord], list[ModelWarning]]:
        window, appended_count = self._window, self._schedule.new_row_count
        if self.settings.members and self.settings.max_age:
            self._members.retire_superseded_rows()
        new_row_count = self._remove_rows()
        previous_scaling = self._scaler.scaling
        if self._scaler.refit_scaling(self.seq, self._tracker.centroids, is_final):
            self._tracker.clear_labels(self._scaler.find_misscaled_seqs(previous_scaling))
            self._engine, is_engine_new = self._engine.create_rescaled(), True
        new_row_count = len(window) if is_engine_new else new_row_count
        self._alerts.pin_groups(self._engine, self.seq)
        representatives = self._engine.learn_rows(window, min(new_row_count, len(window)))
        if is_final:
            representatives = self._engine.flush_pending(window) or representatives
        events = [] if representatives is None else self._track_clusters(representatives, is_final)
        self._is_warm |= self.seq >= _WARM_UP_RECORDS
        self._schedule.new_row_count, self._schedule.step_clock = 0, self.clock
        writes = self._recorder.record_step(self.seq, self.clock, self.event_count, self)
        writes += self.publish_members()
        return (
            events,
            writes,
            self._monitor.find_warnings(
                window, self.layout, self._scaler, self.seq, appended_count
            ),
        )

    def _remove_rows(self) -> int:
        """Remove the superseded and expired rows. Return the number of new rows that remain."""
        window, new_row_count = self._window, self._schedule.new_row_count
        if self._entities is None:
            window.expire_rows(new_row_count)
            return new_row_count
        seq = window.seq.copy() if self._scaler.scaling is None else None
        new_row_count = self._entities.remove_superseded(window, new_row_count)
        window.expire_rows(new_row_count)
        self._entities.drop_expired(window)
        if seq is not None:
            self._scaler.initial_points = self._scaler.initial_points[np.isin(seq, window.seq)]
        return new_row_count

    def _track_clusters(self, representatives: Representatives, is_final: bool) -> list[Event]:
        window, engine, builder = self._window, self._engine, self._create_event_builder()
        delay = 0 if is_final else int(engine.confirmation_windows * len(window) * window.stride)
        min_size = self.settings.min_cluster_size or engine.default_min_cluster_size
        self._tracker.update_clusters(
            representatives, self._assign_ids, builder, self.seq, delay, min_size
        )
        return self._complete_events(builder)

    def _create_event_builder(self) -> EventBuilder:
        time = get_time_or_none(self.clock)
        header = EventHeader(model=self.name, number=self.event_count, seq=self.seq, time=time)
        return EventBuilder(header, self._scaler.compute_distance)

    def _complete_events(
        self, builder: EventBuilder, recent_lengths: dict[int, int] | None = None
    ) -> list[Event]:
        """Fill in the `clusters` that each event leaves alive and the `totals` of those it ends."""
        events = builder.events
        ids = [cluster_id for event in events for cluster_id in get_live_ids(event)]
        descriptions = iter(self._describe_ids(ids, recent_lengths or {}))
        for event in events:
            event["clusters"] = [next(descriptions) for _ in get_live_ids(event)]
            for cluster in event["clusters"] if event["type"] in ("born", "split") else ():
                cluster["novel"] = cluster["id"] in builder.novel_ids
            if event["type"] == "died" or event["type"] == "merged":
                event["totals"] = list(map(self._recorder.pop_totals, get_ended_ids(event)))
        self.event_count += len(events)
        return events

    def _describe_ids(self, ids: list[int], recent_lengths: dict[int, int]) -> list[Cluster]:
        if not ids or self._scaler.scaling is None:
            return []
        describer = ClusterDescriber(self._tracker, self._window, self._scaler.scaling, self.layout)
        clusters = [describer.describe_cluster(id_, recent_lengths.get(id_)) for id_ in ids]
        if self.settings.text_field:
            ranker = KeywordRanker(self._window, describer.row_ids)
            for cluster in clusters:
                cluster["keywords"] = ranker.find_keywords(cluster["id"])
        return clusters

    def describe_clusters(self) -> list[Cluster]:
        return self._describe_ids(self.live_ids, {})

    def sample_recent_points(self, count: int) -> tuple[FloatArray, IntArray]:
        """Return up to `count` recent points, unscaled, and their live ids or -1."""
        window = self._window
        rows = sample_evenly(np.arange(max(len(window) - 4 * count, 0), len(window)), count)
        ids = take_or_default(self._tracker.live_ids, self._tracker.find_member_indices()[rows], -1)
        return self._scaler.get_unscaled_rows(rows), ids

    def get_engine_summary(self) -> tuple[FloatArray, FloatArray, IntArray] | None:
        """Return the engine's summary points, unscaled, with their weights and ids."""
        summaries, scaling = self._engine.get_summaries(), self._scaler.scaling
        if summaries is None or scaling is None:
            return None
        ids = self._tracker.id_tracker.get_ids(summaries.key)
        return scaling.inverse_transform(summaries.points), summaries.weight, ids

    def get_marker(self) -> State:
        """Return the counters and live ids that `invalidate_ids` needs to continue this model."""
        return build_marker(self.seq, self.event_count, self.next_id, self.live_ids)

    def invalidate_ids(self, marker: State) -> list[Event]:
        """Continue from a published `marker` that recovery could not reproduce: the marker's ids
        die, and this model's clusters are born under new ids, except for the ids in `kept`."""
        self.seq, self.event_count = max(self.seq, marker["seq"]), marker["number"]
        kept_ids = set(marker.get("kept", ()))
        deaths = self._end_clusters(sorted(set(marker["live"]) - kept_ids), "recomputed")
        for cluster_id in sorted(set(self.live_ids) - set(marker["live"])):
            self._recorder.pop_totals(cluster_id)
        self._tracker.renumber_clusters(marker["next_id"], self.seq, self.clock, kept_ids)
        builder = self._create_event_builder()
        for cluster_id in sorted(set(self.live_ids) - kept_ids):
            builder.add_born(cluster_id, warm_up=False, resembles=None, founders=[])
        return deaths + self._complete_events(builder)

    def retire_clusters(self, reason: str, clock: int) -> ModelResult:
        """End every cluster and delete the snapshots. The model must not be used afterward."""
        self.clock = max(self.clock, clock)
        result = ModelResult.allocate_rows(self.seq, 0)
        deaths = self._end_clusters(self.live_ids, reason)
        writes = self._recorder.delete_snapshots() + self._publish_labels(np.empty(0, np.int64))
        result.add_side_outputs(0, deaths, writes)
        return result

    def _end_clusters(self, ids: list[int], reason: str) -> list[Event]:
        builder = self._create_event_builder()
        for cluster_id in ids:
            builder.add_died(cluster_id, reason)
        return self._complete_events(builder)

    def to_state(self) -> State:
        scaling = self._scaler.scaling
        state = {
            "name": self.name,
            "layout": self.layout.to_state() if self.has_layout else None,
            "entities": None if self._entities is None else self._entities.to_state(),
            "held_clocks": list(self._held_clocks),
            "held_bytes": self._held_bytes,
            "next_warning": self._monitor.next_warning_seq,
            "seq": self.seq,
            "number": self.event_count,
            "clock": self.clock,
            "fresh": self._schedule.new_row_count,
            "step_clock": self._schedule.step_clock,
            "next_fit": self._scaler.next_fit_seq,
            "warm": self._is_warm,
            "held": self._scaler.initial_points,
            "scaling": None if scaling is None else scaling.to_state(),
            "window": self._window.to_state(),
            "engine": None if scaling is None else self._engine.to_state(),
            "lineage": self._tracker.to_state(),
            "alerts": self._alerts.to_state(),
            "recorder": self._recorder.to_state(),
        }
        return _FORMAT.add_version(state)

    @classmethod
    def from_state(cls, state: State, settings: PipelineSettings, snapshots: bool = True) -> Self:
        state = _FORMAT.upgrade_state(state)
        layout = state["layout"] and Layout.from_state(state["layout"])
        model = cls(state["name"], layout, settings, snapshots=snapshots)
        if model._entities is not None:
            model._entities.restore_state(state["entities"])
        model._held_clocks, model._held_bytes = list(state["held_clocks"]), state["held_bytes"]
        model._monitor.next_warning_seq = state["next_warning"]
        model.seq, model.event_count, model.clock = state["seq"], state["number"], state["clock"]
        model._schedule.new_row_count, model._schedule.step_clock = (
            state["fresh"],
            state["step_clock"],
        )
        model._scaler.next_fit_seq, model._scaler.initial_points = state["next_fit"], state["held"]
        model._is_warm = state["warm"]
        model._window.restore_state(state["window"])
        model._tracker.restore_state(state["lineage"])
        model._alerts.restore_state(state["alerts"])
        model._recorder.restore_state(state["recorder"])
        if state["scaling"]:
            model._scaler.scaling = Scaling.from_state(state["scaling"])
            model._engine.restore_state(state["engine"])
        return model


def build_marker(seq: int, event_count: int, next_id: int, live_ids: list[int]) -> State:
    return {"seq": seq, "number": event_count, "next_id": next_id, "live": live_ids}
