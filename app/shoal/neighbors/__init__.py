"""Exact nearest-neighbor search and k-nearest-neighbor graphs."""
