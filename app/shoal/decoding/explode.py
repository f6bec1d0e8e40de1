"""Splits a document that holds an array of records into one document per item."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from shoal.decoding import values
from shoal.decoding.diagnostics import suggest_field_name
from shoal.decoding.formats import RejectionReasons
from shoal.errors import InputError
from shoal.numeric.arrays import IntArray
from shoal.settings.fields import FieldSettings

MAX_ITEMS = 10_000
_MAX_INHERITED_BYTES = 16 << 20  # summed over the items of one record
NO_ITEM = -1


class Items(NamedTuple):
    """The items of a batch. A record that cannot be exploded is one rejected item."""

    documents: list[bytes]
    rows: IntArray  # the row of each item's record
    indices: IntArray  # each item's index in its array, or NO_ITEM
    rejection_reasons: RejectionReasons  # by index in `documents`


class Exploder:
    """An item inherits the fields that the settings name from its record, unless it has them."""

    def __init__(self, settings: FieldSettings, path: str) -> None:
        self._path = path
        self._inherited_names = [*settings.required_names, *settings.copy_fields]
        self._inherited_names += filter(None, [settings.text_field])

    def explode_documents(
        self, documents: Sequence[bytes], rejection_reasons: RejectionReasons
    ) -> Items:
        items: list[bytes] = []
        counts, item_reasons = [], {}
        for row, document in enumerate(documents):
            start = len(items)
            try:
                if row in rejection_reasons:
                    raise InputError(rejection_reasons[row])
                items += self._explode_document(document)
            except InputError as error:
                item_reasons[start] = str(error)
                items.append(b"")
            counts.append(len(items) - start)
        rows = np.repeat(np.arange(len(documents)), np.array(counts, np.int64))
        indices = np.arange(len(items)) - np.searchsorted(rows, rows)
        indices[list(item_reasons)] = NO_ITEM
        return Items(items, rows, indices, item_reasons)

    def _explode_document(self, document: bytes) -> list[bytes]:
        values.check_size(document)
        serialize: Callable[[Any], bytes]
        try:
            record, serialize = orjson.loads(document), orjson.dumps
        except orjson.JSONDecodeError:  # it may contain NaN or Infinity
            record, serialize = values.load_json(document), _serialize_exactly
        record = {values.VECTOR_FIELD: record} if isinstance(record, list) else record
        items = _find_value(record, self._path)
        self._check_items(items, document)
        try:
            if inherited := self._get_inherited_fields(record, len(items)):
                items = [_merge_fields(inherited, item) for item in items]
            return list(map(serialize, items))
        except TypeError, RecursionError:  # the serializers' limits are far above MAX_DEPTH
            raise InputError(values.TOO_DEEP_REASON) from None

    def _get_inherited_fields(self, record: Any, item_count: int) -> dict[str, Any]:
        pairs = ((name, _find_value(record, name)) for name in self._inherited_names)
        inherited = {name: value for name, value in pairs if value is not None}
        if inherited and len(orjson.dumps(inherited)) * item_count > _MAX_INHERITED_BYTES:
            raise InputError(f"the items would inherit over {_MAX_INHERITED_BYTES:,} bytes in all")
        return inherited

    def _check_items(self, items: Any, document: bytes) -> None:
        if not isinstance(items, list):
            suggestion = suggest_field_name(self._path, values.parse_document(document))
            raise values.make_field_error(self._path, f"is not an array to explode{suggestion}")
        if not 0 < len(items) <= MAX_ITEMS:
            predicate = f"has {len(items):,} items: explode takes 1 to {MAX_ITEMS:,}"
            raise values.make_field_error(self._path, predicate)


def _find_value(record: Any, path: str) -> Any:
    """Return the value at the dotted `path`, or None. A key may contain dots too."""
    if not isinstance(record, dict):
        return None
    if path in record:
        return record[path]
    parent, _, rest = path.partition(".")
    return _find_value(record.get(parent), rest) if rest else None


def _merge_fields(inherited: dict[str, Any], item: Any) -> Any:
    """The item's fields come last, because the last of two values for one path is read."""
    item = {values.VECTOR_FIELD: item} if isinstance(item, list) else item
    return inherited | item if isinstance(item, dict) else item


def _serialize_exactly(item: Any) -> bytes:
    return values.serialize_json(item, str)
