"""The event feed: the part of each event that the page needs."""

from itertools import islice
from typing import Any, NamedTuple, Self

from shoal.history.messages import ROUTINE_EVENT_TYPES, Event, get_involved_ids
from shoal.queries.formatting import describe_event
from shoal.queries.table import get_novel_ids

_MAX_FEED_ROWS = 80  # for routine events, and again for all other events


class FeedEntry(NamedTuple):
    model: str
    number: int
    seq: int
    time: int | None
    event_type: str
    cluster_id: int
    involved_ids: list[int]
    novel_ids: list[int]
    description: str

    @classmethod
    def from_event(cls, event: Event) -> Self:
        return cls(
            model=event["model"],
            number=event["number"],
            seq=event["seq"],
            time=event["time"],
            event_type=event["type"],
            cluster_id=event["cluster"],
            involved_ids=get_involved_ids(event),
            novel_ids=get_novel_ids(event),
            description=describe_event(event),
        )

    @property
    def is_routine(self) -> bool:
        return self.event_type in ROUTINE_EVENT_TYPES

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "number": self.number,
            "time": self.time,
            "type": self.event_type,
            "cluster": self.cluster_id,
            "members": self.involved_ids,
            "text": self.description,
        }


def build_feed(entries: list[FeedEntry]) -> list[dict[str, Any]]:
    """Return the latest entries. Routine ones have their own limit, so they displace no others."""
    routine = islice((entry for entry in entries if entry.is_routine), _MAX_FEED_ROWS)
    structural = islice((entry for entry in entries if not entry.is_routine), _MAX_FEED_ROWS)
    return [entry.to_json() for entry in sorted([*routine, *structural], reverse=True)]
