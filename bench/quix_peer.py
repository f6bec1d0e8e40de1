"""Quix Streams with river, exactly once. The model is not checkpointed, which favors this peer.

It runs in its own virtual environment, because it pins an older confluent-kafka.
Arguments: brokers, deployment name, stream name.
"""

import sys
import tempfile
from typing import Any

from quixstreams import Application

from bench.river_peer import create_dbstream

_BLOCK_SIZE = 500


def run_application(brokers: str, name: str, stream_name: str) -> None:
    model = create_dbstream(stream_name)
    pending_records: list[dict[Any, float]] = []

    def label_record(value: dict[str, Any]) -> dict[str, int]:
        pending_records.append(dict(enumerate(value["vector"])))
        cluster_id = model.predict_one(pending_records[-1])
        # Learning after every record would make river recluster at every prediction.
        if len(pending_records) == _BLOCK_SIZE:
            for record in pending_records:
                model.learn_one(record)
            pending_records.clear()
        return {"cluster": cluster_id}

    with tempfile.TemporaryDirectory() as state_directory:
        app = Application(
            brokers,
            consumer_group=name,
            auto_offset_reset="earliest",
            processing_guarantee="exactly-once",
            commit_interval=1.0,
            state_dir=state_directory,
            consumer_extra_config={"fetch.queue.backoff.ms": 10},
        )
        records = app.dataframe(app.topic(f"{name}.input"))
        records.apply(label_record).to_topic(app.topic(f"{name}.assignments"))
        app.run()


if __name__ == "__main__":
    run_application(*sys.argv[1:])
