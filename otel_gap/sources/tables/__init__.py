"""Tables with a span in each row: which column holds what, and how its cells are read."""
