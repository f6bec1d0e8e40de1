"""The argument and flags of the commands that read a file."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, BinaryIO

import click

from shoal.cli.options import CommandFunction
from shoal.errors import ShoalError
from shoal.files.source import SHORT_FILE_ROWS, ReadOptions

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


def _parse_delimiter(text: str) -> str:
    delimiter = _NAMED_DELIMITERS.get(text, text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError("give one character, `tab` or `space`")
    return delimiter


def _validate_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("give a text encoding, such as cp1252 or utf-16") from None
    return name


_PARAMETERS = [
    click.argument(
        "file", type=click.Path(allow_dash=True, exists=True, dir_okay=False, path_type=Path)
    ),
    click.option(
        "--format",
        type=click.Choice(["csv", "jsonl", "geojson", "zeek", "parquet", "npy"]),
        help="The file's format, if it cannot be detected from the name or content.",
    ),
    click.option("--delimiter", type=_parse_delimiter, metavar="CHAR", help="The field delimiter."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--header-line",
        type=click.IntRange(0, 10_000),
        metavar="N",
        help="The line that names the columns; 0 if none does.",
    ),
    click.option(
        "--encoding",
        type=_validate_encoding,
        default="utf-8",
        metavar="NAME",
        help="[default: utf-8]",
    ),
]

final_option = click.option(
    "--final/--no-final",
    default=None,
    help="Label every row with the last model, or each as it arrives.  "
    f"[default: --final under {SHORT_FILE_ROWS:,} rows]",
)


def add_read_options(command: CommandFunction) -> CommandFunction:
    """Add FILE and its format options to `command`, as `file` and `read_options`."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> Any:
        option_values = {
            field.name: arguments.pop(field.name) for field in dataclasses.fields(ReadOptions)
        }
        return command(read_options=ReadOptions(**option_values), **arguments)

    return functools.reduce(
        lambda inner, parameter: parameter(inner), reversed(_PARAMETERS), run_command
    )


def open_output_file(path: Path, input_path: Path) -> BinaryIO:
    """Open `path` for writing, unless it is `input_path`. Call this early, to fail fast."""
    try:
        if path.is_file() and input_path.exists() and path.samefile(input_path):
            raise ShoalError(f"{path} is the input file; choose another output path")
        return path.open("wb")
    except OSError as error:
        raise ShoalError(f"cannot write {path}: {error.strerror}") from None
