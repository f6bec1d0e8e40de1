from itertools import batched

from tests.support.broker.records import produce_records
from tests.support.record_streams import generate_xy_records
from tests.support.worker_process import run_cli


def test_worker_with_explode_entities_and_tombstones_restarts_and_replays(create_deployment):
    deployment = create_deployment(2, explode="fixes", entity_field="unit")
    records = [
        record | {"unit": f"u{row % 300}", "position": 10**7 + 3 * row}
        for row, record in enumerate(generate_xy_records(1200))
    ]
    records[700]["x"] = "?"
    messages = [{"fixes": items} for items in batched(records, 8, strict=True)]
    produce_records(deployment.address, deployment.topic, messages[:70], partition=0)
    deployment.run_new_worker(560)
    produce_records(deployment.address, deployment.topic, messages[70:], partition=0)
    keys = [b"u%d" % unit for unit in range(300)]
    produce_records(deployment.address, deployment.topic, [None] * 300, keys, partition=0)
    deployment.run_new_worker(940)

    outcomes = deployment.read_published() + deployment.read_published("rejected")
    locations = {(outcome["offset"], outcome["item_index"]) for outcome in outcomes}
    tombstones = {(offset, None) for offset in range(150, 450)}
    assert len(outcomes) == 1500 and locations == {divmod(i, 8) for i in range(1200)} | tombstones
    event_types = [event["type"] for event in deployment.read_published("events")]
    assert event_types.count("born") >= 3 and "died" in event_types
    assert run_cli("replay", *deployment.target_options, "--verify").exit_code == 0
