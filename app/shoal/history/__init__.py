"""A model's history: per-cluster totals, the snapshot pyramid, and the published message types."""
