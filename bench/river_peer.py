"""river's DBSTREAM, with a radius tuned for each stream. The Quix environment also imports this."""

from collections.abc import Hashable, Sequence

from river.cluster import DBSTREAM

_RADIUS_BY_STREAM = {"2-d": 3.11, "34-d": 11.66, "384-d": 29.39, "KDD": 3.0}


def create_dbstream(stream_name: str) -> DBSTREAM:
    return DBSTREAM(
        clustering_threshold=_RADIUS_BY_STREAM[stream_name],
        fading_factor=0.002,
        cleanup_interval=100,
        intersection_factor=0.1,
        minimum_weight=3,
    )


def label_then_learn(model: DBSTREAM, block: Sequence[dict[Hashable, float]]) -> list[int]:
    """Work in blocks, because river reclusters whenever a prediction follows any learning."""
    predictions = [model.predict_one(record) for record in block]
    for record in block:
        model.learn_one(record)
    return predictions
