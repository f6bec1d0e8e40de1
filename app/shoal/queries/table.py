"""The live clusters: a model's newest snapshot with the later events applied.

The table has no other input, so its contents do not depend on when its reader started.
"""

from collections import deque
from collections.abc import Iterable

from shoal.errors import ShoalError
from shoal.history.messages import EVENT_TYPES, Cluster, Event, get_ended_ids
from shoal.queries.snapshot import Snapshot, SnapshotStore
from shoal.text import escape_control_characters

_MAX_LISTED_MODELS = 8


def apply_events(snapshot: Snapshot | None, events: Iterable[Event]) -> dict[int, Cluster]:
    """Return the clusters by id after applying those `events` that follow `snapshot`.

    An event of an unknown type changes nothing.
    """
    clusters = {cluster["id"]: cluster for cluster in snapshot.clusters} if snapshot else {}
    for event in events:
        if event["type"] in EVENT_TYPES and event["number"] >= (snapshot.number if snapshot else 0):
            for ended_id in get_ended_ids(event):
                clusters.pop(ended_id, None)
            for cluster in event["clusters"]:
                clusters[cluster["id"]] = row = cluster.copy()
                row.pop("novel", None)  # it describes the event, and no snapshot has it
    return dict(sorted(clusters.items()))


def get_novel_ids(event: Event) -> list[int]:
    return [cluster["id"] for cluster in event["clusters"] if cluster.get("novel")]


def get_latest_time(snapshot: Snapshot | None, events: Iterable[Event]) -> int | None:
    times = [snapshot.time if snapshot else None, *(event["time"] for event in events)]
    return max((time for time in times if time is not None), default=None)


def select_model(models: list[str], requested: str | None) -> str:
    """Return `requested`, or the only model if `requested` is None."""
    if not models or requested in models:
        return "default" if requested is None else requested
    if requested is None and len(models) == 1:
        return models[0]
    names = escape_control_characters(", ".join(models[:_MAX_LISTED_MODELS]))
    if len(models) > _MAX_LISTED_MODELS:
        names += ", ..."
    if requested is None:
        raise ShoalError(f"there are {len(models)} models; choose one with --model: {names}")
    raise ShoalError(f"there is no model {requested!r}; choose one with --model: {names}")


class ClusterTable:
    def __init__(self) -> None:
        self.snapshot_store = SnapshotStore()
        self._events: dict[str, deque[Event]] = {}  # by model

    @property
    def models(self) -> list[str]:
        return self.snapshot_store.models

    def clusters(self, model: str | None = None) -> dict[int, Cluster]:
        """Return the live clusters by id. `model` may be omitted when there is only one."""
        return apply_events(*self._get_model_state(select_model(self.models, model)))

    def get_time(self, model: str | None = None) -> int | None:
        """Return the stream time of the newest snapshot or event, in epoch milliseconds."""
        return get_latest_time(*self._get_model_state(select_model(self.models, model)))

    def add_events(self, events: Iterable[Event]) -> None:
        updated_models = set()
        for event in events:
            buffered = self._events.setdefault(event["model"], deque())
            if buffered and event["number"] <= buffered[-1]["number"]:
                buffered.clear()  # the model was dropped, and its event numbers have restarted
            buffered.append(event)
            updated_models.add(event["model"])
        for model in updated_models:
            self._prune_events(model)

    def _prune_events(self, model: str) -> None:
        """Discard the events that the newest snapshot covers, and those of a dropped model."""
        snapshot, buffered = self._get_model_state(model)
        while snapshot and buffered and buffered[0]["number"] < snapshot.number:
            buffered.popleft()
        if not buffered or not (snapshot or apply_events(None, buffered)):
            del self._events[model]

    def _get_model_state(self, model: str) -> tuple[Snapshot | None, deque[Event]]:
        snapshots = self.snapshot_store.get_snapshots(model)
        return snapshots[-1] if snapshots else None, self._events.get(model, deque())
