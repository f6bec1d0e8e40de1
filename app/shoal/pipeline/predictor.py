"""Labels records with a copy of one of a task's models, and never learns."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from shoal.decoding import dataframes
from shoal.decoding.decoder import Decoder
from shoal.decoding.formats import RecordFormat, RejectionReasons
from shoal.decoding.records import DecodedRecords
from shoal.errors import InputError, ShoalError
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.pipeline.feeding import predict_records
from shoal.pipeline.pipeline import Pipeline
from shoal.queries.table import select_model
from shoal.settings.load import PipelineSettings, validate_settings
from shoal.state import State

# They describe the topic's encoding, or fields on which no label depends.
_UNUSED_SETTINGS = frozenset(
    {"format", "protobuf_descriptor", "protobuf_message", "deserializer", "explode", "members"}
    | {"copy_fields", "text_field", "time_field", "entity_field"}
)


class StoredTask(NamedTuple):
    settings: Mapping[str, Any]
    pipeline_state: State
    partition: int | None = None  # under `tasks: per_partition`


class Predictor:
    """Gives the cluster ids that the worker would give. `Client.load_predictor` creates one."""

    def __init__(self, read_task: Callable[[], StoredTask | None], model: str | None) -> None:
        """`read_task` returns the newest state, or None if it has returned that one before."""
        self._read_task, self._requested_name = read_task, model
        self.refresh()

    @property
    def model(self) -> str:
        return self._model.name

    @property
    def seq(self) -> int:
        """The number of records that the model had accepted. `Client.resolve` takes it."""
        return self._model.seq

    def refresh(self) -> bool:
        """Load the newest published model, and return whether there was a newer one. After an
        error, the previous model remains in use."""
        if (task := self._read_task()) is None:
            return False
        names = PipelineSettings.model_fields.keys() - _UNUSED_SETTINGS
        values = {name: value for name, value in task.settings.items() if name in names}
        settings = validate_settings(PipelineSettings, values | {"id_field": None})
        models = Pipeline.from_state(task.pipeline_state, settings, task.partition).models
        model = models.get(select_model(sorted(models), self._requested_name))
        if model is None or not model.has_layout:
            raise ShoalError(
                "the newest checkpoint holds no model yet; try again once the worker has read"
                " records and checkpoint_every has passed"
            )
        self._decoder = Decoder(settings, RecordFormat(settings, None), model.layout)
        self._model, self._requested_name = model, model.name
        return True

    def predict(self, records: Any) -> IntArray:
        """Return the cluster id of each record, or -1. `records` is a list of dicts, a data frame
        or an (n, d) array of the clustered numbers. An invalid record raises `InputError`."""
        if dataframes.is_dataframe(records):
            records = dataframes.to_row_dicts(dataframes.get_columns(records))
        elif not dataframes.is_dict_sequence(records):
            records = dataframes.to_float_array(records)
        if not len(records):
            return np.empty(0, np.int64)
        reasons: RejectionReasons = {}
        decoded = self._decode_records(records, reasons)
        if reasons:
            raise InputError(f"record {min(reasons)}: {reasons[min(reasons)]}")
        return predict_records(self._model, decoded).cluster

    def _decode_records(
        self, records: FloatArray | list[Any], reasons: RejectionReasons
    ) -> DecodedRecords:
        decoder, keys, time = self._decoder, [None] * len(records), np.zeros(len(records), np.int64)
        if not isinstance(records, np.ndarray):
            documents = list(map(dataframes.serialize_record, records))
            return decoder.decode_documents(documents, keys, time, reasons)
        if records.shape[1] != decoder.input_width:
            raise InputError(
                f"records have {records.shape[1]} columns, but the model clusters on"
                f" {decoder.input_width} numbers"
            )
        return decoder.decode_columns(records, {}, keys, time, reasons)
