"""`shoal cluster`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import click
import orjson

from shoal.cli.file_options import add_read_options, final_option, open_output_file
from shoal.cli.options import MODEL_FLAGS, add_settings_options
from shoal.cli.progress import announce_compilation, format_notice, print_status, show_progress_bar
from shoal.decoding.values import parse_document
from shoal.errors import InputError, ShoalError
from shoal.files.labeling import LabeledRows, label_rows
from shoal.files.members import MemberBuffer
from shoal.files.multi_pass import MultiPassReader, reverse_on_disk
from shoal.files.plot import ClusterPlot, get_image_format
from shoal.files.source import ReadOptions, make_rereadable
from shoal.pipeline.output import Output
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import Settings


@click.command()
@click.option("--events", type=Path, metavar="PATH", help="Write the events here, as JSON Lines.")
@click.option(
    "--members", type=Path, metavar="PATH", help="Write each row's corrected cluster here."
)
@final_option
@click.option("--plot", type=Path, metavar="IMAGE", help="Draw the result (.png, .svg or .pdf).")
@add_settings_options(*MODEL_FLAGS)
@add_read_options
def command(
    settings: Settings,
    file: Path,
    read_options: ReadOptions,
    events: Path | None,
    members: Path | None,
    final: bool | None,
    plot: Path | None,
) -> None:
    """Cluster FILE (`-` for stdin), and print one line of JSON for each row, in order.

    It reads CSV, TSV, JSON Lines, GeoJSON, Zeek logs, Parquet and .npy, gzipped or not.
    """
    announce_compilation()
    with ExitStack() as stack:
        cluster_plot = ClusterPlot(get_image_format(plot)) if plot else None
        image_file = stack.enter_context(open_output_file(plot, file)) if plot else None
        events_file, members_file = (
            stack.enter_context(open_output_file(output_path, file)) if output_path else None
            for output_path in (events, members)
        )
        on_progress = stack.enter_context(
            show_progress_bar("Clustering", enabled=not sys.stdout.isatty())
        )
        needs_rereading = final or (final is None and settings.time_field)
        path = stack.enter_context(make_rereadable(file)) if needs_rereading else file
        reader = MultiPassReader(path, read_options, print_status, on_progress, 2 if final else 1)
        model_settings = reader.resolve_settings(settings.get_pipeline_settings())
        model_settings = model_settings.model_copy(update={"members": bool(members)})
        pipeline = Pipeline(model_settings, snapshots=False)
        writer = _OutputWriter(pipeline, events_file, members_file)
        blocks = label_rows(pipeline, reader, final, writer.write_side_outputs)
        writer.write_rows(blocks, reader.is_reversed, cluster_plot)
        writer.write_last_members()
        if cluster_plot and image_file:
            cluster_plot.write_image(pipeline, file.name, image_file)
    if final and writer.outcome_count > settings.window and not settings.max_age:
        print_status(
            f"The final window holds only recent rows; to keep all,"
            f" --set window={writer.outcome_count}."
        )
    print_status(writer.format_summary())


def _write_lines(file: BinaryIO, lines: Iterable[bytes]) -> None:
    try:
        file.write(b"\n".join([*lines, b""]))
        file.flush()
    except BrokenPipeError:
        raise  # the reader closed the pipe; click exits without an error message
    except OSError as error:
        raise ShoalError(f"cannot write {file.name}: {error.strerror}") from None


def _describe_fields(value: bytes) -> str:
    """List a row's field names, which shows a misspelled setting or a misread header."""
    try:
        return f". The rows have the fields {list(parse_document(value))!r:.500}"
    except InputError:
        return ""


class _OutputWriter:
    """Writes the rows, events and members, and counts the outcomes for the summary."""

    def __init__(
        self, pipeline: Pipeline, events_file: BinaryIO | None, members_file: BinaryIO | None
    ) -> None:
        self._pipeline, self._member_buffer = pipeline, MemberBuffer()
        self._events_file, self._members_file = events_file, members_file
        self.row_count = self.outcome_count = self.member_count = self.rejected_count = 0
        self._last_value = b""
        self._first_rejection: list[tuple[int, str]] = []  # at most one offset and reason

    def write_side_outputs(self, output: Output) -> None:
        for notice in output.notices:
            print_status(format_notice(notice))
        if self._events_file and output.events:
            _write_lines(self._events_file, map(orjson.dumps, output.events))
        if self._members_file:
            self._member_buffer.add_output(output)
            final_values = self._member_buffer.pop_final_values(self._pipeline.models)
            _write_lines(self._members_file, final_values)

    def write_last_members(self) -> None:
        if self._members_file:
            _write_lines(self._members_file, self._member_buffer.pop_final_values({}))

    def write_rows(
        self, blocks: Iterable[LabeledRows], is_reversed: bool, plot: ClusterPlot | None
    ) -> None:
        """Print the outcomes in the file's row order, although it may be read in reverse."""
        line_blocks = self._format_blocks(blocks, plot)
        for lines in reverse_on_disk(line_blocks) if is_reversed else line_blocks:
            _write_lines(sys.stdout.buffer, lines)
        if self.rejected_count and self.rejected_count == self.outcome_count:
            raise InputError(
                f"every row was rejected, starting at {self._describe_rejection()}"
                + _describe_fields(self._last_value)
            )

    def _format_blocks(
        self, blocks: Iterable[LabeledRows], plot: ClusterPlot | None
    ) -> Iterator[list[bytes]]:
        for labeled in blocks:
            output = labeled.output
            self.row_count += len(labeled.values)
            self._last_value = labeled.values[-1]
            self.outcome_count += len(output.assignments) + len(output.rejections)
            self.member_count += int((output.cluster >= 0).sum())
            self.rejected_count += len(output.rejections)
            rejections = [*self._first_rejection, *labeled.get_rejection_reasons().items()]
            self._first_rejection = sorted(rejections)[:1]
            if plot:
                plot.add_rows(labeled)
            yield labeled.format_lines()

    def _describe_rejection(self) -> str:
        return "offset {}: {}".format(*self._first_rejection[0])

    def format_summary(self) -> str:
        noise_count = self.outcome_count - self.member_count - self.rejected_count
        items = f" of {self.outcome_count:,} items" if self.outcome_count != self.row_count else ""
        counts = f"Read {self.row_count:,} rows{items}: {self.member_count:,} in clusters"
        counts += f", {noise_count:,} in none"
        if self.rejected_count:
            counts += f", {self.rejected_count:,} rejected (first at {self._describe_rejection()})"
        return f"{counts}."
