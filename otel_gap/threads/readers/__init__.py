"""Text -> snapshots, one module a format."""
