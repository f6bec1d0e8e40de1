import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.errors import NewerFormatError, StateError
from shoal.kafka.journal import Entry, Progress, decode_record, encode_record
from shoal.migration import StateFormat

ENTRY = (
    b'{"format":2,"number":7,"version":2,"start":{"0":5,"1":9},"renounce":null,'
    b'"cuts":[{"1":12},{"0":6}],"assignment_partitions":3,"rejected_partitions":1,'
    b'"digest":"ab","snapshots_digest":"cd"}'
)
PROGRESS = (
    b'{"format":2,"input":"in","input_id":"first","first_partitions":2,"settings":{"window":200},'
    b'"version":2,"offsets":{"0":6},"floor":3,"next_id":4,"next_entry":8,"origin":null,'
    b'"bases":[],"checkpoint":{"slot":1,"chunks":2,"taken_s":1800000000.25,"offsets":{"0":5},'
    b'"entry":7,"state_offset":30,"order_offset":14,"fresh":true},"unfinished":null}'
)


@pytest.mark.parametrize(("value", "record_type"), [(ENTRY, Entry), (PROGRESS, Progress)])
def test_encode_record_after_decode_reproduces_stored_bytes(value, record_type):
    assert encode_record(decode_record(value, record_type)) == value


def test_decode_record_preserves_integer_settings_beyond_64_bits():
    value = PROGRESS.replace(b'"window":200', b'"memory_mb":%d' % (10**20 + 1))
    assert encode_record(decode_record(value, Progress)) == value


def test_decode_record_of_older_format_applies_migrations(monkeypatch):
    def rename_key(fields):
        fields["number"] = fields.pop("index")
        return fields

    monkeypatch.setattr(Entry, "state_format", StateFormat("an entry", [rename_key]))
    entry = decode_record(ENTRY.replace(b'2,"number"', b'1,"index"'), Entry)
    assert (entry.number, entry.end_offsets) == (7, [{1: 12}, {0: 6}])


def test_decode_record_of_newer_format_raises_newer_format_error():
    with pytest.raises(NewerFormatError, match="entry record has format 99"):
        decode_record(b'{"format":99}', Entry)


def test_decode_record_with_wrong_type_names_stored_key():
    value = orjson.dumps(orjson.loads(ENTRY) | {"version": "2"})
    with pytest.raises(StateError, match="entry record is corrupt: version: "):
        decode_record(value, Entry)


@pytest.mark.parametrize("depth", [300, 100_000])
def test_decode_record_with_excessive_nesting_raises_state_error(depth):
    value = ENTRY.replace(b"null", b'{"a":' * depth + b"1" + b"}" * depth)
    with pytest.raises(StateError, match="corrupt"):
        decode_record(value, Entry)


@given(
    st.binary(max_size=40) | st.from_regex(rb'\{"(format|cuts)":[\[\]{}"01:,]*\}', fullmatch=True)
)
def test_decode_record_of_corrupt_value_raises_state_error(value):
    with pytest.raises(StateError):
        decode_record(value, Entry)
