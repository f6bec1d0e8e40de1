"""Parquet and NumPy files."""

from collections.abc import Iterator, Sequence
from tokenize import TokenError
from typing import Any

import numpy as np
import orjson
lazy import pyarrow
lazy from pyarrow.parquet import ParquetFile

from shoal.decoding.values import convert_to_json_value
from shoal.errors import InputError
from shoal.files.source import MAX_COLUMNS, Source
from shoal.numeric.arrays import AnyArray

_BLOCK_ROWS = 1024
_PARQUET_OPTIONS = {
    "pre_buffer": False,
    "buffer_size": 1 << 20,
    "page_checksum_verification": True,
    "coerce_int96_timestamp_unit": "us",  # as nanoseconds, Spark's times past 2262 wrap around
}
_PANDAS_INDEX_PREFIX = "__index_level_"  # pandas row labels, which are not features


def read_parquet(source: Source) -> Iterator[list[bytes]]:
    with source.open_seekable_path() as path:
        try:
            with ParquetFile(path, **_PARQUET_OPTIONS) as file:
                names = [
                    name
                    for name in file.schema_arrow.names
                    if not name.startswith(_PANDAS_INDEX_PREFIX)
                ]
                rows_read = 0
                for batch in file.iter_batches(_BLOCK_ROWS, use_threads=False):
                    rows_read += len(batch)
                    source.row_fraction = rows_read / file.metadata.num_rows
                    columns = [_convert_arrow_column(batch[name]) for name in names]
                    yield _serialize_columns(names, columns)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"cannot read it as Parquet ({cause}); write it again") from None


def _convert_arrow_column(column: Any) -> list[Any]:
    column = column.cast(_to_microsecond_type(column.type), safe=False)
    try:
        return list(column.to_pylist(maps_as_pydicts="lossy"))
    except OverflowError, ValueError:
        return list(map(_convert_arrow_value, column))


def _convert_arrow_value(value: Any) -> Any:
    try:
        return value.as_py(maps_as_pydicts="lossy")
    except OverflowError, ValueError:  # such as a time past 9999: it matters only if it is used
        return f"invalid {value.type}"


def _to_microsecond_type(data_type: Any) -> Any:
    """Replace nanoseconds, which pyarrow converts only if pandas is installed, at any depth."""

    def convert_field(field: Any) -> Any:
        return field.with_type(_to_microsecond_type(field.type))

    match data_type:
        case pyarrow.TimestampType(unit="ns"):
            return pyarrow.timestamp("us", data_type.tz)
        case pyarrow.Time64Type(unit="ns"):
            return pyarrow.time64("us")
        case pyarrow.DurationType(unit="ns"):
            return pyarrow.duration("us")
        case pyarrow.StructType():
            return pyarrow.struct(list(map(convert_field, data_type)))
        case pyarrow.MapType():
            fields = map(convert_field, (data_type.key_field, data_type.item_field))
            return pyarrow.map_(*fields)
        case pyarrow.ListType() | pyarrow.LargeListType() | pyarrow.FixedSizeListType():
            field = convert_field(data_type.value_field)
            return data_type if field == data_type.value_field else pyarrow.large_list(field)
    return data_type


def _serialize_columns(names: Sequence[str], columns: list[list[Any]]) -> list[bytes]:
    rows = zip(*columns, strict=True)
    return [_serialize_record(dict(zip(names, row, strict=True))) for row in rows]


def read_npy(source: Source) -> Iterator[list[bytes]]:
    with source.open_seekable_path() as path:
        array = _open_memmap(path)
        for start in range(0, len(array), _BLOCK_ROWS):
            block = np.asarray(array[start : start + _BLOCK_ROWS])
            source.row_fraction = (start + len(block)) / len(array)
            if names := block.dtype.names:
                yield _serialize_columns(names, [_to_list(block[name]) for name in names])
            else:
                vectors = np.ascontiguousarray(block.reshape(len(block), -1), np.float64)
                yield [_serialize_record({"vector": vector}) for vector in vectors]


def _open_memmap(path: str) -> AnyArray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, TokenError, OverflowError) as error:
        raise InputError(
            f"cannot read it as .npy ({error}); save an array of numbers with numpy.save"
        ) from None
    if array.ndim not in (1, 2) or (array.dtype.names and array.ndim != 1):
        raise InputError(f"the array has shape {array.shape}; reshape it to (rows, dimensions)")
    if array.ndim == 2 and array.shape[1] > MAX_COLUMNS:
        raise InputError(f"the array has over {MAX_COLUMNS:,} columns; transpose or reduce it")
    if not array.dtype.names and array.dtype.kind not in "fiub":
        raise InputError(f"the array holds {array.dtype}; convert it to real numbers")
    return array


def _to_list(values: AnyArray) -> list[Any]:
    if values.dtype.kind == "M":  # `tolist` would convert nanoseconds to integers
        values = values.astype("datetime64[ms]")
    elif values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    return list(values.tolist())


def _serialize_record(record: dict[str, Any]) -> bytes:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_NON_STR_KEYS
    return orjson.dumps(record, convert_to_json_value, options)
