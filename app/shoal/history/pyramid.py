"""The pyramidal time frame (Aggarwal, Han, Wang and Yu, 2003).

Order i holds the ticks divisible by base**i, and retains the newest base**detail + 1 of them. A
snapshot covers every tick since the previous snapshot, and is retained while any of those is. A
further snapshot within one tick is provisional: it covers the next tick, and the next snapshot
replaces it.

Each snapshot takes the lowest free slot number. Slots are the topic's keys, so the number of keys
is bounded, and an evicted snapshot is overwritten or tombstoned.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from shoal.state import KeyedRecord, State

_MAX_PERIOD_TICKS = 2**48  # bounds the order of tick 0, which every power of the base divides


class _Slot(NamedTuple):
    tick: int
    expiry_tick: int  # the first tick at which the snapshot is no longer retained
    chunk_count: int


def compute_expiry_tick(first_tick: int, last_tick: int, base: int, detail: int) -> int:
    """Return the first tick at which none from `first_tick` to `last_tick` is retained."""
    period = 1
    while period < _MAX_PERIOD_TICKS and last_tick - last_tick % (period * base) >= first_tick:
        period *= base
    ticks_per_order: int = base**detail + 1
    return (last_tick // period + ticks_per_order) * period


def format_slot_key(model: str, slot: int, chunk: int) -> bytes:
    return f"{model}/{slot}/{chunk}".encode()


def parse_slot_key(key: bytes) -> tuple[str, int, int]:
    """Return the model, slot and chunk. Raises ValueError for a key that Shoal did not write."""
    model, slot, chunk = key.decode().rsplit("/", 2)
    return model, int(slot), int(chunk)


class Pyramid:
    def __init__(self, model: str, base: int, detail: int) -> None:
        self.tick: int | None = None  # during which the latest snapshot was taken
        self._model, self._base, self._detail = model, base, detail
        self._slots: dict[int, _Slot] = {}

    def __len__(self) -> int:
        return len(self._slots)

    def get_covered_ticks(self, tick: int) -> tuple[int, int]:
        """Return the first and last tick covered by a snapshot taken during `tick`."""
        if tick == self.tick:
            return tick + 1, tick + 1
        return tick if self.tick is None else min(self.tick + 1, tick), tick

    def add_snapshot(self, tick: int, chunks: Sequence[bytes]) -> list[KeyedRecord]:
        """Store a snapshot taken during `tick`, and evict the expired ones."""
        first_tick, last_tick = self.get_covered_ticks(tick)
        expiry_tick = last_tick
        if last_tick <= tick:  # not provisional
            expiry_tick = compute_expiry_tick(first_tick, last_tick, self._base, self._detail)
        evicted = {
            number: slot
            for number, slot in self._slots.items()
            if not slot.tick <= tick < slot.expiry_tick
        }
        for number in evicted:
            del self._slots[number]
        free_slot = next(number for number in count() if number not in self._slots)
        self._slots[free_slot] = _Slot(last_tick, expiry_tick, len(chunks))
        self.tick = tick
        writes = [
            KeyedRecord(format_slot_key(self._model, free_slot, index), chunk)
            for index, chunk in enumerate(chunks)
        ]
        written_keys = {write.key for write in writes}
        tombstones = self._build_tombstones(evicted)
        return writes + [tombstone for tombstone in tombstones if tombstone.key not in written_keys]

    def rescale_ticks(self, old_tick_ms: int, new_tick_ms: int) -> None:
        """Convert the stored ticks to another length. No snapshot expires sooner than it would."""
        if self.tick is not None:
            self.tick = self.tick * old_tick_ms // new_tick_ms
            self._slots = {
                number: slot._replace(
                    tick=min(slot.tick * old_tick_ms // new_tick_ms, self.tick),
                    expiry_tick=-(-slot.expiry_tick * old_tick_ms // new_tick_ms),
                )
                if slot.expiry_tick > slot.tick
                else slot._replace(tick=self.tick + 1, expiry_tick=self.tick + 1)  # provisional
                for number, slot in self._slots.items()
            }

    def delete_snapshots(self) -> list[KeyedRecord]:
        evicted, self._slots, self.tick = self._slots, {}, None
        return self._build_tombstones(evicted)

    def _build_tombstones(self, slots: dict[int, _Slot]) -> list[KeyedRecord]:
        return [
            KeyedRecord(format_slot_key(self._model, number, chunk), None)
            for number, slot in slots.items()
            for chunk in range(slot.chunk_count)
        ]

    def to_state(self) -> State:
        slots = [[number, *slot] for number, slot in self._slots.items()]
        return {"slots": slots, "tick": self.tick}

    def restore_state(self, state: State) -> None:
        self._slots = {number: _Slot(*slot) for number, *slot in state["slots"]}
        self.tick = state["tick"]
