import tracemalloc

import numpy as np
import pytest

from shoal import state
from shoal.errors import NewerFormatError, StateError


def test_join_chunks_in_any_order_restores_the_state():
    array = np.arange(200_000).reshape(-1, 4)
    others = [b"\x00", None, {"x": 0.1}]
    chunks = state.split_chunks(state.pack_state({"array": array, "others": others}))
    restored = state.unpack_state(state.join_chunks(reversed(chunks)))
    assert len(chunks) == 4
    assert (restored["array"] == array).all()
    assert restored["others"] == others
    with pytest.raises(StateError, match="missing"):
        state.join_chunks(chunks[1:])


def test_unpack_state_with_any_changed_byte_raises():
    blob = state.pack_state({"a": np.arange(3)})
    for index in range(len(blob)):
        with pytest.raises(StateError):
            state.unpack_state(blob[:index] + bytes([blob[index] ^ 0x40]) + blob[index + 1 :])


def test_unpack_state_reads_older_format_and_refuses_newer_format(monkeypatch):
    older_blob = state.pack_state({"a": 1})
    with monkeypatch.context() as next_release:
        next_release.setattr(state, "FORMAT_VERSION", state.FORMAT_VERSION + 1)
        newer_blob = state.pack_state({"a": 1})
        assert state.unpack_state(older_blob) == {"a": 1}
    with pytest.raises(NewerFormatError, match="upgrade Shoal"):
        state.unpack_state(newer_blob)


def test_chunk_stream_of_unreferenced_state_holds_about_one_copy():
    array_bytes, array_count = 1 << 20, 16
    tracemalloc.start()
    try:
        chunks = state.ChunkStream(
            state.pack_segments(
                {"arrays": [np.ones(array_bytes, bool) for _ in range(array_count)]}
            )
        )
        assert sum(map(len, chunks)) > array_count * array_bytes
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < (array_count + 3) * array_bytes


def test_pack_segments_is_unaffected_by_later_changes_to_the_arrays():
    array = np.arange(5)
    segments = state.pack_segments({"array": array})
    array[:] = 0
    assert state.unpack_state(b"".join(segments))["array"].tolist() == [0, 1, 2, 3, 4]
