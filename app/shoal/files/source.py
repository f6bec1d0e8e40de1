"""Opening, decompression and line splitting of a file or standard input."""

import codecs
import gzip
import io
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shoal.errors import InputError

STDIN = Path("-")
SHORT_FILE_ROWS = 1000  # in a shorter file, most rows arrive before their cluster is detected
BLOCK_BYTES = 1 << 19
MAX_LINE_CHARACTERS = 1 << 26
MAX_COLUMNS = 20_000

type WarningCallback = Callable[[str], object]


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading a file. A value of None is inferred from the file."""

    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None  # 1-based; 0 for no header
    encoding: str = "utf-8"


class UnreadableRow(bytes):
    """A row that cannot be converted to a record. Its bytes are not JSON, so the pipeline
    rejects it."""

    reason: str

    def __new__(cls, text: str, reason: str) -> Self:
        row = super().__new__(cls, f"{reason}: {text}".encode(errors="replace"))
        row.reason = reason
        return row

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.decode().removeprefix(f"{self.reason}: "), self.reason


@dataclass
class Source:
    stream: Any  # buffered, binary and decompressed
    raw: io.BufferedReader
    size: int | None  # None for a pipe
    options: ReadOptions
    on_warning: WarningCallback
    row_fraction: float | None = None  # set by readers that know the total row count

    @property
    def progress_fraction(self) -> float | None:
        if self.row_fraction is not None:
            return self.row_fraction
        return self.raw.tell() / self.size if self.size else None

    def read_lines(self, errors: str = "strict") -> Iterator[list[str]]:
        """Yield blocks of lines without terminators. For a pipe, a block is the input available
        so far."""
        encoding = codecs.lookup(self.options.encoding).name
        decoder_class = codecs.getincrementaldecoder(
            "utf-8-sig" if encoding == "utf-8" else encoding
        )
        decoder = io.IncrementalNewlineDecoder(decoder_class(errors), translate=True)
        read = self.stream.read1 if self.size is None else self.stream.read
        partial_line: list[str] = []
        while block := read(BLOCK_BYTES):
            *lines, remainder = decoder.decode(block).split("\n")
            if lines:
                lines[0], partial_line = "".join([*partial_line, lines[0]]), []
                yield lines
            partial_line.append(remainder)
            if sum(map(len, partial_line)) > MAX_LINE_CHARACTERS:
                raise InputError("a line is longer than 64 MB; save it with one record per line")
        if last_line := "".join([*partial_line, decoder.decode(b"", final=True)]):
            yield [last_line.removesuffix("\n")]

    @contextmanager
    def open_seekable_path(self) -> Iterator[str]:
        """Yield the path of a regular, uncompressed file with this content, for random access."""
        if self.size is not None and self.stream is self.raw:
            yield self.raw.name
        else:
            with _copy_to_temporary_file(self.stream) as copy_path:
                yield str(copy_path)


@contextmanager
def open_source(path: Path, options: ReadOptions, on_warning: WarningCallback) -> Iterator[Source]:
    with ExitStack() as stack:
        raw: Any = _open_stdin() if path == STDIN else stack.enter_context(path.open("rb"))
        size = path.stat().st_size if is_regular_file(path) else None
        is_gzipped = raw.peek(2).startswith(b"\x1f\x8b")
        stream = stack.enter_context(gzip.GzipFile(fileobj=raw)) if is_gzipped else raw
        yield Source(stream, raw, size, options, on_warning)


@contextmanager
def make_rereadable(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary copy if it is a pipe."""
    if path == STDIN:
        with _copy_to_temporary_file(_open_stdin()) as copy_path:
            yield copy_path
    elif path.is_fifo():
        with path.open("rb") as pipe, _copy_to_temporary_file(pipe) as copy_path:
            yield copy_path
    else:
        yield path


def is_regular_file(path: Path) -> bool:
    return path != STDIN and path.is_file()


def _open_stdin() -> io.BufferedReader:
    return open(sys.stdin.fileno(), "rb", closefd=False)


@contextmanager
def _copy_to_temporary_file(stream: Any) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="shoal-") as directory:
        copy_path = Path(directory, "input")
        with copy_path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        yield copy_path
