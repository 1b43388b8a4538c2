"""Diagnoses stalls in dumps or live stacks. The agent uses it, so it loads no data library."""
