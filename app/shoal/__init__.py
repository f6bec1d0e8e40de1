"""Shoal clusters a stream as it flows."""

# Lazy, so that `shoal --help` does not wait for numba and FAISS to load.
lazy from shoal.clusterer import Clusterer

__all__ = ["Clusterer"]
