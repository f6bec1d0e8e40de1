import gzip
import io
import os
import threading
from datetime import datetime
from decimal import Decimal

import numpy as np
import orjson
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.errors import InputError
from shoal.files.cells import to_json_number
from shoal.files.reading import read_records

CLEAN_CSV = "x,y,name\n1.5,-2,a\n1234.25,0.125,b c\n3,4,d\n"
RECORDS = [
    {"x": 1.5, "y": -2, "name": "a"},
    {"x": 1234.25, "y": 0.125, "name": "b c"},
    {"x": 3, "y": 4, "name": "d"},
]
JSON_LINES = b"\n".join(map(orjson.dumps, RECORDS))


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def encode_parquet(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file, row_group_size=2)
    return file.getvalue()


PARQUET = encode_parquet(pyarrow.Table.from_pylist(RECORDS))
FORMAT_VARIANTS = {
    "clean": CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "aligned": 'x  y name\n 1.5 -2  a\n1234.25 0.125 "b c" \n3 4 d\n',
    "windows": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "no last newline": CLEAN_CSV.strip(),
    "blank rows": CLEAN_CSV.replace("a\n", "a\n\n,,\n  \n"),
    "padded": CLEAN_CSV.replace(",", " , "),
    "trailing delimiter": CLEAN_CSV.replace("\n", ",\n"),
    "trailing delimiter in rows only": CLEAN_CSV.replace("\n", ",\n").replace("name,", "name"),
    "title": "Readings,,\nTaken,2024,\n,,\n" + CLEAN_CSV,
    "comments": "# made today\n# " + CLEAN_CSV + "# end\n",
    "sep line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "decimal commas": "x;y;name\n1,5;-2;a\n1.234,25;0,125;b c\n3;4;d\n",
    "alternative number syntax": 'x,y,name\n+1.50,\u22122,a\n"1,234.25",.125,"b c"\n3.,4E0,d\n',
    "accounting negative": CLEAN_CSV.replace("-2", "(2)"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "json lines": JSON_LINES,
    "json lines from windows": b"\xef\xbb\xbf" + JSON_LINES.replace(b"\n", b"\r\n\r\n"),
    "json array": orjson.dumps(RECORDS),
    "indented json array": orjson.dumps(RECORDS, option=orjson.OPT_INDENT_2),
    "indented objects": b"\n".join(
        orjson.dumps(row, option=orjson.OPT_INDENT_2) for row in RECORDS
    ),
    "parquet": PARQUET,
    "gzipped parquet": gzip.compress(PARQUET),
}
INVALID_CONTENTS = {
    "--encoding cp1252": CLEAN_CSV.replace("a\n", "é\n").encode("cp1252"),
    "--encoding utf-16": CLEAN_CSV.encode("utf-16"),
    "'1,234' on line 2 .* --decimal": "x;y\n1,234;2\n5,678;3\n",
    "line 3 opens a quote": CLEAN_CSV.replace("b c", '"b c'),
    "line 1 has 1 names but the rows have 2": "x\n1,5\n2,5\n",
    "truncated": gzip.compress(CLEAN_CSV.encode())[:-12],
    "workbook": b"PK\x03\x04rest",
    "line 4 is not valid JSON": '{\n "x": 1\n}\n{"x"}',
    "line 3 is not valid JSON": '[\n{"x": 1},\n{"x": }\n]',
    "as Parquet": PARQUET[:-20],
    "as .npy": encode_npy(np.ones((9, 2)))[:-8],
    "Python objects": encode_npy(np.array([{}, {}])),
    "over 20,000 cells": "1," * 30_000,
    "over 20,000 columns": encode_npy(np.ones((1, 30_000))),
    "reshape it": encode_npy(np.ones((2, 2, 2))),
    "real numbers": encode_npy(np.ones((2, 2), complex)),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_read_records_gives_same_records_for_each_format_variant(read_content, variant):
    assert read_content(FORMAT_VARIANTS[variant]) == RECORDS


@pytest.mark.parametrize("cause", INVALID_CONTENTS)
def test_read_records_raises_input_error_with_cause_for_invalid_file(read_content, cause):
    with pytest.raises(InputError, match=cause):
        read_content(INVALID_CONTENTS[cause])


def test_read_options_resolve_ambiguous_files(read_content):
    assert read_content(CLEAN_CSV.encode("utf-16"), encoding="utf-16") == RECORDS
    assert read_content("x;y\n1,234;2\n", decimal=",") == [{"x": 1.234, "y": 2}]
    assert read_content("x;y\n1,234;2\n", decimal=".") == [{"x": 1234, "y": 2}]
    assert read_content("x\n1,5\n", delimiter=";") == [{"x": 1.5}]
    assert read_content("2020,2021\n1,2\n", header_line=1) == [{"2020": 1, "2021": 2}]


def test_csv_without_header_keeps_all_rows_and_warns(read_content, warnings):
    rows = read_content("NA,2\n3,4\n5,6\n")
    assert [list(row.values()) for row in rows] == [[None, 2], [3, 4], [5, 6]]
    assert "no header" in warnings[0]


def test_csv_from_pandas_keeps_numbered_columns(read_content):
    assert read_content(",0,1\n0,1.5,2.5\n") == [{"index": 0, "0": 1.5, "1": 2.5}]


def test_csv_ragged_row_is_rejected_at_its_index(read_content):
    rows = read_content("x,y\n1,2\n3\n4,5\n6,7,8\n9,0\n")
    assert rows[1::2] == ["line 3 has 1 cells, not 2", "line 5 has 3 cells, not 2"]
    assert rows[::2] == [{"x": 1, "y": 2}, {"x": 4, "y": 5}, {"x": 9, "y": 0}]


def test_csv_units_and_totals_rows_are_rejected(read_content):
    rows = read_content("name,x,y\n,cm,cm\ntotal,1,2\nb,3,4\nc,5,6\nTotal,9,12\n")
    assert "units" in rows[0]
    assert [row["name"] for row in rows[1:-1]] == ["total", "b", "c"]
    assert "totals" in rows[-1]


def test_csv_text_columns_stay_text(read_content):
    rows = read_content(
        'zip,land,100% "a",x\n01234,NA,12e345,1\n00501,DE,"a\nb",NA\n02134,FR,c,2\n'
    )
    assert rows[0] == {"zip": "01234", "land": "NA", '100% "a"': "12e345", "x": 1}
    assert rows[1] == {"zip": "00501", "land": "DE", '100% "a"': "a\nb", "x": None}


def test_csv_formula_errors_are_missing_numbers(read_content):
    rows = read_content("x,y\n#DIV/0!,1\n#VALUE!,2\n#REF!,3\n1.5,4\n")
    assert [row["x"] for row in rows] == [None, None, None, 1.5]


def test_csv_with_stray_nul_byte_is_read(read_content):
    assert read_content(CLEAN_CSV.replace("b c", "b\0c"))[1]["name"] == "b\0c"


def test_csv_decimal_comma_after_integer_rows_is_read_if_unambiguous(read_content):
    rows = read_content("x;y\n" + "1;2\n" * 150 + "1,5;2\n1,234;2\n")
    assert [row["x"] for row in rows[-2:]] == [1.5, "1,234"]


def test_csv_list_cell_becomes_vector(read_content):
    rows = read_content('id,v\na,"[1, 2.5]"\nb,[ 3. -4.5]\n')
    assert [row["v"] for row in rows] == [[1, 2.5], [3, -4.5]]


def test_csv_with_unit_suffixes_and_duplicate_names_warns(read_content, warnings):
    assert read_content("a,b,b\n5 cm,1,2\n6 cm,3,4\n")[0] == {"a": "5 cm", "b": 1, "b_3": 2}
    assert "remove its units" in warnings[0]
    assert "Two columns" in warnings[1]


def test_csv_rows_do_not_depend_on_block_boundaries(read_content, monkeypatch):
    content = "x,note\r\n" + "".join(f'{row},"é\r\n{row}"\r\n' for row in range(300))
    monkeypatch.setattr("shoal.files.source.BLOCK_BYTES", 7)
    assert read_content(content) == [{"x": row, "note": f"é\n{row}"} for row in range(300)]


def test_pipe_yields_rows_before_it_closes(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received, wait_results = threading.Event(), []

    def write_rows():
        with pipe.open("w") as file:
            print("x,y\n" + "1,2\n" * 200, end="", file=file, flush=True)
            wait_results.append(received.wait(10))

    (writer := threading.Thread(target=write_rows)).start()
    blocks = read_records(pipe)
    assert len(next(blocks)) == 200
    received.set()
    writer.join()
    assert wait_results == [True]
    assert not list(blocks)


def test_line_over_length_limit_raises_input_error(read_content, monkeypatch):
    monkeypatch.setattr("shoal.files.source.MAX_LINE_CHARACTERS", 100)
    with pytest.raises(InputError, match="one record per line"):
        read_content("1" * 200)


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "<f2", "i2"])
@pytest.mark.parametrize("order", "CF")
def test_npy_array_gives_one_vector_per_row(read_content, dtype, order):
    array = np.array([[1, 2, 3], [4, 5, 6]], dtype, order=order)
    assert read_content(encode_npy(array)) == [{"vector": [1, 2, 3]}, {"vector": [4, 5, 6]}]


def test_npy_structured_array_gives_named_fields(read_content):
    array = np.array([(1.5, b"a", "2024-03-01")], [("x", "f8"), ("id", "S3"), ("t", "M8[ns]")])
    assert read_content(encode_npy(array)) == [
        {"x": 1.5, "id": "a", "t": "2024-03-01T00:00:00+00:00"}
    ]


def test_parquet_types_convert_to_json_values(read_content):
    row = {"t": datetime(2024, 3, 1), "price": Decimal("1.5"), "v": [1.0], "a": {"b": b"\0"}}
    table = pyarrow.Table.from_pylist([row | {"__index_level_0__": 7}])
    expected = {"t": "2024-03-01T00:00:00+00:00", "price": 1.5, "v": [1.0], "a": {"b": "AA=="}}
    assert read_content(encode_parquet(table)) == [expected]


@pytest.mark.parametrize("content", ["", "\n\n", "x,y\n", "[]", encode_npy(np.ones((0, 2)))])
def test_file_without_rows_gives_no_records(read_content, content):
    assert read_content(content) == []


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_to_json_number_preserves_value_with_either_decimal_mark(value):
    assert float(to_json_number(repr(value), ".")) == value
    assert float(to_json_number(repr(value).replace(".", ","), ",")) == value


@given(text=st.text('01,;."\n\t -e#a[]{', max_size=60))
def test_arbitrary_text_is_read_or_raises_single_line_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    try:
        rows = [row for block in read_records(path) for row in block]
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert len(rows) <= text.count("\n") + 1


def test_csv_ambiguous_number_after_head_stays_text(read_content):
    rows = read_content("x;y\n" + "1;2\n" * 200 + "1,234;2.5\n")
    assert rows[-1] == {"x": "1,234", "y": 2.5}


def test_csv_first_data_row_with_text_cell_is_not_header(read_content):
    assert read_content(",x,y\n0,oops,2\n1,3,4\n2,5,6\n")[0] == {"index": 0, "x": "oops", "y": 2}
