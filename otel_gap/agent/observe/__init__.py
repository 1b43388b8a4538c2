"""The only code that touches frames, tasks, clocks, the collector and /proc. It returns plain data."""
