"""The pipeline as a library object, without a broker."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from shoal import state
from shoal.decoding import dataframes
from shoal.decoding.batch import Batch
from shoal.decoding.field_selection import select_fields
from shoal.decoding.formats import RejectionReasons
from shoal.decoding.records import Notice, get_remaining_rows
from shoal.decoding.scan import Columns
from shoal.decoding.sources import ArraySource, RecordSource, TableSource
from shoal.decoding.values import VECTOR_FIELD, to_label
from shoal.errors import InputError, SettingsError, StateError
from shoal.history import messages
from shoal.model.result import Labels
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.pipeline.feeding import NOTICE_BY_WARNING
from shoal.pipeline.labels import LabeledBatch
from shoal.pipeline.output import BatchResult
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.fields import KEY
from shoal.settings.load import PipelineSettings, validate_settings
from shoal.timestamps import NO_TIME

_logger = logging.getLogger("shoal")

type Keys = list[bytes | None]


@dataclass(slots=True)
class Result(Labels):
    """The labels of the input rows, or of their items under `explode`. A rejected row has `cluster`
    -1 and `score` NaN."""

    events: list[messages.Event] = field(default_factory=list)
    rejected: dict[int, str] = field(default_factory=dict)  # the reason, by row


class Clusterer:
    """Clusters a stream of arrays, data frames or dicts. It takes the worker's settings:

    >>> model = Clusterer(engine="sknn", window=4000, sknn={"k": 20})
    """

    def __init__(self, **settings: Any) -> None:
        self.settings: PipelineSettings
        self._configure_pipeline(settings)

    def update(self, points: Any, times: Any = None, ids: Sequence[Any] | None = None) -> Result:
        """Label each record with the model of the records before it, then learn it."""
        if isinstance(points, np.ndarray) and times is None and ids is None:
            points = dataframes.to_float_array(points)
            if not self._uses_column_names and (result := self._pipeline.learn_points(points)):
                if result.warnings:
                    _log_notices([NOTICE_BY_WARNING[warning] for _, warning in result.warnings])
                return Result(*result.columns, result.events)
        return self._process_input(points, times, ids, learn=True)

    def predict(self, points: Any) -> IntArray:
        """Return the cluster id of each record, or -1, without changing the model."""
        return self._process_input(points, None, None, learn=False).cluster

    def remove_entities(self, entities: Sequence[Any]) -> list[messages.Event]:
        """Remove the points of `entities`, as tombstones do. Return the resulting events."""
        if not self.settings.entity_field:
            raise InputError("remove_entities needs the setting entity_field")
        names = [to_label("entities", value) for value in dataframes.to_json_values(entities)]
        return self._pipeline.remove_entities([name for name in names if name is not None]).events

    def flush(self) -> list[messages.Event]:
        """Run a step on the pending records without waiting for a full step. Return its events."""
        output = self._pipeline.flush()
        _log_notices(output.notices)
        return output.events

    @property
    def clusters(self) -> list[messages.Cluster]:
        """The live clusters, in the records' own fields and units."""
        return [
            cluster
            for model in self._pipeline.models.values()
            for cluster in model.describe_clusters()
        ]

    def get_members(self) -> dict[str, messages.Member]:
        """Return the current cluster of each record in the window, by its id. Unlike a `Result`,
        it reflects every birth, split, merge and death since the record arrived."""
        models = self._pipeline.models.values()
        return {name: member for model in models for name, member in model.get_members().items()}

    def partial_fit(self, X: Any, y: Any = None) -> Self:  # noqa: N803
        self.labels_ = self.update(X).cluster
        return self

    def fit(self, X: Any, y: Any = None) -> Self:  # noqa: N803
        """Reset the model, learn all records, and label them with the final model."""
        self._pipeline = Pipeline(self.settings, snapshots=False)
        self.update(X)
        self.flush()
        self.labels_ = self.predict(X)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> IntArray:  # noqa: N803
        return self.fit(X).labels_

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._params)

    def set_params(self, **params: Any) -> Self:
        """Change settings and reset the model, which is only valid for its original settings.

        `sknn__k=20` sets one key of the setting `sknn`. A `SettingsError` changes nothing.
        """
        merged = self.get_params()
        for name, value in params.items():
            setting, _, key = name.partition("__")
            if key:
                section = merged.get(setting)
                value = {**(section if isinstance(section, Mapping) else {}), key: value}
            merged[setting] = value
        if params:
            self._configure_pipeline(merged)
            vars(self).pop("labels_", None)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._pipeline.layout is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags  # only scikit-learn calls this

        return Tags(estimator_type="clusterer", target_tags=TargetTags(required=False))

    def learn_one(self, x: Mapping[Any, Any]) -> None:
        """Learn one record. Raise `InputError` if it is rejected, as there is no `Result` to
        report it."""
        for reason in self.update([x]).rejected.values():
            raise InputError(reason)

    def predict_one(self, x: Mapping[Any, Any]) -> int:
        return int(self.predict([x])[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` atomically."""
        temporary_path = Path(f"{os.fspath(path)}.part")
        temporary_path.write_bytes(self.to_bytes())
        temporary_path.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_bytes(Path(path).read_bytes())

    def to_bytes(self) -> bytes:
        settings = self.settings.model_dump(mode="json")
        return state.pack_state({"clusterer": settings, "pipeline": self._pipeline.to_state()})

    @classmethod
    def from_bytes(cls, blob: bytes) -> Self:
        stored = state.unpack_state(blob)
        if not isinstance(stored.get("clusterer"), dict) or "pipeline" not in stored:
            raise StateError("the stored state is not from Clusterer.save or Clusterer.to_bytes")
        clusterer = cls(**stored["clusterer"])
        clusterer._pipeline = Pipeline.from_state(
            stored["pipeline"], clusterer.settings, snapshots=False
        )
        return clusterer

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)

    def _configure_pipeline(self, params: dict[str, Any]) -> None:
        settings = validate_settings(PipelineSettings, params)
        if settings.model_by or settings.format != "json":
            raise SettingsError(
                "model_by and format are worker settings; decode the records yourself and"
                " use one Clusterer per key"
            )
        self._pipeline = Pipeline(settings, snapshots=False)
        self.settings, self._params = settings, params
        field_names = {*settings.fields, *settings.weights, *settings.ignore, *settings.categorical}
        field_names |= settings.periodic.keys()
        self._uses_column_names = bool(
            field_names - {VECTOR_FIELD}
            or settings.time_field
            or settings.copy_fields
            or settings.missing_values
            or settings.metric == "geo"
        )

    def _process_input(
        self, data: Any, times: Any, ids: Sequence[Any] | None, learn: bool
    ) -> Result:
        if isinstance(data, np.ndarray) or not (
            dataframes.is_dataframe(data) or dataframes.is_dict_sequence(data)
        ):
            data = dataframes.to_float_array(data)
        row_count = len(data)
        if ids is not None and not self.settings.id_field:
            raise InputError("ids cannot be used while id_field is unset")
        if ids is not None and len(ids) != row_count:
            raise InputError(f"ids must have one item for each of the {row_count} records")
        time = np.full(row_count, NO_TIME)
        if times is not None:
            time = dataframes.to_epoch_ms(times, row_count, self.settings.time_format)
        if row_count == 0:
            return _build_result(BatchResult(LabeledBatch.create_warming([]), {}, time))
        texts, keys = self._convert_ids(ids, row_count, isinstance(data, np.ndarray))
        if not learn:  # prediction ignores time and entities, so a record may lack them
            time, keys = np.zeros_like(time), [b"any"] * row_count
            if name := self.settings.entity_path:
                texts.setdefault(name, ["any"] * row_count)
        if isinstance(data, list | tuple):
            return _build_result(self._process_dicts(data, texts, keys, time, learn))
        if isinstance(data, np.ndarray) and not self._uses_column_names:
            return _build_result(self._process_array(data, texts, keys, time, learn))
        has_default_position = self.settings.metric == "geo" and not self.settings.fields
        names = ("latitude", "longitude") if has_default_position else ()
        columns = dataframes.get_columns(data, names) | texts
        return _build_result(self._process_columns(columns, keys, time, learn))

    def _convert_ids(self, ids: Any, row_count: int, is_array: bool) -> tuple[Columns, Keys]:
        """Return `ids` as columns and as keys. An array has no other way to name its entities."""
        settings, keys = self.settings, list[bytes | None]([None]) * row_count
        if ids is None:
            return {}, keys
        column = dataframes.to_json_values(ids)
        if settings.entity_field == KEY:
            labels = (to_label("ids", value) for value in column)
            keys = [None if label is None else label.encode() for label in labels]
        names = [settings.id_field, settings.entity_path if is_array else None]
        return dict.fromkeys(filter(None, names), column), keys

    def _process_array(
        self, numbers: FloatArray, texts: Columns, keys: Keys, time: IntArray, learn: bool
    ) -> BatchResult:
        pipeline, width = self._pipeline, numbers.shape[1]
        if pipeline.decoder is None and learn and not pipeline.is_buffering:
            pipeline.set_layout(
                select_fields(self.settings, [{VECTOR_FIELD: [0.0] * width}]).layout
            )
        if (decoder := pipeline.decoder) is None:
            records = [{VECTOR_FIELD: row} for row in numbers.tolist()]
            return self._process_dicts(records, texts, keys, time, learn)
        if width != decoder.input_width or decoder.layout.category_fields:
            raise InputError(
                f"points have {width} columns, but the model was started on {decoder.input_width}"
                " numbers; use the same columns and input type in every batch, or a new Clusterer"
                " for another embedding model"
            )
        fields = decoder.layout.input_fields
        if all(field.is_scalar for field in fields):
            columns = dict(zip((field.name for field in fields), numbers.T, strict=True))
            return self._process_columns(columns | texts, keys, time, learn)
        return self._process_source(ArraySource(numbers, texts, keys, time), learn)

    def _process_columns(
        self, columns: dict[str, Any], keys: Keys, time: IntArray, learn: bool
    ) -> BatchResult:
        """Process a table. Numeric columns bypass JSON once the fields are selected."""
        settings = self.settings
        if settings.categorical or settings.copy_fields or settings.time_field or settings.explode:
            return self._process_dicts(dataframes.to_row_dicts(columns), {}, keys, time, learn)
        text_names = list(
            filter(None, (settings.id_field, settings.entity_path, settings.text_field))
        )
        return self._process_source(TableSource(columns, text_names, keys, time), learn)

    def _process_source(self, source: RecordSource, learn: bool) -> BatchResult:
        reasons: RejectionReasons = {}
        if learn:
            partition = np.zeros(len(source.time), np.int64)
            labels = self._pipeline.learn_source(source, partition, reasons)
        else:
            labels = self._pipeline.predict_source(source, reasons)
        return BatchResult(labels, reasons, source.time)

    def _process_dicts(
        self, records: Sequence[Any], texts: Columns, keys: Keys, time: IntArray, learn: bool
    ) -> BatchResult:
        for name, column in texts.items():
            records = [{**record, name: item} for record, item in zip(records, column, strict=True)]
        values = list(map(dataframes.serialize_record, records))
        if not learn:
            batch = Batch.from_values(values, time, keys=keys)
            return self._pipeline.predict_batch(batch, reads_times=False)
        time = self._pipeline.read_times(values, time)
        return self._pipeline.label_and_learn(Batch.from_values(values, time, keys=keys))


def _build_result(batch_result: BatchResult) -> Result:
    labels, rejection_reasons, row_count = *batch_result[:2], len(batch_result.time)
    _log_notices(labels.notices)
    if not rejection_reasons:
        return Result(*labels.columns, labels.events)
    all_labels = Labels.create_unlabeled(row_count, warming=False)
    all_labels.set_rows(get_remaining_rows(row_count, rejection_reasons), labels)
    return Result(*all_labels.columns, labels.events, dict(sorted(rejection_reasons.items())))


def _log_notices(notices: list[Notice]) -> None:
    for message, log_fields, is_warning in notices:
        _logger.log(
            logging.WARNING if is_warning else logging.INFO, "%s %s", message, log_fields or ""
        )
