"""Lookup and deterministic sampling over integer arrays."""

import numpy as np

from shoal.numeric.arrays import AnyArray, IntArray, kernel

_PROBE_STRIDE = 97  # odd, so that probing visits every slot of a power-of-two table


def hash_seq(seq: IntArray) -> IntArray:
    """Return a fixed pseudo-random number below 2**31 for each seq, for use in sampling.

    Sampling every n-th record instead would miss sources that report in round-robin order.
    """
    mixed = seq.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.asarray(mixed >> np.uint64(33), np.int64)


@kernel
def find_indices(keys: IntArray, queries: IntArray) -> IntArray:
    """Return the index of each query in `keys`, which must be distinct, or -1 if it is absent.

    Callers pass whole windows, and a hash table takes a tenth of the time of a binary search.
    """
    slot_count = 64
    while slot_count < 4 * len(keys):
        slot_count *= 2
    mask = slot_count - 1
    table = np.full(slot_count, -1, np.int32)
    for key_index in range(len(keys)):
        slot = keys[key_index] & mask
        while table[slot] >= 0:
            slot = (slot + _PROBE_STRIDE) & mask
        table[slot] = key_index
    indices = np.empty(len(queries), np.int64)
    for query_index in range(len(queries)):
        slot = queries[query_index] & mask
        while table[slot] >= 0 and keys[table[slot]] != queries[query_index]:
            slot = (slot + _PROBE_STRIDE) & mask
        indices[query_index] = table[slot]
    return indices


def take_or_default(values: AnyArray, indices: IntArray, default: float) -> AnyArray:
    """Return `values[indices]`, with `default` where an index is -1."""
    padded = np.empty(len(values) + 1, values.dtype)
    padded[:-1], padded[-1] = values, default
    return padded[indices]


def sample_evenly(rows: IntArray, max_count: int) -> IntArray:
    """Return at most `max_count` of `rows`, evenly spaced."""
    return rows if len(rows) <= max_count else rows[np.arange(max_count) * len(rows) // max_count]
