from itertools import islice

import orjson
from pydantic import TypeAdapter

from shoal.history.messages import Event, get_ended_ids, get_live_ids
from shoal.testing import SCRIPT_RECORDS, SCRIPTED_SETTINGS, run_records, scripted_stream

KEYS_BY_TYPE = {
    "born": ["warm_up", "resembles", "founders"],
    "died": ["reason", "totals"],
    "split": ["into"],
    "merged": ["from", "totals"],
    "moved": ["distance"],
    "resized": ["previous_size"],
}


def test_events_of_every_type_match_message_types_and_published_key_order():
    events = run_records(islice(scripted_stream(), SCRIPT_RECORDS), **SCRIPTED_SETTINGS).events
    assert {event["type"] for event in events} == set(KEYS_BY_TYPE)
    TypeAdapter(list[Event]).validate_json(orjson.dumps(events), strict=True)
    for event in events:
        header = ["model", "number", "seq", "time", "type", "cluster"]
        assert list(event) == [*header, *KEYS_BY_TYPE[event["type"]], "clusters"]
        assert [cluster["id"] for cluster in event["clusters"]] == get_live_ids(event)
        assert [totals["id"] for totals in event.get("totals", [])] == get_ended_ids(event)
