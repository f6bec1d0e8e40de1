"""Repeated reading of a file in time order, with the number of each row."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shoal.errors import ShoalError
from shoal.files.reading import ProgressCallback, read_records
from shoal.files.source import ReadOptions, WarningCallback, is_regular_file
from shoal.files.time_column import inspect_time_column
from shoal.numeric.arrays import IntArray
from shoal.settings.records import RecordSettings


class RowBlock(NamedTuple):
    offsets: IntArray  # row numbers in the file, from 0
    values: list[bytes]


@dataclass
class MultiPassReader:
    """Reads the file again on each call. Only the first pass warns, and progress spans all
    passes."""

    path: Path
    options: ReadOptions
    on_warning: WarningCallback
    on_progress: ProgressCallback
    pass_count: int = 1
    started_pass_count: int = 0
    is_reversed: bool = False

    def resolve_settings[SettingsT: RecordSettings](self, settings: SettingsT) -> SettingsT:
        """Detect the direction of `time_field`, and return `settings` adapted to this file.
        A pipe cannot be read twice, so its times are not inspected."""
        if settings.has_schema_id:  # a worker's settings, but rows are always JSON
            unset = dict.fromkeys(["protobuf_descriptor", "protobuf_message"])
            settings = settings.model_copy(update={"format": "json"} | unset)
        if not settings.time_field or not is_regular_file(self.path):
            return settings
        read_blocks = partial(read_records, self.path, self.options)
        time_format, self.is_reversed = inspect_time_column(
            read_blocks, settings.time_field, settings.time_format, self.on_warning
        )
        return settings.model_copy(update={"time_format": time_format})

    def __call__(self) -> Iterator[RowBlock]:
        pass_index, self.started_pass_count = self.started_pass_count, self.started_pass_count + 1
        blocks = _number_rows(
            read_records(
                self.path,
                self.options,
                None if pass_index else self.on_warning,
                lambda fraction: self.on_progress((pass_index + fraction) / self.pass_count),
            )
        )
        if not self.is_reversed:
            return blocks
        return (
            RowBlock(offsets[::-1], values[::-1]) for offsets, values in reverse_on_disk(blocks)
        )


def _number_rows(blocks: Iterable[list[bytes]]) -> Iterator[RowBlock]:
    row_count = 0
    for values in blocks:
        yield RowBlock(np.arange(row_count, row_count + len(values)), values)
        row_count += len(values)


def reverse_on_disk[ItemT](items: Iterable[ItemT]) -> Iterator[ItemT]:
    """Yield `items` in reverse order, holding one in memory at a time."""
    try:
        with tempfile.TemporaryFile(prefix="shoal-") as file:
            positions = []
            for item in items:
                positions.append(file.tell())
                pickle.dump(item, file)
            for position in reversed(positions):
                file.seek(position)
                yield pickle.load(file)
    except OSError as error:
        raise ShoalError(f"cannot write a temporary file: {error.strerror}; set TMPDIR") from None
