"""Extracts code blocks from the docs, and validates commands without running them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

import click

from shoal.cli.main import main
from shoal.settings.load import load_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_CODE_BLOCK_PATTERN = re.compile(r"(?:<!-- (\w+) -->\n)?^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


class CodeBlock(NamedTuple):
    marker: str
    language: str
    code: str


def extract_code_blocks(page):
    matches = _CODE_BLOCK_PATTERN.findall(page.read_text("utf-8"))
    return [
        CodeBlock(marker, language, textwrap.dedent(code)) for marker, language, code in matches
    ]


def check_command(arguments, environment=None):
    """Raise unless the command, its flags and its settings all exist."""
    command, context = main, click.Context(main)
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        _, command, arguments = command.resolve_command(context, list(arguments))
    options, *_ = command.make_parser(click.Context(command)).parse_args(list(arguments))
    # The files that hold secrets do not exist here.
    assignments = [item for item in options.get("assignments", ()) if ".file=" not in item]
    load_settings(None, environment, assignments, {"engine": options.get("engine")})
