"""Fuzz targets for the record and timestamp parsers. Each call runs one case drawn from `rng`."""

import base64
import json
import struct
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import orjson

from shoal import state
from shoal.decoding.batch import Batch
from shoal.decoding.decoder import Decoder
from shoal.decoding.formats import RecordFormat
from shoal.errors import InputError
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings
from shoal.timestamps import format_iso_time, parse_time

_FRAGMENTS = [
    *(bytes([byte]) for byte in b'{}[]",:.\\-+eE0919 \t\n\x00\x1f\x80\xff/TZ'),
    *b'null true false NaN Infinity 1e39 1e-400 -0 "" {} [] "x": "a": "a.y": "id": "v":'.split(),
    *(rb"\ud83d", rb"\ude00", rb"\u0078", "é٣".encode(), b"9007199254740993", b"9" * 25, b"[" * 40),
]
EDGE_CASE_VALUES = [
    *(None, True, -1, 0, 1, 2**31, 2**62, 1e300, -0.5),
    *("", "x", [], {}, [[]], [-1], b"x"),
]
SETTINGS_VARIANTS = [
    {},
    {"fields": "x,a.y,v", "copy_fields": "note,a", "time_field": "at"},
    {"fields": "x,a.y", "categorical": "kind", "missing": "typical", "max_categories": 2},
    {"fields": "x,v.1", "metric": "geo", "model_by": "kind", "max_models": 3},
    {"fields": "packed", "base64_fields": "packed", "metric": "cosine", "model_by": "key"},
    {"format": "float32"},
    {"format": "float32_base64", "metric": "cosine"},
]


def mutate_bytes(rng, data):
    """Return `data` with one to four random insertions, replacements or deletions."""
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        index, copy_start = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        copied = data[copy_start : copy_start + 20]
        fragment = rng.choice((rng.choice(_FRAGMENTS), rng.randbytes(1), b"", copied))
        data = data[:index] + fragment + data[index + rng.choice((0, 0, 1, 1, 3, 30)) :]
    return data


def generate_valid_value(rng, format_name="json"):
    """Return a Kafka value with every field that `SETTINGS_VARIANTS` names."""

    def generate_number():
        value = rng.gauss(0, 20) * rng.choice((1, 1, 1, 10.0 ** rng.randint(-70, 20)))
        return rng.choice((value, round(value, 3), int(value), repr(value)))

    packed = struct.pack("<3f", *(rng.gauss(0, 1) for _ in range(3)))
    if format_name != "json":
        return packed if format_name == "float32" else base64.b64encode(packed)
    record = {
        "id": rng.choice((7, "r1", 1.5, None)),
        "x": generate_number(),
        "a": {"y": generate_number(), "rest": [{"x": 1}, [True, None], {}]},
        "v": [generate_number(), generate_number()],
        "kind": rng.choice(("tcp", "udp", 80, "é", False)),
        "note": rng.choice(('a "quote"\n', "😀", "plain")),
        "at": rng.choice((1_800_000_000_000, "2027-01-02T03:04:05Z", 1.8e9)),
        "packed": base64.b64encode(packed).decode(),
    }
    shuffled = dict(rng.sample(list(record.items()), len(record)))
    text = json.dumps(shuffled, ensure_ascii=rng.random() < 0.2, indent=rng.choice((None, 0)))
    return text.encode()


def build_keyed_batch(pipeline, values):
    keys = [bytes([ord("a") + len(value) % 3]) for value in values]
    timestamps = 1_800_000_000_000 + 997 * np.arange(len(values))
    return Batch.from_values(values, pipeline.read_times(values, timestamps), keys=keys)


def fuzz_records(rng):
    """Check that each record gets one outcome, and that the scanner matches the fallback parser."""
    settings = PipelineSettings(**rng.choice(SETTINGS_VARIANTS))
    values = [generate_valid_value(rng, settings.format) for _ in range(200)]
    values = [mutate_bytes(rng, value) if rng.random() < 0.7 else value for value in values]
    pipeline = Pipeline(settings)
    output = pipeline.process_batch(build_keyed_batch(pipeline, values))
    lines = [*output.assignments, *(rejection.value for rejection in output.rejections)]
    assert sorted(orjson.loads(line)["offset"] for line in lines) == list(range(len(values)))
    orjson.dumps(output.events)
    state.pack_state(pipeline.to_state())
    if pipeline.layout:
        mutated_values = [mutate_bytes(rng, value) for value in values * 10]
        batch = build_keyed_batch(pipeline, mutated_values + values)
        expected = _decode_batch(pipeline, batch, use_scanner=False)
        assert _decode_batch(pipeline, batch, use_scanner=True) == expected


def _decode_batch(pipeline, batch, use_scanner):
    record_format = RecordFormat(pipeline.settings)
    documents, rejection_reasons = record_format.extract_documents(batch.values)
    decoder = Decoder(pipeline.settings, record_format, pipeline.layout, use_scanner)
    records = decoder.decode_documents(documents, batch.keys, batch.time, rejection_reasons)
    accepted, _ = records.drop_rejected(rejection_reasons)
    return (
        rejection_reasons,
        accepted.numbers.tobytes(),
        accepted.record_ids or [None] * len(accepted),
        accepted.copied_fields,
        accepted.categories,
    )


def fuzz_timestamps(rng):
    """Check that valid times round-trip, and that other input parses or raises `InputError`."""
    time_ms = rng.randrange(3 * 10**11, 4 * 10**12) // 1000 * 1000
    zone = timezone(timedelta(minutes=15 * rng.randint(-48, 56)))
    local_time = datetime.fromtimestamp(time_ms // 1000, UTC).astimezone(zone)
    patterns = ("%a, %d %b %Y %H:%M:%S %z", "%d/%b/%Y:%H:%M:%S %z", "%B %d, %Y %I:%M:%S %p %z")
    for text in (
        local_time.isoformat(),
        format_iso_time(time_ms),
        local_time.strftime(rng.choice(patterns)),
        local_time.strftime("%Y/%m/%d %H:%M:%S%z"),
        str(time_ms),
        f"{time_ms}000000",
    ):
        assert parse_time(text) == time_ms, text
        for value in (
            mutate_bytes(rng, text.encode()).decode(errors="replace"),
            struct.unpack("<d", rng.randbytes(8))[0],
            rng.getrandbits(rng.randint(1, 90)),
            rng.choice(EDGE_CASE_VALUES),
        ):
            time_format = rng.choice(("auto", "auto", "s", "ns", "%d/%m/%Y %H:%M%z"))
            with suppress(InputError):
                format_iso_time(parse_time(value, time_format))
