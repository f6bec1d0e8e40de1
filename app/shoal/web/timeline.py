"""The timeline: each cluster is a band that runs from snapshot to snapshot.

Each snapshot is a column of stacked bands whose thickness is proportional to cluster size. A
cluster that split off is stacked beside its parent and starts inside the parent's band. A cluster
that merged ends inside its successor's band. Only the largest clusters and those in
`priority_ids` get a band; the rest share one.
"""

from collections.abc import Container
from typing import Any, NamedTuple

OTHERS_ID = -1  # the id of the shared band
_BANDS_PER_COLUMN = 10
_MAX_BANDS = 80
_TAPER_OFFSET = 0.2  # a band ends this fraction of the column spacing short of the next column
_TOTAL_GAP = 0.45  # the space between the bands of a column, relative to the largest column

type BandExtents = dict[int, tuple[float, float]]  # one column's bottom and top, by cluster id
type IdLinks = dict[int, int]  # from a cluster id to its parent's or its successor's


class Column(NamedTuple):
    ids: list[int]
    sizes: list[float]


def build_timeline(
    columns: list[Column], parent_ids: IdLinks, successor_ids: IdLinks, priority_ids: list[int]
) -> list[dict[str, Any]]:
    """Return the bands. `path` is a band's outline, as a list of [column, bottom, top].

    `stops` has the same form, and lists only the columns in which the cluster is live.
    """
    sizes = [dict(zip(*column, strict=True)) for column in columns]
    band_ids = _order_bands(_select_band_ids(sizes, priority_ids), parent_ids, successor_ids)
    sizes = [_compute_band_sizes(column, band_ids) for column in sizes]
    max_total = max(sum(column.values()) for column in sizes) or 1.0
    stacks = [_stack_bands(column, max_total) for column in sizes]
    paths: dict[int, list[list[float]]] = {band_id: [] for band_id in [*band_ids, OTHERS_ID]}
    for x in range(len(stacks)):
        incoming = _compute_endpoints(x, x - 1, stacks, successor_ids)
        outgoing = _compute_endpoints(x, x + 1, stacks, parent_ids)
        for band_id, endpoint in [*incoming.items(), *outgoing.items()]:
            if paths[band_id][-1:] != [endpoint]:
                paths[band_id].append(endpoint)
    return [
        {
            "id": band_id,
            "path": path,
            "stops": [[x, *stack[band_id]] for x, stack in enumerate(stacks) if band_id in stack],
        }
        for band_id, path in paths.items()
        if path
    ]


def _select_band_ids(sizes: list[dict[int, float]], priority_ids: list[int]) -> list[int]:
    """Return `priority_ids` and each column's largest clusters. Newer columns have priority."""
    ids = dict.fromkeys(priority_ids[: _MAX_BANDS // 2])
    ids.pop(OTHERS_ID, None)
    for column in reversed(sizes):
        largest_first = sorted(column, key=column.__getitem__, reverse=True)
        ids |= dict.fromkeys(largest_first[:_BANDS_PER_COLUMN])
    return sorted(list(ids)[:_MAX_BANDS])


def _order_bands(band_ids: list[int], parent_ids: IdLinks, successor_ids: IdLinks) -> list[int]:
    """Order the bands from the bottom up, with related clusters adjacent so that few cross."""
    order: list[int] = []
    for band_id in band_ids:
        related_ids = [
            _find_linked_id(band_id, parent_ids, order),
            _find_linked_id(band_id, successor_ids, order),
            next((other for other in order if successor_ids.get(other) == band_id), None),
        ]
        index = next((order.index(other) for other in related_ids if other is not None), len(order))
        order.insert(index + 1, band_id)
    return order


def _find_linked_id(cluster_id: int, links: IdLinks, candidates: Container[int]) -> int | None:
    """Follow `links` to the first id in `candidates`, skipping ids that no snapshot contains."""
    for _ in range(len(links)):
        if cluster_id not in links:
            break
        cluster_id = links[cluster_id]
        if cluster_id in candidates:
            return cluster_id
    return None


def _compute_band_sizes(size_by_id: dict[int, float], band_ids: list[int]) -> dict[int, float]:
    """Return the size of each band. The shared band is capped, so that it cannot fill a column."""
    sizes = {band_id: size_by_id[band_id] for band_id in band_ids if band_id in size_by_id}
    if len(sizes) < len(size_by_id):
        banded_total = sum(sizes.values())
        sizes[OTHERS_ID] = min(sum(size_by_id.values()) - banded_total, banded_total / 4)
    return sizes


def _stack_bands(sizes: dict[int, float], max_total: float) -> BandExtents:
    gap = _TOTAL_GAP / max(len(sizes) - 1, 4)
    bottom, extents = -(sum(sizes.values()) / max_total + gap * (len(sizes) - 1)) / 2, {}
    for band_id, size in sizes.items():
        extents[band_id] = (round(bottom, 4), round(bottom + size / max_total, 4))
        bottom += size / max_total + gap
    return extents


def _compute_endpoints(
    x: int, adjacent_x: int, stacks: list[BandExtents], links: IdLinks
) -> dict[int, list[float]]:
    """Return where each band between the columns `x` and `adjacent_x` meets column `x`.

    A band that is absent from column `x` shares the extent of its linked band there. Without a
    linked band, it tapers to a point short of the column.
    """
    current, adjacent = stacks[x], stacks[adjacent_x] if 0 <= adjacent_x < len(stacks) else {}
    endpoints = {band_id: [x, *extent] for band_id, extent in current.items()}
    groups: dict[int, list[int]] = {}
    for band_id, (bottom, top) in adjacent.items():
        linked_id = band_id if band_id in current else _find_linked_id(band_id, links, current)
        if linked_id is None:
            middle = (bottom + top) / 2
            endpoints[band_id] = [x + _TAPER_OFFSET * (adjacent_x - x), middle, middle]
        else:
            groups.setdefault(linked_id, []).append(band_id)
    for linked_id, group in groups.items():
        low, high = current[linked_id]
        widths = [adjacent[band_id][1] - adjacent[band_id][0] for band_id in group]
        scale = (high - low) / (sum(widths) or 1)
        for band_id, width in zip(group, widths, strict=True) if group != [linked_id] else ():
            endpoints[band_id] = [x, round(low, 4), round(low := low + width * scale, 4)]
    return endpoints
