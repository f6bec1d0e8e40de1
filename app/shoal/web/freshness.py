"""Decides whether a model's data is current.

Record times cannot decide that alone, because they may be ahead of the clock, or absent. So the
server also measures how long ago it received the model's last snapshot.
"""

from typing import Any

from shoal.queries.formatting import MAX_CLOCK_SKEW_MS

_MIN_TIMEOUT_MS = 60_000
_TIMEOUT_TICKS = 2


def assess_freshness(
    age_ms: int | None, idle_ms: int, has_update: bool, tick_ms: int
) -> dict[str, Any]:
    """Return the `state`: "current", "delayed" (old records are arriving) or "stale".

    `age_ms` is the wall clock minus stream time. `idle_ms` is the time since the last snapshot
    arrived if `has_update`, and otherwise since the server started.
    """
    timeout_ms = max(_MIN_TIMEOUT_MS, _TIMEOUT_TICKS * tick_ms)
    is_ahead = age_ms is not None and age_ms < -MAX_CLOCK_SKEW_MS
    is_behind = age_ms is not None and age_ms >= timeout_ms
    is_recent = age_ms is not None and not is_ahead and not is_behind
    if idle_ms >= timeout_ms or not (has_update or is_recent):
        state = "stale"
    else:
        state = "delayed" if is_behind else "current"
    return {"state": state, "age_ms": age_ms, "is_ahead": is_ahead, "idle_ms": idle_ms}
