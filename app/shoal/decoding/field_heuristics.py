"""Heuristics that classify a field by its name and a sample of its values."""

import re
from collections.abc import Iterable
from functools import lru_cache
from operator import lt

_ID_WORDS = {"id", "uuid", "guid", "uid", "pk"}
_ROW_NUMBER_NAMES = {"", "unnamed0", "index", "idx", "row", "rownum", "rownumber", "indexlevel0"}
_ROW_NUMBER_NAMES |= {"seq", "seqno", "sequence", "sequencenumber", "offset", "rowid", "userid"}
_LABEL_NAMES = {"class", "classes", "target", "cluster", "category", "truth", "groundtruth"}
_TIME_NAMES = {"time", "timestamp", "ts", "date", "datetime", "epoch"}
_TIME_WORDS = _TIME_NAMES | {"at", "t", "created", "updated", "start", "end", "when"}
_TIME_UNITS = {"s", "sec", "ms", "millis", "us", "micros", "ns", "nanos", "utc", "unix"}
_CODE_WORDS = {"port", "sport", "dport", "srcport", "dstport", "code", "status", "type", "kind"}
_CODE_WORDS |= {"proto", "protocol", "zip", "zipcode", "postcode", "asn", "vlan", "ip", "sku"}
_LATITUDE_WORDS, _LONGITUDE_WORDS = {"lat", "latitude"}, {"lon", "lng", "long", "longitude"}


@lru_cache(maxsize=1024)
def _split_words(name: str) -> tuple[str, ...]:
    """Split the last path component: `flow.srcPort` and `flow.src_port` both give `src`, `port`."""
    leaf = name.rpartition(".")[2]
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\WA-Z_]+", leaf))


def _get_last_word(name: str) -> str:
    return "".join(_split_words(name)[-1:])


def _are_integers(numbers: list[float]) -> bool:
    return all(number.is_integer() for number in numbers)


def _is_mostly_increasing(numbers: list[float]) -> bool:
    """Compare numbers that are some distance apart, and allow some decreases, because records from
    several partitions arrive slightly out of order."""
    later_numbers = numbers[max(len(numbers) // 4, 1) :]
    decrease_count = sum(map(lt, later_numbers, numbers, strict=False))
    return numbers[-1] > numbers[0] and decrease_count <= len(later_numbers) // 8


@lru_cache(maxsize=1024)
def has_id_name(name: str) -> bool:
    return _get_last_word(name) in _ID_WORDS


def is_id_field(name: str, numbers: list[float]) -> bool:
    normalized_name = "".join(_split_words(name))
    if has_id_name(name):
        return True
    # A code that is rarely the same twice, such as a client's port, identifies the record.
    is_distinct = len(numbers) >= 16 and 8 * len(set(numbers)) >= 7 * len(numbers)
    return _are_integers(numbers) and (
        normalized_name in _ROW_NUMBER_NAMES
        or name.lower().startswith("id.")
        or (is_distinct and _get_last_word(name) in _CODE_WORDS)
    )


def is_label_field(name: str, numbers: list[float]) -> bool:
    has_label_name = (
        _get_last_word(name) in ("label", "labels") or "".join(_split_words(name)) in _LABEL_NAMES
    )
    return has_label_name and _are_integers(numbers)


def is_in_epoch_range(numbers: list[float]) -> bool:
    """Return whether all `numbers` are epoch times from 2001 to 2096 in one unit."""
    return any(unit <= min(numbers) and max(numbers) < 4 * unit for unit in (1e9, 1e12, 1e15, 1e18))


def has_time_name(name: str) -> bool:
    words = [word for word in _split_words(name) if word not in _TIME_UNITS]
    return bool(words) and (words[-1] in _TIME_WORDS or words[0] in _TIME_NAMES)


def is_time_field(name: str, numbers: list[float], all_in_epoch_range: bool) -> bool:
    """Return whether a field holds timestamps. With `all_in_epoch_range`, magnitude is not
    evidence: the fields may all be large coordinates."""
    if "".join(_split_words(name)) in _TIME_NAMES and (
        _is_mostly_increasing(numbers) or min(map(abs, numbers)) > 1e7
    ):
        return True
    if not is_in_epoch_range(numbers):
        return False
    has_time_values = _is_mostly_increasing(numbers) or (
        numbers[0] >= 1e12 and _are_integers(numbers)
    )
    return has_time_name(name) or (has_time_values and not all_in_epoch_range)


def is_code_field(name: str, numbers: list[float]) -> bool:
    return _get_last_word(name) in _CODE_WORDS | _ID_WORDS and _are_integers(numbers)


def find_position_fields(names: Iterable[str]) -> tuple[str, str] | None:
    """Return the first pair of `names` that denote a latitude and a longitude, or None."""
    names = list(names)
    latitudes = [name for name in names if not _LATITUDE_WORDS.isdisjoint(_split_words(name))]
    longitudes = [name for name in names if not _LONGITUDE_WORDS.isdisjoint(_split_words(name))]
    pairs = (
        (latitude, longitude)
        for latitude in latitudes[:1]
        for longitude in longitudes
        if longitude != latitude
    )
    return next(pairs, None)
