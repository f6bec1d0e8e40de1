import base64
import random
import struct

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.decoding.scan import Scanner
from shoal.errors import SettingsError
from shoal.features.layout import Field
from tests.support.fuzzing import fuzz_records
from tests.support.record_streams import (
    build_settings,
    generate_points,
    generate_xy_records,
    run_pipeline,
)

INVALID_RECORDS = {
    b'{"x":NaN,"y":1}': "field x is NaN",
    b'{"x":1,"y":-Infinity}': "field y is infinite",
    b'{"x":1e999,"y":1}': "field x is infinite",
    b'{"x":1e39,"y":1}': "field x is too large",
    b'{"x":1e20,"y":1}': "field x is too large",
    b'{"x":null,"y":1}': "field x is missing or null",
    b'{"x":true,"y":1}': "field x is true or false",
    b'{"x":"1,5","y":1}': "field x is text",
    b'{"x":"1_0","y":1}': "field x is text",
    b'{"x":1}': "field y is missing",
    b'{"x":1,"y":2': "not valid JSON",
    b'{"x":1,"y":2}{"x":1,"y":2}': "not valid JSON",
    b'{"x":1,"y":2,"z":"\xff"}': "not valid UTF-8",
    b'{"x":1,"y":2,"id":"\\ud83d"}': "not valid UTF-8",
    b'{"x":1,"y":2,"id":"' + b"a" * 201 + b'"}': "field id is longer",
    b'{"x":1,"y":2,"z":' + b"[" * 32 + b"]" * 32 + b"}": "nested more than 32",
    b'{"x":1,"y":2,"z":"' + b"a" * 2**20 + b'"}': "larger than 1,048,576 bytes",
    b"\x00\x00\x00\x00\x01\x02": "set format to avro",
    b"12": "not a JSON object",
    b"": "empty",
    None: "tombstone",
}


@pytest.mark.parametrize("index", [0, 7, 15, 300])
def test_invalid_records_are_rejected_with_reason_and_change_no_other_label(index):
    valid_records, times = generate_xy_records(600), np.zeros(600 + len(INVALID_RECORDS))
    baseline = run_pipeline(valid_records, times=times[:600], fields="x,y")
    result = run_pipeline(
        [*valid_records[:index], *INVALID_RECORDS, *valid_records[index:]],
        times=times,
        fields="x,y",
    )
    assert list(result.rejection_reasons) == list(range(index, index + len(INVALID_RECORDS)))
    for reason, expected in zip(
        result.rejection_reasons.values(), INVALID_RECORDS.values(), strict=True
    ):
        assert expected in reason
    assert result.cluster_ids == baseline.cluster_ids and result.events == baseline.events
    assert {0, 1, 2} <= set(baseline.cluster_ids)


@pytest.mark.parametrize("batch_size", [1, 10, 103])
def test_pipeline_with_invalid_records_emits_every_outcome_without_more_input(batch_size):
    records = [
        b"{" if row % 10 == 3 else record for row, record in enumerate(generate_xy_records(103))
    ]
    result = run_pipeline(records, batch_size=batch_size)
    assert sorted(record["offset"] for record in result.assignments + result.rejections) == [
        *range(103)
    ]
    assert [record["seq"] for record in result.assignments] == [*range(93)]


def test_pipeline_with_zero_or_one_record_returns_valid_output():
    assert run_pipeline([]).pipeline.flush().events == []
    [assignment] = run_pipeline(generate_xy_records(1)).assignments
    assert (assignment["status"], assignment["cluster"], assignment["score"]) == (
        "warming",
        None,
        None,
    )


def test_rejection_contains_original_bytes_and_fits_kafka_record():
    values = [b"\xff\xfe", b"\x02" * 500_000, b"a" * 2_000_000, None]
    binary, escaped, huge, tombstone = run_pipeline(values).rejections
    assert base64.b64decode(binary["value"]) == values[0] and not binary["truncated"]
    assert escaped["truncated"] and huge["truncated"] and huge["bytes"] == 2_000_000
    assert len(orjson.dumps(escaped)) < 900_000 and tombstone["value"] is None


def test_decoder_rejects_wrong_length_vector_and_zero_vector_under_cosine():
    records = [{"v": row} for row in generate_points(30, 3).tolist()] + [
        {"v": [1, 2]},
        {"v": [0, 0, 0.0]},
    ]
    reasons = run_pipeline(records, metric="cosine").rejection_reasons
    assert "field v has the wrong length: 2 numbers, not 3" in reasons.pop(30)
    assert "field v is all zero" in reasons.pop(31) and not reasons


def test_decoder_ignores_field_order_extra_fields_nesting_and_quoting():
    points = generate_points(500).tolist()
    baseline = run_pipeline([{"p": {"x": x}, "y": y} for x, y in points])
    variants = [
        lambda x, y: {"y": y, "p": {"other": [1, {"x": 2}], "x": x}},
        lambda x, y: {"p.x": str(x), "y": f" {y} ", "note": "😀"},
        lambda x, y: b'\xef\xbb\xbf { "p" : { "\\u0078" : %r }, "y" : %r, "z" : NaN }\n' % (x, y),
    ]
    irregular_records = [variants[row % 3](x, y) for row, (x, y) in enumerate(points)]
    assert run_pipeline(irregular_records, fields="p.x,y").lines == baseline.lines


