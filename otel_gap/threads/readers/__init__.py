"""Readers that turn a dump's text into snapshots, one module a format."""
