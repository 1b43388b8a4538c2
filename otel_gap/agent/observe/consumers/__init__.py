"""Follows Kafka consumers, which can be stuck with no span open."""
