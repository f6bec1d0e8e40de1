"""Converts a batch's values to documents, one for each outcome that the batch will get."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal.decoding.batch import Batch
from shoal.decoding.explode import Exploder, Items
from shoal.decoding.formats import RecordFormat, RejectionReasons
from shoal.decoding.sources import DocumentSource
from shoal.decoding.text_columns import keys_to_names
from shoal.decoding.time_reader import TimeReader
from shoal.numeric.arrays import IntArray
from shoal.pipeline.output import find_oversized_keys
from shoal.settings.fields import FieldSettings

# Rejection reasons are published and hashed into each transaction's digest: do not reword this.
_REMOVAL_REASON = "the record is a tombstone, so the entity that its key names was removed"


class Documents(NamedTuple):
    """Under `explode`, rows are those of `items`."""

    source: DocumentSource
    partition: IntArray
    rejection_reasons: RejectionReasons
    items: Items | None
    removed_entities: dict[int, str]  # by the row of their tombstone


class Intake:
    def __init__(self, settings: FieldSettings, registry: Any) -> None:
        self.record_format = RecordFormat(settings, registry)
        self._has_entities = bool(settings.entity_field)
        self._exploder = Exploder(settings, settings.explode) if settings.explode else None
        self._time_reader = None
        if name := settings.time_field:
            self._time_reader = TimeReader(name, settings.time_format, self.record_format)

    def read_times(self, values: Sequence[bytes | None], timestamps: IntArray) -> IntArray:
        """Return each record's `time_field` (NO_TIME if unreadable), or `timestamps` if unset.
        An exploded record has the time of its first item."""
        if not self._time_reader:
            return timestamps
        documents, reasons = self.record_format.extract_documents(values)
        if self._exploder:
            items = self._exploder.explode_documents(documents, reasons)
            documents = [items.documents[row] for row in np.flatnonzero(items.indices <= 0)]
        return self._time_reader.read_times(documents)

    def extract_documents(self, batch: Batch, reads_times: bool = True) -> Documents:
        documents, reasons = self.record_format.extract_documents(batch.values)
        removed = self._find_removed_entities(batch, reasons) if self._has_entities else {}
        reasons |= find_oversized_keys(batch.keys, is_exploded=self._exploder is not None)
        reasons |= dict.fromkeys(removed, _REMOVAL_REASON)
        if not self._exploder:
            source = DocumentSource(documents, batch.keys, batch.time)
            return Documents(source, batch.partition, reasons, None, removed)
        items = self._exploder.explode_documents(documents, reasons)
        time = batch.time[items.rows]
        if self._time_reader and reads_times:
            time = self._time_reader.read_times(items.documents)
        keys = [batch.keys[row] for row in items.rows.tolist()]
        removed = {int(np.searchsorted(items.rows, row)): name for row, name in removed.items()}
        source, reasons = DocumentSource(items.documents, keys, time), dict(items.rejection_reasons)
        return Documents(source, batch.partition[items.rows], reasons, items, removed)

    def _find_removed_entities(self, batch: Batch, reasons: RejectionReasons) -> dict[int, str]:
        rows = sorted(row for row in reasons if batch.values[row] is None)
        names = keys_to_names([batch.keys[row] for row in rows], "entity_field", {})
        return {row: name for row, name in zip(rows, names, strict=True) if name}