def test_decoder_accepts_1_and_4096_dimensions_and_rejects_8193():
    assert len(run_pipeline([{"x": x} for [x] in generate_points(900, 1).tolist()]).centers) == 3
    wide = run_pipeline(generate_points(20, 4096).tolist())
    assert wide.pipeline.layout.dims == 4096 and not wide.rejections
    assert "more than 8192 dimensions" in run_pipeline([[1.0] * 8193]).rejection_reasons[0]


def test_packed_vectors_decode_like_equivalent_json():
    points = generate_points(400, 5).astype("<f4")
    raw = [row.tobytes() for row in points]
    text = list(map(base64.b64encode, raw))
    expected = run_pipeline(points.tolist()).lines
    assert run_pipeline(raw, format="float32").lines == expected
    assert run_pipeline(text, format="float32_base64").lines == expected
    assert (
        run_pipeline([{"e": record.decode()} for record in text], base64_fields="e").lines
        == expected
    )


def test_invalid_packed_vectors_are_rejected():
    valid_records = [row.tobytes() for row in generate_points(20, 2).astype("<f4")]
    reasons = run_pipeline(
        [*valid_records, b"abc", bytes(12), struct.pack("<2f", 1, np.inf)], format="float32"
    ).rejection_reasons
    assert "multiple of 4" in reasons[20] and "wrong length" in reasons[21]
    assert "infinite" in reasons[22]
    assert (
        "not valid base64" in run_pipeline([b"@@@@"], format="float32_base64").rejection_reasons[0]
    )


@pytest.mark.parametrize(("missing", "fill_value"), [("zero", 0), ("typical", 50)])
def test_missing_setting_fills_missing_values_but_rejects_text(missing, fill_value):
    incomplete_records = [{"x": 1}, {"x": 1, "y": None}, {"x": 1, "y": "NA"}, b'{"x":1,"y":NaN}']
    result = run_pipeline(
        [{"x": row % 3, "y": 50} for row in range(20)] + incomplete_records + [{"x": 1, "y": "?"}],
        missing=missing,
    )
    assert list(result.rejection_reasons) == [24]
    assert result.pipeline.decode_points([b'{"x":1}'])[1].tolist() == [[1, fill_value]]


def test_ids_and_copied_fields_appear_in_assignments_and_exemplars():
    title = '<b>"hi"</b>\n😀'
    records = [
        record | {"k": row, "title": title} for row, record in enumerate(generate_xy_records(400))
    ]
    records[-1]["title"] = "a" * 5000
    result = run_pipeline(records, id_field="k", copy_fields="title,absent")
    assert [record["id"] for record in result.assignments] == [str(row) for row in range(400)]
    assert result.assignments[0]["fields"] == {"title": title, "absent": None}
    assert len(result.assignments[-1]["fields"]["title"]) == 1000
    born_cluster = result.events[0]["clusters"][0]
    assert born_cluster["notes"][0]["title"] == title and born_cluster["exemplars"][0].isdigit()


@given(st.lists(st.tuples(st.integers(-(10**18), 10**18), st.integers(-64, 0)), min_size=1))
def test_scanner_parses_numbers_bit_identically_to_python(parts):
    texts = [f"{digits}e{power}" for digits, power in parts]
    numbers, _, is_parsed = Scanner([(Field("x"), 0)], 1, []).scan_documents(
        [b'{"x":%s}' % text.encode() for text in texts]
    )
    assert numbers[is_parsed, 0].tolist() == np.array(list(map(float, texts)))[is_parsed].tolist()


def test_scanner_parses_typical_records_without_fallback():
    points = np.random.default_rng(0).normal(size=(200, 100)) * 10.0 ** np.arange(-40, 10, 0.5)
    values = [
        orjson.dumps({"tags": [{"a": "é\n"}], "v": row, "id": "x"}) for row in points.tolist()
    ]
    numbers, texts, is_parsed = Scanner(
        [(Field("v", "vector", 100), 0)], 100, ["id"]
    ).scan_documents(values)
    assert is_parsed.all() and (numbers == points).all() and texts == {"id": ["x"] * 200}


@pytest.mark.parametrize("seed", range(12))
def test_mutated_records_decode_identically_with_and_without_scanner(seed):
    fuzz_records(random.Random(seed))


@pytest.mark.parametrize(
    "settings",
    [
        {"fields": "x", "ignore": "x"},
        {"fields": "x,x"},
        {"fields": "lat", "metric": "geo"},
        {"fields": "x", "weights": {"y": 2}},
        {"weights": {"x": 0}},
        {"format": "float32", "time_field": "t"},
        {"time_format": "%d/%m"},
    ],
)
def test_inconsistent_record_settings_raise_settings_error(settings):
    with pytest.raises(SettingsError):
        build_settings(**settings)
