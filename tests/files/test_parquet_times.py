"""Parquet times that Python's `datetime` cannot represent."""

import subprocess
import sys

import orjson
import pyarrow
import pyarrow.parquet
import pytest

TIME_NS = 1_711_375_200_123_456_789
EXPECTED_TIME = "2024-03-25T14:00:00.123456+00:00"
READ_WITHOUT_PANDAS = """
import sys
class PandasBlocker:
    def find_spec(self, name, *arguments):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, PandasBlocker())
from shoal.files.reading import read_records
sys.stdout.buffer.write(next(read_records(sys.argv[1]))[0])
"""


def test_parquet_nanoseconds_at_any_depth_are_read_without_pandas(tmp_path):
    time_type = pyarrow.timestamp("ns", "UTC")
    columns = {
        "at": (TIME_NS, time_type),
        "naive": (TIME_NS, pyarrow.timestamp("ns")),
        "clock": (1001, pyarrow.time64("ns")),
        "elapsed": (1001, pyarrow.duration("ns")),
        "nested": ({"at": [TIME_NS]}, pyarrow.struct({"at": pyarrow.list_(time_type)})),
        "pair": ([TIME_NS], pyarrow.list_(time_type, 1)),
        "by_name": ([("a", TIME_NS)], pyarrow.map_(pyarrow.string(), time_type)),
    }
    arrays = {name: pyarrow.array([value], kind) for name, (value, kind) in columns.items()}
    pyarrow.parquet.write_table(pyarrow.table(arrays), path := tmp_path / "times.parquet")
    output = subprocess.check_output([sys.executable, "-c", READ_WITHOUT_PANDAS, path])
    assert orjson.loads(output) == {
        "at": EXPECTED_TIME,
        "naive": EXPECTED_TIME,
        "clock": "00:00:00.000001",
        "elapsed": "0:00:00.000001",
        "nested": {"at": [EXPECTED_TIME]},
        "pair": [EXPECTED_TIME],
        "by_name": {"a": EXPECTED_TIME},
    }


@pytest.mark.parametrize(
    ("value", "data_type"), [(2**63 - 1, pyarrow.timestamp("ms")), (2**31 - 1, pyarrow.date32())]
)
def test_parquet_time_out_of_range_affects_only_its_cell(read_content, value, data_type):
    table = pyarrow.table({"x": [1, 2], "until": pyarrow.array([value, 0], data_type)})
    pyarrow.parquet.write_table(table, stream := pyarrow.BufferOutputStream())
    first, second = read_content(stream.getvalue().to_pybytes())
    assert first == {"x": 1, "until": f"invalid {data_type}"}
    assert second["until"].startswith("1970-01-01")


def test_parquet_int96_time_past_2262_keeps_its_year(read_content):
    table = pyarrow.table({"until": pyarrow.array([253_402_214_400_000], pyarrow.timestamp("ms"))})
    stream = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, stream, use_deprecated_int96_timestamps=True)
    assert read_content(stream.getvalue().to_pybytes())[0]["until"].startswith("9999-12-31")
