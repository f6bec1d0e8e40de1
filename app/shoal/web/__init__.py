"""The live page: a read-only view of the snapshots and events."""
