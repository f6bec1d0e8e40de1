"""Stable cluster ids and evolution events, for every engine."""
