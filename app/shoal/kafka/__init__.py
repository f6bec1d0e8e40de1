"""Kafka clients: configuration, administration, reading and writing."""
