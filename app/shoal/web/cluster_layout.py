"""A layout for clusters that no two axes separate, such as those of text embeddings.

Each cluster takes the free site of a hexagonal lattice that is nearest to its most similar
clusters, and keeps it while the lattice contains that site. Distances in this layout mean little,
but clusters neither overlap nor jump.
"""

import numpy as np
from numpy.typing import NDArray

from shoal.numeric.arrays import FloatArray, IntArray

type LatticePositions = dict[int, complex]  # by cluster id

_NEIGHBOR_COUNT = 3  # the most similar clusters that determine a new cluster's site
_ROW_SPACING = 3**0.5 / 2
_ASPECT_RATIO = 2.2  # of the lattice, to match the map panel
_SITES_PER_CLUSTER = 1.3


def assign_positions(
    ids: IntArray, means: FloatArray, cache: LatticePositions
) -> NDArray[np.complex128]:
    """Return the site of each id as a complex number. Earlier ids have priority.

    `cache` holds the previous call's sites, and is overwritten with the result.
    """
    lattice = _build_lattice(round(len(ids) * _SITES_PER_CLUSTER) + 1)
    positions = np.full(len(ids), np.nan, np.complex128)
    unclaimed = set(lattice.tolist())
    for row, cluster_id in enumerate(ids.tolist()):
        if cache.get(cluster_id) in unclaimed:
            positions[row] = cache[cluster_id]
            unclaimed.remove(positions[row])
    for row in np.flatnonzero(np.isnan(positions)).tolist():
        assigned_rows = np.flatnonzero(~np.isnan(positions))
        free_sites = lattice[~np.isin(lattice, positions)]
        squared_distances = np.square(means[assigned_rows] - means[row]).sum(axis=1)
        neighbor_sites = positions[assigned_rows[np.argsort(squared_distances)[:_NEIGHBOR_COUNT]]]
        costs = np.abs(free_sites[:, None] - neighbor_sites) @ 0.5 ** np.arange(len(neighbor_sites))
        positions[row] = free_sites[np.argmin(costs)]
    cache.clear()
    cache.update(zip(ids.tolist(), positions.tolist(), strict=True))
    return positions


def _build_lattice(site_count: int) -> NDArray[np.complex128]:
    """Return the `site_count` sites nearest to the origin, nearest first."""
    steps = np.arange(-int(site_count**0.5) - 2, int(site_count**0.5) + 3)
    column, row = np.meshgrid(steps, steps)
    sites: NDArray[np.complex128] = (column + row % 2 / 2 + 1j * _ROW_SPACING * row).ravel()
    distances = np.hypot(sites.real / _ASPECT_RATIO, sites.imag)
    return sites[np.argsort(distances, kind="stable")[:site_count]]
