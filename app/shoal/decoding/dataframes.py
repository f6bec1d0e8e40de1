"""Conversion of `Clusterer` inputs (arrays, data frames, dicts, times) to pipeline inputs."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import orjson

from shoal.decoding.time_reader import parse_time_column
from shoal.decoding.values import convert_to_json_value, serialize_json
from shoal.errors import InputError
from shoal.features.layout import Layout
from shoal.numeric.arrays import AnyArray, FloatArray, IntArray
from shoal.timestamps import NO_TIME, parse_time


def is_dataframe(data: Any) -> bool:
    """Detect a pandas, polars or Arrow table without importing those libraries."""
    return hasattr(data, "columns") and hasattr(data, "shape")


def is_dict_sequence(data: Any) -> bool:
    return isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Mapping)


def to_float_array(data: Any) -> FloatArray:
    try:
        if getattr(getattr(data, "dtype", None), "kind", "") in ("c", "m", "M"):
            raise TypeError
        array = np.ascontiguousarray(data, np.float64)
    except TypeError, ValueError:
        raise InputError(
            "points must be an (n, d) array of real numbers, a data frame or a list of dicts"
        ) from None
    if array.ndim != 2 and array.size:
        raise InputError(
            f"points must have the shape (n, d), not {array.shape}; use reshape(1, -1) for one"
            " record or reshape(-1, 1) for one field"
        )
    # numba would compile every kernel a second time for a read-only array.
    return array if array.flags.writeable else array.copy()


def get_columns(data: Any, leading_names: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the columns of `data` by name. Array columns take `leading_names`, and then
    `x<index>`."""
    if not is_dataframe(data):
        names = [
            *leading_names,
            *(f"x{index}" for index in range(len(leading_names), data.shape[1])),
        ]
        return dict(zip(names, data.T, strict=False))
    names = list(getattr(data, "column_names", data.columns))
    if len(set(map(str, names))) < len(names):
        raise InputError("the data frame has two columns with the same name; rename one")
    return {str(name): data[name] for name in names}


def extract_numeric_inputs(columns: dict[str, Any], layout: Layout) -> FloatArray | None:
    """Return the input fields of `layout` as one array, or None unless all are numeric columns."""
    if any(not field.is_scalar or field.name not in columns for field in layout.input_fields):
        return None
    arrays = [np.asarray(columns[field.name]) for field in layout.input_fields]
    if not arrays or any(column.dtype.kind not in "iuf" for column in arrays):
        return None
    return np.ascontiguousarray(np.array(arrays, np.float64).T)


def to_column_array(column: Any) -> AnyArray:
    """Return a one-dimensional array whose items serialize as those of `column` do."""
    if not isinstance(column, list | tuple):
        array = np.asarray(column)
        # Arrow and pandas convert integers beside nulls to floats, which would round long ids.
        if array.ndim == 1 and (array.dtype.kind in "iu" or _is_exact_float(array)):
            return array
    return np.fromiter(_to_list(column), object)


def _is_exact_float(array: AnyArray) -> bool:
    return array.dtype.kind == "f" and not (np.abs(array) >= 2.0**53).any()


def to_json_values(column: Any) -> list[Any]:
    return list(orjson.loads(orjson.dumps(_to_list(column), default=_convert_numpy_or_pandas)))


def to_row_dicts(columns: dict[str, Any]) -> list[dict[str, Any]]:
    lists = map(_to_list, columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def serialize_record(record: Any) -> bytes:
    try:
        return serialize_json(record, _convert_numpy_or_pandas)
    except (TypeError, ValueError) as error:
        raise InputError(f"a record cannot be serialized as JSON: {error}") from None


def to_epoch_ms(times: Any, row_count: int, time_format: str) -> IntArray:
    """Convert `times` to epoch milliseconds. Under `time_format` auto, numbers are milliseconds."""
    array, unit = np.asarray(times), "ms" if time_format == "auto" else time_format
    if array.shape != (row_count,):
        raise InputError(f"times must have one item for each of the {row_count} records")
    if array.dtype.kind == "M":
        return np.where(np.isnat(array), NO_TIME, array.astype("datetime64[ms]").astype(np.int64))
    if array.dtype.kind in "iu" and unit == "ms":
        return np.ascontiguousarray(array, np.int64)
    column = to_json_values(array)
    times_ms = parse_time_column(column, unit)
    for row in np.flatnonzero(times_ms == NO_TIME).tolist():
        if column[row] is not None:
            parse_time(column[row], unit)  # raises an InputError that names the value
    return times_ms


def _to_list(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list", "tolist"):  # Arrow; pandas and polars; numpy
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def _convert_numpy_or_pandas(value: Any) -> Any:
    """The `default` hook for JSON serialization. Bytes and durations become their `str`."""
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, date | Decimal):
        return convert_to_json_value(value)
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[ms]").item()
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)
