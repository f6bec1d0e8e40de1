"""Disjoint sets over an array in which each item starts as its own parent."""

from shoal.numeric.arrays import IntArray, kernel


@kernel
def find_root(parents: IntArray, item: int) -> int:
    """Return the root of the set that holds `item`, halving the path to it."""
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@kernel
def merge_sets(parents: IntArray, first: int, second: int) -> int:
    """Merge the sets of two items, and return the new root: the lower of the two roots."""
    first, second = find_root(parents, first), find_root(parents, second)
    parents[max(first, second)] = min(first, second)
    return min(first, second)
