"""The stored form of the default engine. The neighbor graph follows from it, and is not stored."""

import numpy as np

from shoal.engines.auto.labeling import Members
from shoal.engines.auto.sample import Retention
from shoal.engines.auto.schedule import RefitSchedule
from shoal.migration import StateFormat
from shoal.state import State

_RETENTION_KEYS = ("seq", "keys", "groups", "horizons", "capacities", "velocities")


def _keep_members_only(state: State) -> State:
    """Format 1 belongs to another algorithm. Its members go on labeling, each as a group of its
    own, until the next step refits the whole window."""
    rows, points, reaches = (state["members"][key] for key in ("row", "points", "reach"))
    keys, limits = np.empty(0, np.int64), np.empty(0)
    return {
        "retention": {"seq": -1, "keys": keys, "groups": keys}
        | {"horizons": limits, "capacities": limits, "velocities": points[:0]},
        "members": {"rows": rows, "points": points, "groups": rows, "reaches": reaches},
        "schedule": {"remaining": 0, "noise_rate": 0.0, "threshold": 0.0, "excess": 0.0},
        "run_share": 0.0,
    }


_FORMAT = StateFormat("the stored engine", [_keep_members_only])


def write_state(
    retention: Retention, members: Members, schedule: RefitSchedule, run_share: float
) -> State:
    return _FORMAT.add_version({
        "retention": dict(zip(_RETENTION_KEYS, retention, strict=True)),
        "members": {
            "rows": members.rows,
            "points": members.points,
            "groups": members.groups,
            "reaches": members.reaches,
        },
        "schedule": {
            "remaining": schedule.remaining_records,
            "noise_rate": schedule.noise_rate,
            "threshold": schedule.noise_threshold,
            "excess": schedule.noise_excess,
        },
        "run_share": run_share,
    })  # fmt: skip


def read_state(state: State) -> tuple[Retention, Members, RefitSchedule, float]:
    state = _FORMAT.upgrade_state(state)
    members, schedule = state["members"], state["schedule"]
    return (
        Retention._make(state["retention"][key] for key in _RETENTION_KEYS),
        Members(*(members[key] for key in ("rows", "points", "groups", "reaches"))),
        RefitSchedule(
            *(schedule[key] for key in ("remaining", "noise_rate", "threshold", "excess"))
        ),
        state["run_share"],
    )
