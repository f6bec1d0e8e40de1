import random

import pytest

from shoal.errors import InputError
from shoal.timestamps import parse_time
from tests.support.fuzzing import fuzz_timestamps
from tests.support.record_streams import generate_xy_records, run_pipeline

TIME_MS = 1_711_375_200_000  # 2024-03-25 14:00 UTC


@pytest.mark.parametrize(
    "value",
    [
        *(1_711_375_200, 1_711_375_200.0, "1711375200", "1.7113752e9"),
        *(TIME_MS, TIME_MS * 1000, TIME_MS * 10**6, str(TIME_MS * 10**6 + 999_999)),
        *("2024-03-25T14:00:00Z", "2024-03-25 14:00", "2024-03-25T15:00:00.000000001+01:00"),
        *("20240325T140000Z", "2024/3/25 14:00:00", "2024-03-25 14:00:00 UTC"),
        *(
            "2024-03-25 09:00:00 -0500 UTC",
            "25/03/2024 14:00",
            "3/25/2024 2:00 PM",
            "25.3.2024 14:00",
        ),
        *("Mon, 25 Mar 2024 14:00:00 GMT", "25/Mar/2024:16:00:00 +0200", "March 25, 2024 2:00pm"),
    ],
)
def test_parse_time_with_common_formats_and_units_gives_the_same_time(value):
    assert parse_time(value) == TIME_MS


def test_parse_time_with_old_date_fraction_or_explicit_format_is_exact():
    assert parse_time("1965-01-02") == -157_680_000_000
    assert parse_time(1.001) == 1001 and parse_time(5, "ms") == 5
    assert parse_time("03/04/2024", "%d/%m/%Y") == parse_time("2024-04-03")
    assert parse_time(20240403, "%Y%m%d") == parse_time("2024-04-03")


@pytest.mark.parametrize(
    "value",
    [
        "03/04/2024",
        "25/03/24",
        20240325,
        "20240325140000",
        202403251400,
        "2024-03-25 14:00 CST",
        "2024-03-25+02:00",
    ],
)
def test_parse_time_with_ambiguous_value_names_time_format(value):
    with pytest.raises(InputError, match="time_format"):
        parse_time(value)


@pytest.mark.parametrize(
    "value", [None, True, "", "2024-02-30", float("nan"), 1e30, [1], "9" * 5000]
)
def test_parse_time_with_invalid_value_raises(value):
    with pytest.raises(InputError):
        parse_time(value)


def test_pipeline_with_time_field_publishes_valid_times_and_rejects_others():
    records = [record | {"at": {"t": "2024-03-25T14:00Z"}} for record in generate_xy_records(30)]
    records[2]["at"], records[25]["at"] = {}, {"t": "03/04/2024"}
    result = run_pipeline(records, time_field="at.t")
    assert {assignment["time"] for assignment in result.assignments} == {TIME_MS}
    assert result.rejection_reasons[2] == "field at.t is missing or null"
    assert "field at.t may be day first" in result.rejection_reasons[25]
    assert "2024-03-25T14:00:00.000Z" in result.notice_text


def test_parse_time_with_mutated_values_parses_or_raises_input_error():
    for seed in range(200):
        fuzz_timestamps(random.Random(seed))
