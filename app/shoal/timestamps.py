"""Parses common time formats to epoch milliseconds. A time with no zone is UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from shoal.errors import InputError
from shoal.text import parse_number

EPOCH_UNITS_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DATE_ORDERS = ("day_first", "month_first")
TIME_FORMAT_NAMES = ("auto", *EPOCH_UNITS_NS, *DATE_ORDERS, "serial")

NO_TIME = -(2**62)  # a record without a time, and a clock that has not started

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_EARLIEST_MS, _LATEST_MS = -62_135_596_800_000, 253_402_300_799_999  # the years 1 to 9999
_MAX_CHARS = 80
_EPOCH_SERIAL = 25_569  # spreadsheets count days from 1899-12-30
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3])
}
# Zone names other than these are ambiguous: CST is three different zones.
_DATE_TIME_PATTERN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})[-/. ] ?(?P<second>\d{1,2}|[a-z]{3,9}),?[-/. ](?P<third>\d{1,4})"
    r"(?:(?:,? +|[t:])(?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?::(?P<seconds>\d\d)(?P<fraction>[.,]\d+)?)?"
    r" ?(?P<meridiem>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?(?: utc)?)?",
    re.ASCII,
)
_COMPACT_DATE_PATTERN = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
_DAY_AND_MONTH_PATTERN = re.compile(r"\s*(?:[A-Za-z]+,? +)?(\d\d?)[-/. ] ?(\d\d?)[-/. ]\d{4}", re.A)
_NOT_A_TIME_REASON = "is not a time; use ISO 8601 or epoch time, or set time_format"


def parse_time(value: Any, time_format: str = "auto") -> int:
    """Return epoch milliseconds, or raise an `InputError` that quotes `value`."""
    try:
        return parse_field_time(value, time_format)
    except InputError as error:
        raise InputError(f"{str(value)[:_MAX_CHARS]!r} {error}") from None


def parse_field_time(value: Any, time_format: str) -> int:
    """As `parse_time`, but the error omits the value, and the caller prepends the field's name.

    These messages are published and hashed as rejection reasons, so rewording one changes output.
    """
    if value is None:
        raise InputError("is missing or null")
    if type(value) not in (int, float, str) or (type(value) is str and len(value) > _MAX_CHARS):
        raise InputError(_NOT_A_TIME_REASON)
    if "%" in time_format:
        time_ms = _parse_with_pattern(str(value).strip(), time_format)
    elif (number := parse_number(value)) is not None:
        time_ms = _parse_epoch(value, number, time_format)
    else:
        time_ms = _parse_text(str(value).strip(), time_format)
    if not _EARLIEST_MS <= time_ms <= _LATEST_MS:
        raise InputError("is outside the years 1 to 9999; check time_format")
    return time_ms


def infer_epoch_unit(number: float) -> str:
    """Return the unit that gives a year from 1973 to 5138, or seconds for a smaller number."""
    for unit, limit in (("s", 1e11), ("ms", 1e14), ("us", 1e17)):
        if abs(number) < limit:
            return unit
    return "ns"


def find_date_orders(text: str) -> tuple[str, ...] | None:
    """Return the orders in which a date such as 03/04/2024 is possible, and none if the order does
    not matter. Return None if `text` has another form."""
    if not (match := _DAY_AND_MONTH_PATTERN.match(text)):
        return None
    first, second = map(int, match.groups())
    dates = zip(DATE_ORDERS, [(first, second), (second, first)], strict=True)
    return tuple(
        order for order, (day, month) in dates if 0 < day <= 31 and 0 < month <= 12 and day != month
    )


def format_iso_time(time_ms: int) -> str:
    return (_EPOCH + time_ms * _MILLISECOND).isoformat(timespec="milliseconds")[:-6] + "Z"


def _parse_epoch(value: int | float | str, number: float, unit: str) -> int:
    if abs(number) > 1e21:
        raise InputError(_NOT_A_TIME_REASON)
    if unit == "serial":
        return round((number - _EPOCH_SERIAL) * 86_400_000)
    if unit not in EPOCH_UNITS_NS:
        if _COMPACT_DATE_PATTERN.fullmatch(str(value).strip()):
            raise InputError("may be a date or an epoch time; set time_format, as in %Y%m%d or s")
        unit = infer_epoch_unit(number)
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if isinstance(value, int):
        return value * EPOCH_UNITS_NS[unit] // 10**6
    # Round to microseconds first, since the double nearest to 1.001 s is just below 1,001 ms.
    return round(number * (EPOCH_UNITS_NS[unit] / 1000)) // 1000


def _parse_with_pattern(text: str, pattern: str) -> int:
    try:
        return _to_epoch_ms(datetime.strptime(text, pattern))
    except ValueError:
        raise InputError("does not match time_format") from None


def _parse_text(text: str, time_format: str) -> int:
    # `fromisoformat` accepts any separator after the date, so it would parse a zone as an hour.
    if text[10:11] not in ("+", "-") or ":" in text[:10] or "T" in text[:10]:
        with suppress(ValueError):
            return _to_epoch_ms(datetime.fromisoformat(text))
    match = _DATE_TIME_PATTERN.fullmatch(text.lower())
    if not match:
        raise InputError(_NOT_A_TIME_REASON)
    year, month, day = _order_date_parts(
        match["first"], match["second"], match["third"], time_format
    )
    hour = int(match["hour"] or 0)
    if match["meridiem"] and hour <= 12:
        hour = hour % 12 + (12 if match["meridiem"] == "pm" else 0)
    seconds = f"{match['seconds'] or '00'}{match['fraction'] or ''}"
    time_of_day = f"{hour:02}:{match['minute'] or '00'}:{seconds}"
    try:
        iso_text = f"{year}-{month:0>2}-{day:0>2}T{time_of_day}{match['zone'] or ''}"
        return _to_epoch_ms(datetime.fromisoformat(iso_text))
    except ValueError:
        raise InputError("is not a real date and time") from None


def _order_date_parts(
    first: str, second: str, third: str, time_format: str
) -> tuple[str, str, str]:
    """Return the year, month and day, or raise `InputError` if their order is ambiguous."""
    if len(first) == 4 and first.isdigit():
        return first, str(_MONTHS.get(second, second)), third
    if len(third) != 4:
        raise InputError("has no four-digit year; set time_format, as in %d/%m/%y")
    if first in _MONTHS:
        return third, str(_MONTHS[first]), second
    if second in _MONTHS:
        return third, str(_MONTHS[second]), first
    if not (first + second).isdigit():
        raise InputError(_NOT_A_TIME_REASON)
    if time_format in DATE_ORDERS:
        return (third, second, first) if time_format == "day_first" else (third, first, second)
    if int(first) != int(second) and max(int(first), int(second)) <= 12:
        raise InputError(
            "may be day first or month first; set time_format to day_first or month_first"
        )
    return (third, second, first) if int(first) > 12 else (third, first, second)


def _to_epoch_ms(value: datetime) -> int:
    return ((value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND


def get_time_or_none(time_ms: int) -> int | None:
    return None if time_ms == NO_TIME else int(time_ms)
