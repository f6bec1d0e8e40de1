"""Reading of any supported file format as blocks of JSON records."""

import codecs
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from shoal.errors import InputError
from shoal.files.binary import read_npy, read_parquet
from shoal.files.delimited import read_delimited
from shoal.files.json_lines import read_geojson, read_json
from shoal.files.source import STDIN, ReadOptions, Source, WarningCallback, open_source
from shoal.files.zeek import read_zeek

READERS = {
    "csv": read_delimited,
    "jsonl": read_json,
    "parquet": read_parquet,
    "npy": read_npy,
    "geojson": read_geojson,
    "zeek": read_zeek,
}
_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".json": "jsonl", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_SUFFIXES |= dict.fromkeys((".geojson", ".geojsonl", ".geojsons"), "geojson")
_SIGNATURES = {b"PAR1": "parquet", b"\x93NUMPY": "npy"}
_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive, workbook or .npz",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"BZh9": "a bzip2 archive",
}

type ProgressCallback = Callable[[float], object]


def read_records(
    path: str | Path,
    options: ReadOptions | None = None,
    on_warning: WarningCallback | None = None,
    on_progress: ProgressCallback | None = None,
) -> Iterator[list[bytes]]:
    """Yield blocks with one JSON value per row, in order. A `path` of `-` is standard input."""
    path, options = Path(path), options or ReadOptions()
    name = "standard input" if path == STDIN else str(path)
    try:
        with open_source(path, options, on_warning or (lambda _: None)) as source:
            for records in READERS[options.format or _detect_format(path, source)](source):
                if records:
                    yield records
                if on_progress and (fraction := source.progress_fraction) is not None:
                    on_progress(fraction)
    except UnicodeError:
        raise InputError(
            f"{name} is not {options.encoding} text; save it as UTF-8, or name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except EOFError, zlib.error:
        raise InputError(f"{name} is truncated or corrupt; create or download it again") from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _detect_format(path: Path, source: Source) -> str:
    head = source.stream.peek(64)[:64]
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return name
    for signature, description in _UNSUPPORTED.items():
        if head.startswith(signature):
            raise InputError(
                f"this is {description}; give CSV, JSON Lines, Parquet or .npy instead"
            )
    text = codecs.decode(head, source.options.encoding, "replace")
    if 8 * text.count("\0") > len(text):  # UTF-16 or binary data, and not one stray byte
        raise UnicodeError
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".npy"):
        return suffix[1:]
    text = text.lstrip("\ufeff \t\r\n")
    if text.startswith(("#separator ", "#fields\t")):
        return "zeek"
    return _SUFFIXES.get(suffix, "jsonl" if text.startswith(("{", "[")) else "csv")
