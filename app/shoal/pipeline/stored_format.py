"""The migrations of a pipeline's stored state."""

from shoal.migration import StateFormat
from shoal.pipeline.stream_clock import StreamClock
from shoal.state import State
from shoal.timestamps import NO_TIME


def _replace_partition_clocks(state: State) -> State:
    """The record count is not stored. This one lets a wrong stream time rewind, but not soon."""
    time, clock = int(state.pop("now")), StreamClock()
    partition_count = len(state.pop("clocks")["table"])
    if time != NO_TIME:
        clock = StreamClock.create_at(time, 4096, partition_count)
    return state | {"clock": clock.to_state()}


def _move_layout_into_models(state: State) -> State:
    """Give each model the layout that all shared. `Pipeline.from_state` consumes the two extra
    keys, because only it knows whether model names end in a partition."""
    layout, fleet = state.pop("layout"), state["fleet"]
    models = [model | {"layout": layout} for model in fleet["models"]]
    selector: State = {
        "layout": layout,
        "held": [],
        "wrong_length_count": 0,
        "sample": None,
        "hints": [],
    }
    return state | {
        "fleet": fleet | {"models": models},
        "selections": {"selectors": []},
        "position": 0,
        "model_selectors": [
            [model["name"], selector | {"count": model["seq"]}] for model in models
        ],
        "unassigned_records": state.pop("opening")["held"],
    }


PIPELINE_FORMAT = StateFormat(
    "the stored pipeline", [_replace_partition_clocks, _move_layout_into_models]
)
