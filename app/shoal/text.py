"""Escapes user-supplied text, and parses numbers from it."""

import re
import shlex
from typing import Any

_NUMBER_PATTERN = re.compile(
    r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?|[+-]?[iI]nf(?:inity)?", re.A
)


def escape_control_characters(text: str) -> str:
    """Escape unprintable characters, so that a record's text cannot send terminal commands."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_option(flag: str, value: str) -> str:
    """Return `--flag value`, quoted so that a POSIX shell passes `value` on unchanged."""
    return f"--{flag} {shlex.quote(value)}"


def parse_number(value: Any) -> float | None:
    """Return the value of a number or a numeric string, else None. NaN and booleans give None."""
    if type(value) in (int, float):
        return None if value != value else float(value)
    if isinstance(value, str) and _NUMBER_PATTERN.fullmatch(value.strip()):
        return float(value.strip())
    return None
