"""Dumps or live stacks -> wait-for graph -> diagnosis. The agent uses it, so it loads no data library."""
