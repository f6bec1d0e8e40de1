import pytest

from shoal.errors import NewerFormatError, StateError
from shoal.migration import StateFormat
from shoal.state import pack_state, unpack_state


def convert_to_milliseconds(state):
    state["timeout_ms"] = state.pop("timeout_s") * 1000
    return state


def add_deadline(state):
    return state | {"deadline_ms": 2 * state["timeout_ms"]}


VERSION_1 = StateFormat("the stored timer")
VERSION_2 = StateFormat("the stored timer", [convert_to_milliseconds])
VERSION_3 = StateFormat("the stored timer", [convert_to_milliseconds, add_deadline])
CURRENT_STATE = {"timeout_ms": 3000, "deadline_ms": 6000}


@pytest.mark.parametrize(
    ("writer", "state"),
    [(VERSION_1, {"timeout_s": 3}), (VERSION_2, {"timeout_ms": 3000}), (VERSION_3, CURRENT_STATE)],
)
def test_upgrade_state_from_each_version_runs_only_the_later_migrations(writer, state):
    stored = unpack_state(pack_state(writer.add_version(state)))
    assert VERSION_3.upgrade_state(stored) == CURRENT_STATE
    assert stored == writer.add_version(state)


def test_add_version_without_migrations_adds_no_key():
    assert VERSION_1.add_version({"timeout_s": 3}) == {"timeout_s": 3}


def test_upgrade_state_of_parent_leaves_child_to_its_own_format():
    parent = StateFormat("the stored task", [lambda state: {"timers": [state["timer"]]}])
    (timer,) = parent.upgrade_state({"timer": VERSION_2.add_version({"timeout_ms": 3000})})[
        "timers"
    ]
    assert VERSION_3.upgrade_state(timer) == CURRENT_STATE


def test_upgrade_state_from_newer_version_raises_newer_format_error():
    with pytest.raises(NewerFormatError, match="timer has format 3, newer than this release's 2"):
        VERSION_2.upgrade_state(VERSION_3.add_version(CURRENT_STATE))


@pytest.mark.parametrize(
    "state",
    [{}, {"timeout_s": None}, *({"format": bad, "timeout_s": 3} for bad in (0, "1", True, None))],
)
def test_upgrade_state_with_corrupt_state_raises_state_error(state):
    with pytest.raises(StateError, match="the stored timer is corrupt"):
        VERSION_3.upgrade_state(state)
