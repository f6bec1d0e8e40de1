"""Builds the typed events of one step. The key order here is the published key order."""

from collections.abc import Callable

from shoal.history.messages import (
    Born,
    Died,
    Event,
    EventHeader,
    Founder,
    Merged,
    Moved,
    Resized,
    Split,
    Surged,
)
from shoal.numeric.arrays import PointArray


class EventBuilder:
    """Collects consecutively numbered events. Their `clusters` and `totals` are left empty, for
    the model to fill in once all of the step's changes are applied."""

    def __init__(
        self,
        first_header: EventHeader,
        compute_distance: Callable[[PointArray, PointArray], float],
    ) -> None:
        """`compute_distance` takes two scaled points, and returns a distance in input units."""
        self.events: list[Event] = []
        self.novel_ids: set[int] = set()  # among the clusters of the births and splits
        self._first_header = first_header
        self._compute_distance = compute_distance

    def _build_header(self) -> EventHeader:
        return {**self._first_header, "number": self._first_header["number"] + len(self.events)}

    def add_born(
        self, cluster_id: int, warm_up: bool, resembles: int | None, founders: list[Founder]
    ) -> None:
        event: Born = {
            **self._build_header(),
            "type": "born",
            "cluster": cluster_id,
            "warm_up": warm_up,
            "resembles": resembles,
            "founders": founders,
            "clusters": [],
        }
        self.events.append(event)

    def add_died(self, cluster_id: int, reason: str) -> None:
        event: Died = {
            **self._build_header(),
            "type": "died",
            "cluster": cluster_id,
            "reason": reason,
            "totals": [],
            "clusters": [],
        }
        self.events.append(event)

    def add_split(self, cluster_id: int, new_ids: tuple[int, ...]) -> None:
        event: Split = {
            **self._build_header(),
            "type": "split",
            "cluster": cluster_id,
            "into": [cluster_id, *new_ids],
            "clusters": [],
        }
        self.events.append(event)

    def add_merged(self, cluster_id: int, ended_ids: tuple[int, ...]) -> None:
        event: Merged = {
            **self._build_header(),
            "type": "merged",
            "cluster": cluster_id,
            "from": [cluster_id, *ended_ids],
            "totals": [],
            "clusters": [],
        }
        self.events.append(event)

    def add_moved(self, cluster_id: int, previous_center: PointArray, center: PointArray) -> None:
        event: Moved = {
            **self._build_header(),
            "type": "moved",
            "cluster": cluster_id,
            "distance": self._compute_distance(previous_center, center),
            "clusters": [],
        }
        self.events.append(event)

    def add_resized(self, cluster_id: int, previous_size: int) -> None:
        event: Resized = {
            **self._build_header(),
            "type": "resized",
            "cluster": cluster_id,
            "previous_size": previous_size,
            "clusters": [],
        }
        self.events.append(event)

    def add_surged(self, cluster_id: int, recent_rate: float, baseline_rate: float) -> None:
        event: Surged = {
            **self._build_header(),
            "type": "surged",
            "cluster": cluster_id,
            "recent_rate": recent_rate,
            "baseline_rate": baseline_rate,
            "clusters": [],
        }
        self.events.append(event)
