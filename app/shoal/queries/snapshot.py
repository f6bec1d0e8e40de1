"""The reader's side of snapshots: reassembled from the topic's chunks, and parsed on demand."""

from collections.abc import Iterable
from functools import cached_property

import orjson

from shoal.errors import StateError
from shoal.features.layout import Layout
from shoal.history.cluster_totals import Totals, get_cluster_means
from shoal.history.grid.cells import Cells
from shoal.history.grid.projection import Projection
from shoal.history.messages import Cluster
from shoal.history.pyramid import parse_slot_key
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.state import State, join_chunks, parse_chunk, unpack_state


class Snapshot:
    def __init__(self, state: State) -> None:
        self.state = state
        self.time: int | None = state["time"]
        self.seq: int = state["seq"]  # the count of records before this snapshot
        self.number: int = state["number"]  # the count of events before this snapshot
        self.first_tick, self.tick = state["ticks"]

    @property
    def clusters(self) -> list[Cluster]:
        clusters: list[Cluster] = orjson.loads(self.state["clusters"])
        return clusters

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_state(self.state["layout"])

    @property
    def projection(self) -> Projection:
        return Projection.from_state(self.state["projection"])

    @property
    def totals(self) -> dict[int, Totals]:
        table = self.state["ledger"]
        rows = zip(table["counts"].tolist(), table["mean"], table["squares"], strict=True)
        return dict(zip(table["ids"].tolist(), map(Totals._make, rows), strict=True))

    @property
    def summaries(self) -> Cells:
        """The engine's own weighted summaries if it keeps any, otherwise the grid's cells."""
        cells = self.state["boxes"] or self.state["grid"]
        return Cells(cells["places"].astype(float), cells["weights"].astype(float), cells["ids"])

    def get_means(self, ids: IntArray) -> FloatArray:
        return get_cluster_means(ids, self.state["ledger"], self.projection.origin)

    def lift_coordinates(self, coordinates: FloatArray, ids: IntArray) -> FloatArray:
        """Convert grid coordinates to points. Off the grid's axes, use each cluster's mean."""
        return self.projection.unproject_points(coordinates.astype(float), self.get_means(ids))

    def get_position(self) -> dict[str, int | None]:
        return {"time": self.time, "seq": self.seq, "number": self.number}


class SnapshotStore:
    """The latest value of each key of the snapshots topic, as compaction would leave it."""

    def __init__(self, records: Iterable[tuple[bytes | None, bytes | None]] = ()) -> None:
        self._chunks: dict[str, dict[int, dict[int, bytes]]] = {}  # by model, slot and chunk index
        self._parsed: dict[tuple[str, int], Snapshot] = {}  # by model and slot
        self._updated_models: set[str] = set()
        for key, value in records:
            self.apply_record(key, value)

    @property
    def models(self) -> list[str]:
        return sorted(self._chunks)

    def apply_record(self, key: bytes | None, value: bytes | None) -> None:
        """Store a chunk, or delete it if `value` is None. Ignore a key that names no chunk."""
        try:
            model, slot, chunk_index = parse_slot_key(key or b"")
        except ValueError:
            return
        self._parsed.pop((model, slot), None)
        slots = self._chunks.setdefault(model, {})
        chunks = slots.setdefault(slot, {})
        if value is not None:
            chunks[chunk_index] = value
            self._updated_models.add(model)
            return
        chunks.pop(chunk_index, None)
        if not chunks:
            del slots[slot]
        if not slots:
            del self._chunks[model]
            self._updated_models.discard(model)

    def pop_updated_models(self) -> set[str]:
        """Return the models that have received a chunk since the previous call."""
        models, self._updated_models = self._updated_models, set()
        return models

    def get_snapshots(self, model: str) -> list[Snapshot]:
        """Return the snapshots of `model` whose chunks have all arrived, oldest first."""
        slots = self._chunks.get(model, {})
        for slot, chunks in slots.items():
            try:
                if (model, slot) not in self._parsed and (complete := _select_complete(chunks)):
                    self._parsed[model, slot] = Snapshot(unpack_state(join_chunks(complete)))
            except StateError as error:
                raise StateError(f"cannot read snapshot {slot} of {model!r}: {error}") from None
        snapshots = [self._parsed[model, slot] for slot in slots if (model, slot) in self._parsed]
        return sorted(snapshots, key=lambda snapshot: (snapshot.seq, snapshot.number))


def _select_complete(chunks: dict[int, bytes]) -> list[bytes]:
    """Return the chunks that share the digest of chunk 0, or [] if any of them is missing."""
    if 0 not in chunks:
        return []
    first = parse_chunk(chunks[0])
    matching = [value for value in chunks.values() if parse_chunk(value).digest == first.digest]
    return matching if len(matching) == first.chunk_count else []
