"""Broker-free test support: exported fixtures, in-memory clients and a scripted stream."""

import math
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from shoal.pipeline.pipeline import ALGORITHM_VERSION, Pipeline
from shoal.settings.load import PipelineSettings, validate_settings
from shoal.testing.client import FixtureClient, MemoryClient
from shoal.testing.fixture import Fixture, Results, StoredMessages
from shoal.testing.script import SCRIPT_RECORDS, SCRIPTED_SETTINGS, build_batch, scripted_stream

__all__ = [
    "SCRIPTED_SETTINGS",
    "SCRIPT_RECORDS",
    "Fixture",
    "FixtureClient",
    "MemoryClient",
    "Results",
    "assert_matches",
    "load_fixture",
    "run_records",
    "scripted_stream",
]


def load_fixture(path: str | PathLike[str]) -> Fixture:
    return Fixture.from_bytes(Path(path).read_bytes())


def run_records(records: Iterable[dict[str, Any]], **settings: Any) -> Results:
    """Return what a worker would publish for `records` on one partition. They have no Kafka
    timestamps, so set `time_field` if time matters."""
    pipeline, results = Pipeline(validate_settings(PipelineSettings, settings)), Results()
    results.add_output(pipeline.process_batch(build_batch(records, pipeline)))
    return results


def assert_matches(actual: Any, expected: Any, tolerance: float = 1e-4) -> None:
    """Compare `Results`, or any part of them. Floats may differ by `tolerance`, relative or
    absolute; everything else must be equal. The failure names the first difference."""
    __tracebackhide__ = True
    for difference in _find_differences(actual, expected, tolerance, "results"):
        raise AssertionError(difference + _describe_version_difference(expected))


def _describe_version_difference(expected: Any) -> str:
    messages = expected.assignments if isinstance(expected, Results) else expected
    if not isinstance(messages, StoredMessages) or messages.algorithm_version == ALGORITHM_VERSION:
        return ""
    return (
        f". The algorithm version differs: the fixture has version {messages.algorithm_version},"
        f" and this release has version {ALGORITHM_VERSION}. Run `shoal fixture update FILE` to"
        " rewrite its expected output"
    )


def _find_differences(actual: Any, expected: Any, tolerance: float, path: str) -> Iterator[str]:
    if isinstance(actual, Results) and isinstance(expected, Results):
        actual, expected = actual.to_state(), expected.to_state()
    if actual == expected:
        return
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in expected | actual:
            if key in actual and key in expected:
                yield from _find_differences(actual[key], expected[key], tolerance, f"{path}.{key}")
            else:
                yield f"{path}.{key} is {'unexpected' if key in actual else 'missing'}"
    elif isinstance(actual, list) and isinstance(expected, list):
        for index, (item, expected_item) in enumerate(zip(actual, expected, strict=False)):
            yield from _find_differences(item, expected_item, tolerance, f"{path}[{index}]")
        if len(actual) != len(expected):
            yield f"{path} has {len(actual)} items, not {len(expected)}"
    elif not _is_close(actual, expected, tolerance):
        yield f"{path} is {actual!r}, not {expected!r}"


def _is_close(actual: Any, expected: Any, tolerance: float) -> bool:
    types = {type(actual), type(expected)}
    is_float = float in types and types <= {float, int}
    return is_float and math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance)
