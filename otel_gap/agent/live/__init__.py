"""Live gaps: decides from samples what a span with no running child spent its time on, and reports it."""
