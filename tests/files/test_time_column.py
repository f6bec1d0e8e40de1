"""Date order, date serials and newest-first files, through `shoal cluster`."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import orjson
import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer, TopicPartition

from shoal.cli.main import main
from tests.support.blobs import generate_blobs

START = datetime(2025, 6, 1, tzinfo=UTC)
SERIAL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr("shoal.files.source.BLOCK_BYTES", 4000)


@pytest.fixture
def run_cluster(tmp_path):
    def run_cluster(rows, *options):
        (path := tmp_path / "rows.csv").write_text("\n".join(["seen,flow,head", *rows]))
        arguments = ["cluster", str(path), "--set", "time_field=seen", *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run_cluster


def build_rows(times):
    points, _ = generate_blobs([[0, 0], [30, 0], [0, 30]], len(times))
    return [f"{time},{x:.3f},{y:.3f}" for time, (x, y) in zip(times, points, strict=True)]


def generate_times(count):
    return [START + timedelta(hours=row) for row in range(count)]


def parse_outcomes(result):
    assert result.exit_code == 0, result.stderr
    return list(map(orjson.loads, result.stdout.splitlines()))


@pytest.mark.parametrize(
    ("format_time", "note"),
    [
        ("{:%d/%m/%Y %H:%M}".format, "day_first"),
        ("{:%a %d.%m.%Y %H:%M:%S}".format, "day_first"),
        ("{:%m-%d-%Y %I:%M %p}".format, "month_first"),
        (lambda time: f"{(time - SERIAL_EPOCH) / timedelta(days=1):.10f}", "date serials"),
    ],
)
def test_time_format_is_inferred_from_whole_column(run_cluster, format_time, note):
    times = generate_times(330)  # the 13th of the month is in the third block
    result = run_cluster(build_rows(list(map(format_time, times))))
    expected = [time.timestamp() * 1000 for time in times]
    assert [outcome.get("time") for outcome in parse_outcomes(result)] == expected
    assert note in result.stderr


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["01/01/2025", "02/01/2025"], "month first: '02/01/2025' at offset 1"),
        (["02/01/2025", "13/01/2025", "01/14/2025"], "both orders: '13/01/2025' at offset 1 and"),
    ],
)
def test_ambiguous_date_column_fails_before_any_output(run_cluster, dates, message):
    result = run_cluster(build_rows(dates))
    assert (result.exit_code, result.stdout) == (1, "") and message in result.stderr
    outcomes = parse_outcomes(run_cluster(build_rows(dates), "--set", "time_format=day_first"))
    assert outcomes[dates.index("02/01/2025")]["time"] == 1_735_776_000_000


@pytest.mark.parametrize(
    ("seconds", "options"),
    [(range(0, 80_000, 500), ()), (range(40_000, 40_100), ("--set", "time_format=s"))],
)
def test_seconds_are_not_read_as_date_serials(run_cluster, seconds, options):
    outcomes = parse_outcomes(run_cluster(build_rows(seconds), *options))
    assert [outcome["time"] for outcome in outcomes] == [1000 * second for second in seconds]


@pytest.mark.parametrize("mode", ["--final", "--no-final"])
@pytest.mark.parametrize("pattern", ["%Y-%m-%dT%H:%M", "%d/%m/%Y"])
def test_newest_first_file_gives_sorted_result_in_row_order(run_cluster, mode, pattern):
    rows = build_rows([time.strftime(pattern) for time in generate_times(1200)])
    rows[500] = "ragged"
    rows[600], rows[640] = rows[640], rows[600]
    options = mode, "--set", "max_age=20d"
    sorted_result, result = run_cluster(rows, *options), run_cluster(rows[::-1], *options)
    expected, outcomes = parse_outcomes(sorted_result)[::-1], parse_outcomes(result)
    assert [outcome["offset"] for outcome in outcomes] == list(range(1200))
    for key in ("time", "seq", "status", "cluster"):
        assert [item.get(key) for item in outcomes] == [item.get(key) for item in expected]
    assert outcomes[699]["reason"] == "line 701 has 1 cells, not 3"
    assert "newest first" in result.stderr and "newest first" not in sorted_result.stderr


def test_piped_file_has_its_time_column_inspected():
    content = "seen,flow\n13/01/2025,1\n02/01/2025,2\n"
    command = [sys.executable, "-m", "shoal", "cluster", "-", "--set", "time_field=seen"]
    lines = subprocess.check_output(command, input=content, text=True).splitlines()
    oldest = orjson.loads(lines[1])
    assert (oldest["seq"], oldest["time"]) == (0, 1_735_776_000_000)


def test_file_is_read_with_settings_of_registry_format(run_cluster):
    rows = build_rows(generate_times(30))
    assert parse_outcomes(run_cluster(rows, "--set", "format=avro")) == parse_outcomes(
        run_cluster(rows)
    )


def test_feed_sends_newest_first_file_oldest_first(kafka, tmp_path):
    (path := tmp_path / "rows.csv").write_text("seen,flow\n13/01/2025,1\n02/01/2025,2\n")
    topic = f"feed-{uuid4().hex}"
    arguments = ["feed", str(path), "--brokers", kafka, "--input", topic, "--partitions", "1"]
    arguments += ["--set", "time_field=seen"]
    refused = CliRunner().invoke(main, arguments)
    assert refused.exit_code == 1 and "time_format=day_first for feed" in refused.stderr
    assert CliRunner().invoke(main, [*arguments, "--set", "time_format=day_first"]).exit_code == 0
    with Consumer({"bootstrap.servers": kafka, "group.id": topic}) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        assert [orjson.loads(item.value())["flow"] for item in consumer.consume(2, 30)] == [2, 1]


def test_absent_time_field_error_lists_field_names(run_cluster):
    result = run_cluster(build_rows(generate_times(30)), "--set", "time_field=Seen")
    assert result.exit_code == 1 and "['seen', 'flow', 'head']" in result.stderr
