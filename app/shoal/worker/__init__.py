"""The Kafka worker: task ownership, transactions, checkpoints and recovery."""
