"""The published message types. The JSON Schemas are generated from them and their docstrings."""

from typing import Any, Literal, NotRequired, TypedDict


class Cluster(TypedDict):
    """A cluster, as of the event or snapshot that holds it."""

    id: int
    size: int
    """The number of window records in the cluster, without any that it has moved away from."""
    share: float
    """The cluster's fraction of the window, from 0 to 1."""
    rate: float | None
    """Records per second of stream time; null in a stream without times."""
    born_seq: int
    born_time: int | None
    centre: dict[str, Any]
    """In the input's own field names and units."""
    spread: dict[str, Any]
    """The standard deviation of each field."""
    radius: float
    """The root-mean-square distance of its records from the center."""
    exemplars: list[str]
    """The ids of typical records; `#` and its `seq` for a record without one."""
    notes: list[dict[str, Any]]
    """The fields copied from those records."""
    distinctive: list[str]
    """The fields that distinguish it from the other records."""
    recent_rate: NotRequired[float]
    """The cluster's share of the recent records, from 0 to 1."""
    growth: NotRequired[float | None]
    """Its recent share divided by its baseline share; null without a baseline."""
    keywords: NotRequired[list[str]]
    """The terms of `text_field` that distinguish it from the other clusters."""
    novel: NotRequired[bool]
    """Only in `born` and `split` events: whether nothing like it was seen before."""


class LastTotals(TypedDict):
    """Statistics of all the records that were assigned to an id which has ended."""

    id: int
    count: int
    centre: dict[str, Any] | None
    mean: list[float]
    """Per column of the model's points."""
    squares: list[float]
    """The sum of squared deviations from the mean, per column."""


class Founder(TypedDict):
    seq: int
    id: str | None


class EventHeader(TypedDict):
    model: str
    number: int
    """Counts the model's events from 0, without gaps."""
    seq: int
    """The event applies before the assignment with this `seq`."""
    time: int | None
    """Stream time, in epoch milliseconds."""


class _Event(EventHeader):
    cluster: int
    """In a split or merge, the cluster that keeps its id."""
    clusters: list[Cluster]
    """The clusters that the event leaves alive."""


class Born(_Event):
    type: Literal["born"]
    warm_up: bool
    """Whether the cluster was present when the model started."""
    resembles: int | None
    """The id of a dead cluster at the same position."""
    founders: list[Founder]
    """Records that were assigned no cluster or a nearby one, and now make up this one."""


class Died(_Event):
    type: Literal["died"]
    reason: str
    """`faded` if its records expired; otherwise why the model was dropped or restarted."""
    totals: list[LastTotals]


class Split(_Event):
    type: Literal["split"]
    into: list[int]
    """The ids of all the resulting clusters, including `cluster`."""


_Sources = TypedDict("_Sources", {"from": list[int]})


class Merged(_Event, _Sources):
    """`from` lists the ids of all the merged clusters, including `cluster`."""

    type: Literal["merged"]
    totals: list[LastTotals]


class Moved(_Event):
    type: Literal["moved"]
    distance: float


class Resized(_Event):
    type: Literal["resized"]
    previous_size: int


class Surged(_Event):
    type: Literal["surged"]
    recent_rate: float
    """The cluster's share of the recent records, from 0 to 1."""
    baseline_rate: float
    """Its share before the surge."""


Event = Born | Died | Split | Merged | Moved | Resized | Surged
# Readers ignore any other type, which a newer release may publish.
EVENT_TYPES = ("born", "died", "split", "merged", "moved", "resized", "surged")
ROUTINE_EVENT_TYPES = ("moved", "resized")  # the events that change no id


class Assignment(TypedDict):
    """The outcome of one accepted record."""

    model: str
    seq: int
    """Counts the model's accepted records from 0."""
    partition: int
    offset: int
    item_index: NotRequired[int]
    """With `explode`, the item's index in its record."""
    time: int | None
    """The record's own time, in epoch milliseconds."""
    id: str | None
    status: Literal["member", "noise", "warming"]
    cluster: int | None
    """Null unless the status is `member`."""
    nearest: int | None
    score: float | None
    """From 0 (typical) to 1 (outlying)."""
    fields: NotRequired[dict[str, Any]]
    """Fields copied from the record."""


class Member(TypedDict):
    """The cluster of one record, as of its last change while it was in the window."""

    model: str
    id: str
    """`#` and its `seq` for a record without one."""
    cluster: int | None
    seq: int
    """The `seq` of the record's assignment."""


class Rejection(TypedDict):
    """The outcome of a record that could not be clustered."""

    partition: int
    offset: int
    item_index: NotRequired[int | None]
    """With `explode`, the item's index, or null if the whole record is rejected."""
    time: int | None
    reason: str
    bytes: int | None
    """The length of the original value; null for a tombstone."""
    encoding: Literal["utf-8", "base64"] | None
    value: str | None
    truncated: bool


Array = TypedDict("Array", {"$array": tuple[str, list[int]]})


class ClusterTotalsTable(TypedDict):
    """Statistics of all records so far, per assigned id; -1 is no cluster."""

    ids: Array
    counts: Array
    mean: Array
    squares: Array


class Axes(TypedDict):
    """A scaled point's coordinates are `(point - centre) @ axes / unit`."""

    scaling: dict[str, Any]
    centre: Array
    axes: Array
    unit: float


class ProjectedPoints(TypedDict):
    """`places` holds each point's coordinates on the projection's axes."""

    places: Array
    weights: NotRequired[Array]
    ids: Array


class SnapshotHeader(TypedDict):
    """The JSON header of a snapshot. Each `$array` gives the numpy type (or `bytes`) and the shape
    of a block; the blocks follow the header in the order in which they are named."""

    model: str
    time: int | None
    """Stream time, in epoch milliseconds."""
    started: int | None
    """The time of the model's first snapshot."""
    seq: int
    """The number of records before the snapshot."""
    number: int
    """The number of events before the snapshot."""
    ticks: tuple[int, int]
    """The first and last tick that the snapshot covers."""
    tick_ms: int
    layout: dict[str, Any]
    """The mapping from input fields to the columns of a point."""
    clusters: Array
    """JSON: the live clusters, in the form that events have."""
    ids: Array
    sizes: Array
    ledger: ClusterTotalsTable
    projection: Axes
    grid: ProjectedPoints
    boxes: ProjectedPoints | None
    """The engine's own summaries, if it keeps any."""
    recent: ProjectedPoints
    """A sample of recent records."""


def get_involved_ids(event: Event) -> list[int]:
    """Return the ids that exist before or after `event` and are affected by it."""
    if event["type"] not in EVENT_TYPES:
        return []
    if event["type"] == "split":
        return event["into"]
    return event["from"] if event["type"] == "merged" else [event["cluster"]]


def get_live_ids(event: Event) -> list[int]:
    """Return the ids that `event` leaves alive, in the order of its `clusters`."""
    if event["type"] == "split":
        return event["into"]
    return [] if event["type"] == "died" else [event["cluster"]]


def get_ended_ids(event: Event) -> list[int]:
    if event["type"] == "merged":
        return [cluster for cluster in event["from"] if cluster != event["cluster"]]
    return [event["cluster"]] if event["type"] == "died" else []


def get_new_ids(event: Event) -> list[int]:
    if event["type"] == "split":
        return [cluster for cluster in event["into"] if cluster != event["cluster"]]
    return [event["cluster"]] if event["type"] == "born" else []


def format_member_prefix(model: str) -> str:
    """Return the start of the model's keys in the members topic. Its only slash is the last."""
    return model.replace("%", "%25").replace("/", "%2F") + "/"
