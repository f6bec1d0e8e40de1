"""Labeling of a file's rows, as one partition whose offsets are the row numbers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import orjson

from shoal.decoding.batch import Batch
from shoal.files.multi_pass import RowBlock
from shoal.files.source import SHORT_FILE_ROWS, UnreadableRow
from shoal.numeric.arrays import IntArray
from shoal.pipeline.output import Output, Rejection
from shoal.pipeline.pipeline import Pipeline
from shoal.timestamps import NO_TIME


@dataclass(frozen=True)
class LabeledRows:
    """Rows in processing order, with their outcomes. Under `explode` a row has one per item."""

    first_row: int  # the number of rows processed before these
    offsets: IntArray
    values: list[bytes]
    output: Output

    def get_clusters(self, index: int) -> list[int]:
        """Return the cluster of each accepted item of `values[index]`."""
        start, end = np.searchsorted(self.output.accepted_rows, [index, index + 1])
        return list(self.output.cluster[start:end].tolist())

    def get_rejection_reasons(self) -> dict[int, str]:
        """Return the first rejection reason of each row, by offset."""
        reasons: dict[int, str] = {}
        for rejection in self.output.rejections:
            reasons.setdefault(int(self.offsets[rejection.row]), self._get_reason(rejection))
        return reasons

    def format_lines(self) -> list[bytes]:
        """Return the outcomes, ordered by offset and item index."""
        output, rejections = self.output, self.output.rejections
        if not rejections and self.offsets[0] <= self.offsets[-1]:
            return output.assignments
        lines = [*output.assignments, *map(self._format_rejection, rejections)]
        rows = [*output.accepted_rows.tolist(), *(rejection.row for rejection in rejections)]
        item_indices = np.zeros(len(rows), np.int64)
        if output.item_indices is not None:
            rejected_indices = (rejection.item_index or 0 for rejection in rejections)
            item_indices[:] = [*output.item_indices, *rejected_indices]
        return [lines[index] for index in np.lexsort((item_indices, self.offsets[rows])).tolist()]

    def _get_reason(self, rejection: Rejection) -> str:
        value = self.values[rejection.row]
        return value.reason if isinstance(value, UnreadableRow) else rejection.reason

    def _format_rejection(self, rejection: Rejection) -> bytes:
        location: dict[str, int | None] = {
            "partition": 0,
            "offset": int(self.offsets[rejection.row]),
        }
        if self.output.item_indices is not None:
            location["item_index"] = rejection.item_index
        outcome = {"status": "rejected", "cluster": None, "reason": self._get_reason(rejection)}
        return orjson.dumps(location | outcome)


def label_rows(
    pipeline: Pipeline,
    read_blocks: Callable[[], Iterable[RowBlock]],
    final: bool | None,
    on_output: Callable[[Output], object],
) -> Iterator[LabeledRows]:
    """Label each row on arrival or, if `final` is true, with the final model. If `final` is
    None, only a short file uses the final model. `on_output` receives events and notices as they
    occur. `read_blocks` is called a second time only if `final` is true."""
    blocks = iter(read_blocks())
    head, is_short_file = _read_head(blocks) if final is None else ([], False)
    for labeled_rows in _process_blocks(pipeline, pipeline.process_batch, chain(head, blocks)):
        on_output(labeled_rows.output)
        if not (final or is_short_file):
            yield labeled_rows
    if final or is_short_file or pipeline.settings.members:
        on_output(pipeline.flush())
    if final or is_short_file:
        relabel = partial(pipeline.relabel_batch, next_seqs={})
        yield from _process_blocks(pipeline, relabel, head if is_short_file else read_blocks())


def _read_head(blocks: Iterator[RowBlock]) -> tuple[list[RowBlock], bool]:
    """Return the first blocks, and whether the file has under `SHORT_FILE_ROWS` rows."""
    head, row_count = [], 0
    for block in blocks:
        head.append(block)
        row_count += len(block.values)
        if row_count >= SHORT_FILE_ROWS:
            return head, False
    return head, True


def _process_blocks(
    pipeline: Pipeline, process_batch: Callable[[Batch], Output], blocks: Iterable[RowBlock]
) -> Iterator[LabeledRows]:
    first_row = 0
    for offsets, values in blocks:
        times = pipeline.read_times(values, np.full(len(values), NO_TIME, np.int64))
        keys, partitions = [None] * len(values), np.zeros(len(values), np.int64)
        batch = Batch(values, keys, partitions, np.ascontiguousarray(offsets), times)
        yield LabeledRows(first_row, offsets, values, process_batch(batch))
        first_row += len(values)
