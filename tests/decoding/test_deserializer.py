"""The setting `deserializer`."""

import sys

import numpy as np
import pytest

from shoal.decoding.registry import RegistryUnavailableError
from shoal.errors import InputError, SettingsError
from tests.support.record_streams import generate_xy_records, run_pipeline


class PairDeserializer:
    def deserialize_value(self, value):
        if value == b"heartbeat":
            raise InputError("the record is a heartbeat")
        if value == b"outage":
            raise ConnectionRefusedError
        x, y = np.array(value.decode().split(";"), float)
        return {"x": x, "y": y}


class UnrelatedClass:
    def __init__(self):
        pytest.fail("a class that is no deserializer was instantiated")


@pytest.fixture(autouse=True)
def register_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "plugin", sys.modules[__name__])


def test_custom_deserializer_clusters_like_json():
    records = generate_xy_records(200)
    values = [f"{record['x']};{record['y']}".encode() for record in records]
    result = run_pipeline(values, deserializer="plugin:PairDeserializer")
    assert result.lines == run_pipeline(records).lines


def test_custom_deserializer_exception_rejects_only_its_record():
    result = run_pipeline([b"heartbeat", b"1;2", b"1"], deserializer="plugin:PairDeserializer")
    assert result.rejection_reasons == {
        0: "the record is a heartbeat",
        2: "deserializer plugin:PairDeserializer raised ValueError",
    }


def test_custom_deserializer_connection_error_requests_retry():
    with pytest.raises(RegistryUnavailableError, match="ConnectionRefusedError"):
        run_pipeline([b"outage"], deserializer="plugin:PairDeserializer")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"deserializer": "absent_module:Reader"}, "No module named 'absent_module'"),
        ({"deserializer": "plugin:Absent"}, "cannot load deserializer plugin:Absent"),
        ({"deserializer": "plugin:UnrelatedClass"}, "not a class with a method deserialize_value"),
        ({"deserializer": "plugin:PairDeserializer", "format": "avro"}, "replaces format avro"),
    ],
)
def test_invalid_deserializer_raises_settings_error(settings, message):
    with pytest.raises(SettingsError, match=message):
        run_pipeline([b"1;2"], **settings)
