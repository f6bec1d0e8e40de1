"""Queries over published snapshots and events."""
