"""Benchmarks of flight recordings."""
