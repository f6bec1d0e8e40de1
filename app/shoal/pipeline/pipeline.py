"""One task: a batch of records in; assignments, rejections, events and snapshots out.

The pipeline reads no clock and does no I/O of its own. Its output depends only on its settings
and on the order of the records, never on how they were batched.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

from shoal.decoding.batch import Batch
from shoal.decoding.decoder import Decoder
from shoal.decoding.field_selector import RawRecord
from shoal.decoding.formats import RejectionReasons
from shoal.decoding.point_encoding import find_invalid_rows
from shoal.decoding.records import DecodedRecords, get_remaining_rows
from shoal.decoding.router import DEFAULT_MODEL, FieldRouter
from shoal.decoding.sources import RecordSource
from shoal.errors import NewerFormatError, SettingsError, StateError
from shoal.features.layout import Layout
from shoal.model.model import Model
from shoal.model.result import ModelResult
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.pipeline.feeding import encode_records
from shoal.pipeline.intake import Intake
from shoal.pipeline.labels import LabeledBatch
from shoal.pipeline.model_manager import ModelManager
from shoal.pipeline.output import BatchResult, Output, encode_output
from shoal.pipeline.stored_format import PIPELINE_FORMAT
from shoal.pipeline.stream_clock import StreamClock
from shoal.settings.load import OPERATIONAL_SETTINGS, PipelineSettings
from shoal.state import State

ALGORITHM_VERSION = 2  # incremented whenever the same log and settings would give other output
_SWEEP_INTERVAL = 4096  # input records between removals of the selections that have no model


class Pipeline:
    def __init__(
        self,
        settings: PipelineSettings,
        partition: int | None = None,
        first_id: int = 0,
        snapshots: bool = True,
        registry: Any = None,
    ) -> None:
        self.settings, self._registry = settings, registry
        self._intake = Intake(settings, registry)
        self._router = FieldRouter(settings, self._intake.record_format)
        self._manager = ModelManager(settings, partition, first_id, snapshots)
        self._clock = StreamClock()
        self._position = 0  # input records so far, under `model_by`
        self._registry = registry

    @property
    def layout(self) -> Layout | None:
        """The layout of the first model that has one."""
        model = self._find_first_model()
        return model.layout if model else None

    @property
    def decoder(self) -> Decoder | None:
        """The decoder of the single model, once it has a layout."""
        selector = None if self.settings.model_by else self._router.selectors.get(DEFAULT_MODEL)
        has_layout = selector and selector.selection.layout
        return self._router.get_decoder(selector.selection) if selector and has_layout else None

    @property
    def is_buffering(self) -> bool:
        """Whether any model's first records are held until its fields are selected."""
        return any(selector.held for selector in self._router.selectors.values())

    @property
    def models(self) -> dict[str, Model]:
        return self._manager.models

    @property
    def next_id(self) -> int:
        return self._manager.next_id

    @property
    def model_count(self) -> int:
        return len(self.models)

    @property
    def cluster_count(self) -> int:
        return self._manager.cluster_count

    def apply_settings(self, settings: PipelineSettings) -> None:
        """Switch to other operational settings, between batches. They affect only later records."""
        changes = {name for name, value in settings if value != getattr(self.settings, name)}
        if names := sorted(changes - OPERATIONAL_SETTINGS):
            raise SettingsError(f"setting {names[0]} cannot change for an existing model")
        if not changes:
            return
        self.settings, selections = settings, self._router.to_state()
        self._intake = Intake(settings, self._registry)
        self._router = FieldRouter(settings, self._intake.record_format)
        self._router.restore_state(selections)
        self._manager.apply_settings(settings)

    def read_times(self, values: Sequence[bytes | None], timestamps: IntArray) -> IntArray:
        """Return each record's `time_field` (NO_TIME if unreadable), or `timestamps` if unset."""
        return self._intake.read_times(values, timestamps)

    def process_batch(self, batch: Batch) -> Output:
        """Label and learn. RegistryUnavailableError is raised before any state changes."""
        return encode_output(batch, self.label_and_learn(batch))

    def label_and_learn(self, batch: Batch) -> BatchResult:
        """As `process_batch`, without JSON encoding."""
        source, partition, reasons, items, removed = self._intake.extract_documents(batch)
        labels = self.learn_source(source, partition, reasons, removed)
        return BatchResult(labels, reasons, source.time, items)

    def learn_source(
        self,
        source: RecordSource,
        partition: IntArray,
        rejection_reasons: RejectionReasons,
        removed_entities: Mapping[int, str] = {},
    ) -> LabeledBatch:
        """Label and learn the rows of `source` that are not in `rejection_reasons`, which may
        grow. Each of `removed_entities` is removed at its row."""
        row_count, parts = len(partition), []
        valid_rows = get_remaining_rows(row_count, rejection_reasons)
        sweep_rows = range(0)
        if self.settings.model_by:
            sweep_rows = range(-self._position % _SWEEP_INTERVAL, row_count, _SWEEP_INTERVAL)
            self._position += row_count
        for start, stop in pairwise(sorted({0, row_count, *sweep_rows, *removed_entities})):
            if start in sweep_rows:
                self._router.retain_selectors(self._manager.get_bare_names())
            if start in removed_entities:
                parts.append(self._manager.remove_entities([removed_entities[start]]))
            if len(rows := valid_rows[slice(*np.searchsorted(valid_rows, (start, stop)))]):
                records, rows, notices = self._router.decode_rows(
                    source, rows, rejection_reasons, is_learning=True
                )
                parts.append(self._learn_records(records, partition[rows], rows, rejection_reasons))
                parts[-1].notices += notices
        return LabeledBatch.concatenate_batches(parts)

    def _learn_records(
        self,
        records: DecodedRecords,
        partition: IntArray,
        rows: IntArray,
        reasons: RejectionReasons,
    ) -> LabeledBatch:
        """Label and learn `records`. Those that get no model are added to `reasons`, by `rows`."""
        if not len(records):
            return LabeledBatch.create_warming([])
        clock, corrections = self._clock.advance_time(partition, records.time)
        corrections_by_row = {correction.row: correction for correction in corrections}
        parts = []
        for start, stop in pairwise(sorted({0, *corrections_by_row, len(records)})):
            if start in corrections_by_row:
                self._manager.correct_clocks(corrections_by_row[start])
            part = records.select_rows(slice(start, stop)) if corrections else records
            labeled, part_reasons = self._manager.learn_records(part, clock[start:stop])
            parts.append(labeled)
            reasons |= {int(rows[start + row]): reason for row, reason in part_reasons.items()}
        return LabeledBatch.concatenate_batches(parts)

    def learn_points(self, points: FloatArray) -> ModelResult | None:
        """A fast path for untimed `points` that the single model can take without encoding. It
        avoids the per-call cost of `learn_source`, which dominates for a small array. Returns
        None, and changes nothing, if the fast path does not apply."""
        if self.settings.model_by or self.settings.entity_field or not self.models:
            return None
        [(name, model)] = self.models.items()
        if not model.layout.is_bare_vector or points.shape[1:] != (model.layout.dims,):
            return None
        if len(find_invalid_rows(points)):
            return None
        clock = np.empty(len(points), np.int64)
        clock.fill(self._clock.time)
        return self._manager.get_or_create_model(name).update(points, clock)

    def remove_entities(self, entities: list[str]) -> Output:
        return Output.from_side_outputs(self._manager.remove_entities(entities))

    def relabel_batch(self, batch: Batch, next_seqs: dict[str, int] | None = None) -> Output:
        """Label without learning. Pass the same `next_seqs` with each batch to make `seq` continue
        across batches."""
        return encode_output(batch, self.predict_batch(batch, next_seqs))

    def predict_batch(
        self, batch: Batch, next_seqs: dict[str, int] | None = None, reads_times: bool = True
    ) -> BatchResult:
        """As `relabel_batch`, without JSON encoding."""
        source, _, reasons, items, _ = self._intake.extract_documents(batch, reads_times)
        labels = self.predict_source(source, reasons, next_seqs)
        return BatchResult(labels, reasons, source.time, items)

    def predict_source(
        self,
        source: RecordSource,
        rejection_reasons: RejectionReasons,
        next_seqs: dict[str, int] | None = None,
    ) -> LabeledBatch:
        rows = get_remaining_rows(len(source.time), rejection_reasons)
        routed = self._router.decode_rows(source, rows, rejection_reasons, is_learning=False)
        return self._manager.predict_records(routed.records, {} if next_seqs is None else next_seqs)

    def decode_points(self, values: Sequence[bytes | None]) -> tuple[IntArray, FloatArray]:
        """Return the rows of `values` that decode under `layout`, and their unscaled points. Under
        `explode`, a row is repeated for each item. Changes no state."""
        if (model := self._find_first_model()) is None:
            return np.empty(0, np.int64), np.empty((0, 0))
        batch = Batch.from_values(
            values, np.zeros(len(values), np.int64), keys=[b"any"] * len(values)
        )
        source, _, reasons, items, _ = self._intake.extract_documents(batch, reads_times=False)
        decoder = Decoder(self.settings, self._intake.record_format, model.layout)
        decoded = decoder.decode_documents(source.documents, source.keys, source.time, reasons)
        records, rows = decoded.drop_rejected(reasons)
        points = model.fill_missing(encode_records(model.layout, records))
        return items.rows[rows] if items else rows, points

    def _find_first_model(self) -> Model | None:
        return next((model for model in self.models.values() if model.has_layout), None)

    def flush(self) -> Output:
        """Learn all pending records, even if the first sample or the step is incomplete."""
        self._router.retain_selectors(self._manager.get_bare_names())
        parts = [
            self._manager.apply_revision(name, selector.select_layout())
            for name, selector in sorted(self._router.selectors.items())
            if selector.held
        ]
        parts.append(self._manager.flush())
        return Output.from_side_outputs(LabeledBatch.concatenate_batches(parts))

    def get_markers(self) -> State:
        """Return each model's counters and live ids, in the form that `invalidate_ids` takes."""
        return self._manager.get_markers()

    def pop_changed_markers(self) -> State:
        """As `get_markers`, for the models that changed since the previous call or the restore.
        A marker of None removes its model. The cost does not depend on the other models."""
        return self._manager.pop_changed_markers()

    def invalidate_ids(self, markers: State) -> Output:
        """End every id in the published `markers`, and give the live clusters unused ids."""
        return Output.from_side_outputs(self._manager.invalidate_ids(markers, self._clock.time))

    def retire_all_models(self, reason: str) -> Output:
        names = list(self.models)
        self._router.retain_selectors(())
        return Output.from_side_outputs(self._manager.drop_models(names, reason, self._clock.time))

    def to_state(self) -> State:
        state = {
            "selections": self._router.to_state(),
            "position": self._position,
            "clock": self._clock.to_state(),
            "fleet": self._manager.to_state(),
        }
        return PIPELINE_FORMAT.add_version(state)

    @classmethod
    def from_state(
        cls,
        state: State,
        settings: PipelineSettings,
        partition: int | None = None,
        first_id: int = 0,
        snapshots: bool = True,
        registry: Any = None,
    ) -> Self:
        pipeline = cls(settings, partition, first_id, snapshots, registry)
        try:
            state = PIPELINE_FORMAT.upgrade_state(state)
            pipeline._router.restore_state(state["selections"])
            pipeline._position = state["position"]
            pipeline._clock = StreamClock.from_state(state["clock"])
            pipeline._manager.restore_state(state["fleet"])
            pipeline._adopt_migrated_parts(state)
        except MemoryError, NewerFormatError:
            raise
        except Exception as error:  # a malformed state can raise any exception type
            raise StateError(
                f"the stored state is corrupt: it does not hold a model ({type(error).__name__})"
            ) from error
        return pipeline

    def _adopt_migrated_parts(self, state: State) -> None:
        """Distribute what format 1 stored once for the task among its models."""
        get_selector, manager = self._router.get_or_create_selector, self._manager
        for name, selector_state in state.get("model_selectors", ()):
            get_selector(manager.get_bare_name(name)).restore_state(selector_state)
        for document, key, time, stream_time, name in state.get("unassigned_records", ()):
            get_selector(manager.get_bare_name(name)).held.append(RawRecord(document, key, time))
            model = manager.get_or_create_model(name)
            model.hold_records(np.array([stream_time]), None, len(document))

    def set_layout(self, layout: Layout) -> None:
        """Set the single model's layout. A caller that knows it may, before the first record."""
        self._router.get_or_create_selector(DEFAULT_MODEL).set_layout(layout)
